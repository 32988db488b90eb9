"""What can be done to a card, as opposed to read from it. All of it blocks.

The caller has the card's lock. The errors reach a pod's owner, so each names the thing, the cause
and the next step, and none names another tenant.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from attrs import frozen

from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.hardware import Card, Port, Region

if TYPE_CHECKING:
    from fpgaplugin.drivers.images import Clocks, Platform
    from fpgaplugin.drivers.linux.host import Host


class OperationError(Exception):
    """A card is not known to be in the state that was asked for."""


class Rejected(OperationError):
    """The card was given an image and did not take it. The message is the card's reason."""


class InUse(OperationError):
    def __init__(self, part: Port | Region) -> None:
        super().__init__(
            f"{part.name} is open in another process, so it was left as it is; "
            "stop that process, which may belong to a pod that was force-deleted"
        )


class Engine(Protocol):
    def hold(self, port: Port) -> AbstractContextManager[object]:
        """Keep everyone else off a port as far as its driver allows. Raises InUse."""

    def program(self, port: Port, payload: memoryview) -> None:
        """Load it, even if the port claims to have it.

        Raises Rejected if the image may be at fault, which holds it back from every card, and
        OperationError if it cannot be.
        """

    def set_clocks(self, port: Port, clocks: "Clocks") -> None:
        """For a port that is held and has just been programmed. Raises OperationError."""
        raise OperationError("its driver has no user clocks")


@frozen(kw_only=True)
class Aftermath:
    """What a programming whose end nobody saw has left behind."""

    function_id: str | None = None
    busy: bool = False
    #: The card's reason, if it rejected the image.
    failure: str | None = None


class Programming(Protocol):
    """How one driver's cards are programmed."""

    def obstacle(self, card: Card) -> str | None:
        """Why this card takes no image at all. It reads nothing."""

    def open(self, host: "Host", card: Card) -> AbstractContextManager[Engine]:
        """Changes nothing."""

    def read_platform(self, discovery: Discovery, card: Card) -> "Platform":
        """What fits the card at this moment. Raises OperationError."""

    def read_port(self, card: Card, port: Port) -> Port:
        """The port with the function that it has at this moment. Raises OperationError."""

    def aftermath(self, port: str, region: str) -> Aftermath | None:
        """Given their folders in sysfs; None if they are not this driver's."""


class Upkeep(Protocol):
    """How one card is cleaned. Subclass it; the defaults are those of a card that cannot be.

    Each operation returns only once it is over, and otherwise raises OperationError.
    """

    #: Whether a reset can give the card's nodes other numbers, and its old ones to another card.
    renumbers: bool = False
    #: Whether its memory can be reached only through a design, so that a wipe needs a blank image.
    wipes_through_blank: bool = False

    def require_unused(self, ports: Sequence[Port]) -> None:
        """Raise InUse if any process has one open, and OperationError if that cannot be told."""

    def why_no_reset(self, ports: Sequence[Port]) -> str | None:
        """It changes nothing."""
        return "its driver has no reset"

    def reset(self, ports: Sequence[Port]) -> None:
        """Reset these ports and no others. For a whole card they are all of its ports."""
        raise OperationError("its driver has no reset")

    def why_no_wipe(self) -> str | None:
        """It changes nothing. A card that has memory which :meth:`wipe` would miss has a reason."""
        return "its driver cannot clear its memory"

    def wipe(self) -> str:
        """Zero all of the card's memory, and say what that was, as in "2 memory interfaces".

        The card has just been reset, and has the administrator's blank image if one is named.
        """
        raise OperationError("its driver cannot clear its memory")
