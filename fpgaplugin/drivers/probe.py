"""One look at one card, which notes what is worth looking at again."""

import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TypeVar

from attrs import field, frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.linux.polled import Polled
from fpgaplugin.drivers.rules import CableRule, CardRule, first_for
from fpgaplugin.hardware import Node, SensorRule

T = TypeVar("T")


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


@frozen(kw_only=True)
class Discovery:
    """Where to look for cards, and how to judge them."""

    sysfs_root: Path = field(default=Path("/sys"), converter=_resolved)
    dev_root: Path = field(default=Path("/dev"), converter=_resolved)
    custom_cards: tuple[CardRule, ...] = ()
    #: In °C. A sensor's own critical limit still applies where it is lower.
    temperature_limit: float | None = None
    #: The first that fits a sensor wins.
    sensors: tuple[SensorRule, ...] = ()
    #: Whether a card's nodes include its cable's, and those for debugging it.
    jtag: bool = False
    cables: tuple[CableRule, ...] = ()
    #: For cards that give none: each ``PciFunction.place`` with the serial number last seen there.
    remembered_serials: tuple[tuple[str, str], ...] = ()

    def rule_for(self, function: str, *, once_bound: bool = False) -> CardRule | None:
        """The first rule that matches the PCI function in this folder."""
        return first_for(self.custom_cards, function, once_bound=once_bound)


class Probe:
    """Reads for a driver, and remembers the few attributes that change without an event.

    The poll calls :meth:`changed`, which reads only those, so a driver needs no second,
    cheaper way to read its card.
    """

    def __init__(self, discovery: Discovery, memory: dict[str, object] | None = None) -> None:
        self.discovery = discovery
        #: The driver's own, kept from one look to the next for as long as the entry is listed.
        self.memory = {} if memory is None else memory
        #: The names of the other functions in the card's group, as far as they are known.
        self.mates: frozenset[str] = frozenset()
        #: The ``evidence`` of faults that the card may have, since it could not be believed.
        self.not_ruled_out: set[str] = set()
        #: The ``evidence`` of each temperature that the card has now, judged or not.
        self.thermometers: set[str] = set()
        self._watched: list[tuple[Polled, bytes | int, Callable[[sysfs.Attribute], object]]] = []
        #: By path: the least time between two reads, and when it was last read.
        self._resting: dict[str, tuple[float, float]] = {}
        self._conditions: list[Callable[[], bool]] = []
        self._has_changed = False

    @property
    def watching(self) -> bool:
        return bool(self._watched or self._conditions)

    def watch(self, path: str, meaning: Callable[[sysfs.Attribute], T]) -> T:
        """Read an attribute, and poll it from now on. Only a change in its meaning counts."""
        return meaning(self.watch_text(path, meaning))

    def watch_text(
        self, path: str, meaning: Callable[[sysfs.Attribute], object], rest: float = 0
    ) -> sysfs.Attribute:
        """Like :meth:`watch`, but return the attribute itself, and poll ``rest`` seconds apart."""
        raw = sysfs.read_bytes(path)
        self._watched.append((Polled(path), raw, meaning))
        if rest:
            self._resting[path] = rest, monotonic()
        return sysfs.decode(raw)

    def watch_for(self, look: Callable[[], T]) -> T:
        """Like :meth:`watch`, for what is not the text of one attribute."""
        seen = look()
        self._conditions.append(lambda: look() != seen)
        return seen

    def node(self, name: str, *, shared: bool = False) -> Node:
        """Look for a device node. It is never opened: closing a port resets its function."""
        path = f"{self.discovery.dev_root}/{name}"
        # Only the top of /dev is watched for events.
        nested = "/" in name
        present = self.watch_for(lambda: os.path.exists(path)) if nested else os.path.exists(path)
        return Node(name, present, shared)

    def _is_due(self, path: str) -> bool:
        if path not in self._resting:
            return True
        rest, last = self._resting[path]
        if due := monotonic() >= last + rest:
            self._resting[path] = rest, monotonic()
        return due

    def changed(self) -> bool:
        """Once true it stays so, since a sensor that rests would not be asked again."""
        self._has_changed = self._has_changed or self._finds_change()
        return self._has_changed

    def _finds_change(self) -> bool:
        for attribute, before, meaning in self._watched:
            if self._resting and not self._is_due(attribute.path):
                continue
            now = attribute.read()
            if now != before and meaning(sysfs.decode(now)) != meaning(sysfs.decode(before)):
                return True
        return bool(self._conditions) and any(condition() for condition in self._conditions)
