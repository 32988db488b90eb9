"""What an operator says of cards that no built-in driver knows, and of cables."""

import os
from collections.abc import Iterable, Sequence
from enum import StrEnum

from attrs import converters, field, frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.text import matches

_IDS = ("vendor", "device", "subsystem_vendor", "subsystem_device")


class OneCard(StrEnum):
    """Which of a rule's functions go to one holder."""

    #: Those of one PCI device, with its virtual functions.
    SLOT = "slot"
    #: Every one on the node, as for a card in a bifurcated slot.
    ALL = "all"


def _globs(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@frozen(kw_only=True)
class CardRule:
    """Makes a card of every PCI function that fits all that is given here."""

    resource: str
    vendor: int | None = None
    device: int | None = None
    subsystem_vendor: int | None = None
    subsystem_device: int | None = None
    model: str | None = None
    #: Globs for whole PCI addresses, of which one must fit.
    address: tuple[str, ...] = field(default=(), converter=_globs)
    #: The kernel driver that is bound.
    driver: str | None = None
    #: Globs for paths below /dev, of nodes that sysfs does not tie to the function.
    nodes: tuple[str, ...] = field(default=(), converter=_globs)
    exclude_nodes: tuple[str, ...] = field(default=(), converter=_globs)
    #: Joins its functions, and those of other such rules for the same resource.
    one_card: OneCard | None = field(default=None, converter=converters.optional(OneCard))
    #: How many functions such a card has.
    functions: int | None = None

    def __attrs_post_init__(self) -> None:
        if not (self.driver or self.names_hardware):
            raise ValueError("a CardRule needs a vendor and a device, an address, or a driver")

    @property
    def names_hardware(self) -> bool:
        """Whether it picks its functions even while no driver has them."""
        return bool(self.address) or None not in (self.vendor, self.device)


@frozen(kw_only=True)
class CableRule:
    """The card that has the PCI function at this address has the cable with this USB serial."""

    card: str
    serial: str


def same_driver(one: str | None, other: str | None) -> bool:
    """A module's name has underscores where its driver's may have hyphens."""
    return (one or "").lower().replace("-", "_") == (other or "").lower().replace("-", "_")


def first_for(rules: Sequence[CardRule], function: str, *, once_bound: bool) -> CardRule | None:
    """This reads as little as it can. ``once_bound`` takes a missing driver to be the right one."""
    address = os.path.basename(function)
    rules = [r for r in rules if not r.address or any(matches(a, [address]) for a in r.address)]
    for name in _IDS:
        if any(getattr(rule, name) is not None for rule in rules):
            value = sysfs.number(f"{function}/{name}", 16)
            rules = [rule for rule in rules if getattr(rule, name) in (None, value)]
    for rule in rules:
        if rule.driver is None:
            return rule
        bound = sysfs.link_name(f"{function}/driver")
        if same_driver(bound, rule.driver) or (once_bound and not bound and rule.names_hardware):
            return rule
    return None
