"""``ami`` can neither reset a card nor clear it, so that is left to a site's own commands."""

from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.linux import nodes
from fpgaplugin.drivers.operations import Upkeep
from fpgaplugin.hardware import Port


@frozen
class AmiUpkeep(Upkeep):
    dev_root: Path
    #: Each bind takes a new number, and AMD's tools reset a card by taking it off the bus.
    renumbers: bool = True

    def require_unused(self, ports: Sequence[Port]) -> None:
        for port in ports:
            nodes.require_closed(self.dev_root, port)

    def why_no_reset(self, ports: Sequence[Port]) -> str:
        return "ami has no reset, short of reloading the card's flash with `ami_tool reload`"

    def why_no_wipe(self) -> str:
        return "ami has no way to clear its memory"
