"""What can be done to a card, as opposed to read from it. All of it blocks.

The errors reach a pod's owner, so each names the thing, the cause and the next step.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from attrs import frozen

from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.hardware import Card, Port, Region


class ProgrammingError(Exception):
    """A port is not known to have the function that was asked for."""


class Rejected(ProgrammingError):
    """The card was given an image and did not take it. The message is the card's reason."""


def in_use(part: Port | Region) -> ProgrammingError:
    return ProgrammingError(
        f"{part.name} is open in another process, so it was left as it is; "
        "stop that process, which may belong to a pod that was force-deleted"
    )


class Engine(Protocol):
    def hold(self, port: Port) -> AbstractContextManager[object]:
        """Keep everyone else off a port, or raise ProgrammingError if anyone has it open."""

    def program(self, port: Port, payload: memoryview) -> None:
        """Raises Rejected if the card saw the payload, and ProgrammingError if it did not."""


#: Opens a card's engine, waiting for any other fpgaplugin process that has it.
OpenEngine = Callable[[Card, Region], AbstractContextManager[Engine]]


@frozen(kw_only=True)
class Aftermath:
    """What a programming whose end nobody saw has left behind."""

    function_id: str | None = None
    busy: bool = False
    #: The card's reason, if it rejected the image.
    failure: str | None = None


class Programming(Protocol):
    """How one driver's cards are programmed."""

    def open(self, dev_root: Path, card: Card, region: Region) -> AbstractContextManager[Engine]:
        """As :data:`OpenEngine`."""

    def read_interface(self, discovery: Discovery, region: Region) -> str:
        """The interface ID at this moment. Raises ProgrammingError."""

    def read_port(self, card: Card, port: Port) -> Port:
        """The port with the function that it has at this moment. Raises ProgrammingError."""

    def aftermath(self, port: str, region: str) -> Aftermath | None:
        """Given their folders in sysfs; None if they are not this driver's."""
