"""Cleaning an Intel card. Its ports are held throughout, so no process can open one midway."""

import errno
import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.intel import memory
from fpgaplugin.drivers.intel.card import IntelDriver
from fpgaplugin.drivers.linux import function_reset, nodes, sysfs
from fpgaplugin.drivers.operations import OperationError, Upkeep
from fpgaplugin.hardware import Card, Port


def _functions(ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if port.place]


def _slots(ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if not port.place]


@frozen
class PortUpkeep(Upkeep):
    dev_root: Path
    driver: IntelDriver
    card: Card

    def _functions_at_stake(self, ports: Sequence[Port]) -> list[Port]:
        """A slot of an Open FPGA Stack card takes all of the card's functions down with it."""
        return _functions(self.card.ports if any(port.opaque for port in ports) else ports)

    def _why_slot_is_shared(self, ports: Sequence[Port]) -> str | None:
        if any(port.opaque for port in ports) and (lent := self.card.lent_functions):
            return f"its design also serves {lent[0]}, which a custom-cards rule offers"
        return None

    @contextmanager
    def _held(self, ports: Sequence[Port]) -> Iterator[dict[Port, int]]:
        """Gives each slot's node. Functions come first, since closing a slot resets it."""
        if reason := self._why_slot_is_shared(ports):
            raise OperationError(reason)
        with ExitStack() as stack:
            hold = stack.enter_context
            hold(nodes.functions_held(self.dev_root, self._functions_at_stake(ports)))
            yield {port: hold(nodes.held(self.dev_root, port)) for port in _slots(ports)}

    def require_unused(self, ports: Sequence[Port]) -> None:
        """The driver tells only by refusing an open. A port that is unused is reset by that."""
        present = [port for port in ports if os.path.isdir(port.path)]
        # A port that has lost its driver cannot be opened, but may have been before.
        unbound = [port for port in _slots(present) if not os.path.lexists(f"{port.path}/id")]
        for port in unbound:
            nodes.require_closed(self.dev_root, port)
        with self._held([port for port in present if port not in unbound]):
            pass

    def why_no_reset(self, ports: Sequence[Port]) -> str | None:
        keys = {port.key for port in ports}
        if others := [f for f in self._functions_at_stake(ports) if f.key not in keys]:
            return f"a reset of its slot would take down {others[0].name}"
        return self._why_slot_is_shared(ports) or function_reset.why_not(_functions(ports))

    def reset(self, ports: Sequence[Port]) -> None:
        if reason := self.why_no_reset(ports):
            raise OperationError(reason)
        with self._held(ports) as slots:
            for port, node in slots.items():
                try:
                    fcntl.ioctl(node, self.driver.port_reset)
                except OSError as error:
                    raise OperationError(f"{port.name} was not reset: {error.strerror}") from None
                # The driver reports success for a stuck port, which it has not touched.
                self.driver.programming().read_port(self.card, port)
                self._clear_errors(port)
            for port in _functions(ports):
                function_reset.reset(port)

    def _clear_errors(self, port: Port) -> None:
        try:
            if errors := sysfs.number(f"{port.path}/errors/errors", 16):
                sysfs.write(f"{port.path}/errors/{self.driver.port_error_clearer}", f"{errors:#x}")
        except OSError as error:
            causes = {errno.EBUSY: "heat or power has stopped it", errno.EINVAL: "more keep coming"}
            cause = causes.get(error.errno or 0, error.strerror)
            raise OperationError(f"the errors of {port.name} were not cleared: {cause}") from None

    def why_no_wipe(self) -> str | None:
        if (fme := self.card.region) is None:
            return "its memory is cleared through its management engine, which is not on this node"
        if reason := memory.why_no_clear(fme.path) or self._why_slot_is_shared(self.card.ports):
            return reason
        if (sysfs.number(f"{fme.path}/ports_num") or 0) > len(_slots(self.card.ports)):
            return "its memory also serves a port that has been released, as for a virtual machine"
        return None

    def wipe(self) -> str:
        if reason := self.why_no_wipe():
            raise OperationError(reason)
        assert self.card.region
        with self._held(self.card.ports):  # they all share the memory
            return memory.clear(self.card.region.path)
