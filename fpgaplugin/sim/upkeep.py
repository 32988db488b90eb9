"""Cleaning and recovering simulated cards.

Each card has a little memory, which survives all but a wipe. All that is done to a card is noted in
a journal, a line each.
"""

import fcntl
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.linux.binding import Binding, Bus
from fpgaplugin.drivers.operations import InUse, OperationError, Upkeep
from fpgaplugin.drivers.simulation import SimulationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.sim.node import NOTHING, SimulatedNode
from fpgaplugin.sim.programming import opened

# The faults that each step cures, beyond those that the steps before it do.
_BY_RESET = {"firewall", "resetting", "returning"}
_BY_REBIND = _BY_RESET | {"busy", "unbound", "unmanaged", "garbled"}
_BY_RESCAN = _BY_REBIND | {"dead"}


def memory(node: SimulatedNode, card: str) -> Path:
    return node.sysfs / f"simulated/memory-{node.find(card).slot}"


def journal(node: SimulatedNode) -> list[str]:
    path = node.sysfs / "simulated/journal"
    return path.read_text().splitlines() if path.exists() else []


def _note(node: SimulatedNode, step: str, names: Sequence[str]) -> None:
    with open(node.sysfs / "simulated/journal", "a") as file:
        file.write(f"{step} {' '.join(names)}\n")


@frozen
class SimulatedUpkeep(Upkeep):
    node: SimulatedNode
    card: Card

    def require_unused(self, ports: Sequence[Port]) -> None:
        with ExitStack() as held:
            for port in ports:
                try:
                    held.enter_context(opened(self.node, port.name, fcntl.LOCK_EX | fcntl.LOCK_NB))
                except BlockingIOError:
                    raise InUse(port) from None

    def why_no_reset(self, ports: Sequence[Port]) -> str | None:
        return None if any(port.nodes for port in ports) else "it has no node"

    def reset(self, ports: Sequence[Port]) -> None:
        _note(self.node, "reset", [port.name for port in ports])
        try:
            fault = self.node.find(self.card.id).fault
            if self.card.driver == "xrt" and fault in (None, *_BY_RESET):
                self.node.fault(self.card.id, "resetting")
                self.node.program(self.card.id, NOTHING)
                self.node.heal(self.card.id)
        except SimulationError as error:
            raise OperationError(str(error)) from None

    def why_no_wipe(self) -> str | None:
        return None if self.card.driver in ("dfl", "xrt") else "its driver cannot clear its memory"

    def wipe(self) -> str:
        _note(self.node, "wipe", [self.card.id])
        memory(self.node, self.card.id).write_bytes(b"")
        return "its simulated memory"


class SimulatedBus(Bus):
    def __init__(self, node: SimulatedNode) -> None:
        super().__init__(node.sysfs)
        self._node = node

    def rebind(self, functions: Sequence[Binding]) -> None:
        self._cure("rebind", functions, _BY_REBIND)

    def rescan(self, functions: Sequence[Binding]) -> None:
        self._cure("rescan", functions, _BY_RESCAN)

    def restore(self, functions: Sequence[Binding]) -> None:
        _note(self._node, "restore", [function.address for function in functions])

    def _cure(self, step: str, functions: Sequence[Binding], cured: set[str]) -> None:
        _note(self._node, step, [function.address for function in functions])
        try:
            if self._node.find(functions[0].address).fault in cured:
                self._node.heal(functions[0].address)
        except SimulationError as error:
            raise OperationError(str(error)) from None
