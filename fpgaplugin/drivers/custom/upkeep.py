"""Cleaning a card of which nothing is known but its PCI functions."""

from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.linux import function_reset, nodes
from fpgaplugin.drivers.operations import OperationError, Upkeep
from fpgaplugin.hardware import Port


@frozen
class FunctionUpkeep(Upkeep):
    dev_root: Path

    def require_unused(self, ports: Sequence[Port]) -> None:
        with nodes.functions_held(self.dev_root, ports):
            pass

    def why_no_reset(self, ports: Sequence[Port]) -> str | None:
        return function_reset.why_not(ports)

    def reset(self, ports: Sequence[Port]) -> None:
        if reason := self.why_no_reset(ports):
            raise OperationError(reason)
        with nodes.functions_held(self.dev_root, ports):
            for port in ports:
                function_reset.reset(port)

    def why_no_wipe(self) -> str:
        return "only its design knows the way to its memory"
