"""A folder that looks like a node's /sys and /dev."""

import fcntl
import itertools
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from attrs import asdict, evolve

from fpgaplugin import drivers
from fpgaplugin.drivers.intel.simulated import INTERFACE, NLB0
from fpgaplugin.drivers.simulation import (
    COMMON_FAULTS,
    MARKER,
    Blocking,
    Content,
    DeviceNode,
    Link,
    SimulatedCard,
    SimulationError,
)
from fpgaplugin.files import write_atomically
from fpgaplugin.text import parse_id, quoted

CARD_LIMIT = 1024
#: The function of a port that has none.
NOTHING = "0" * 32
_VERSION = 1
# In seconds: how long a card stays in a state that it only passes through.
_PASSING = 0.1


DRIVERS = {name: how for driver in drivers.DRIVERS for name, how in driver.simulations().items()}
FAULTS = COMMON_FAULTS | {n: text for how in DRIVERS.values() for n, text in how.own_faults.items()}


def _id(text: str) -> str:
    if (digits := parse_id(text)) is None:
        raise SimulationError(f"{quoted(text)} is not an ID of 32 hex digits")
    return digits


def _fault(driver: str, fault: str | None) -> str | None:
    if fault is not None and fault not in DRIVERS[driver].faults:
        faults = ", ".join(name for name in FAULTS if name in DRIVERS[driver].faults)
        raise SimulationError(
            f"{quoted(fault)} is not one of {faults}, the faults of {driver} cards"
        )
    return fault


def _is_shared(content: Content) -> bool:
    return isinstance(content, DeviceNode) and content.shared


class SimulatedNode:
    """All state is in the folder, so several processes can change one node.

    A card can be named by its PCI address or by any of its ports.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).absolute()
        self.sysfs, self.dev = self.root / "sys", self.root / "dev"
        self._records = self.sysfs / "simulated"
        try:
            marker = json.loads((self.sysfs / MARKER).read_bytes())
            version, self._char_major = marker["version"], marker["char_major"]
        except (OSError, ValueError, LookupError, TypeError):
            raise SimulationError(
                f"{root} is not a simulated node; make one with `fpgaplugin simulate init`"
            ) from None
        if version != _VERSION:
            raise SimulationError(f"{root} was made by a newer fpgaplugin")

    @classmethod
    def create(cls, root: str | os.PathLike[str], *, char_major: int | None = None) -> Self:
        """Its nodes are plain files, or with ``char_major`` character devices that pods can get."""
        folders = Path(root, "sys"), Path(root, "dev")
        for folder in folders:
            if folder.is_dir() and any(folder.iterdir()):
                raise SimulationError(f"{folder} is not empty; simulate in a folder of its own")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        marker = {"version": _VERSION, "char_major": char_major}
        write_atomically(folders[0] / MARKER, json.dumps(marker).encode())
        return cls(root)

    def cards(self) -> list[SimulatedCard]:
        return [self._load(slot) for slot in sorted(self._slots())]

    def ports(self, card: str) -> list[str]:
        found = self.find(card)
        return DRIVERS[found.driver].port_names(found)

    def find(self, name: str) -> SimulatedCard:
        for slot in self._slots():
            card = self._load(slot)
            names = card.address, *DRIVERS[card.driver].port_names(card)
            if name.lower() in (*names, *(known.removeprefix("0000:") for known in names)):
                return card
        raise SimulationError(f"there is no card or port {quoted(name)} in {self.root}")

    def plug(
        self,
        driver: str = "dfl",
        *,
        ports: int = 1,
        function: str = NLB0,
        interface: str = INTERFACE,
        shell: str | None = None,
        slot: int | None = None,
        fault: str | None = None,
    ) -> str:
        """Add a card, whose parts take the lowest free numbers. Return its ID, a PCI address."""
        whole, noun = DRIVERS[driver].whole, DRIVERS[driver].noun
        if whole and (ports, _id(function), _id(interface)) != (1, NLB0, INTERFACE):
            raise SimulationError(f"{noun} has a shell, and no ports, function or interface")
        if shell is not None and not whole:
            raise SimulationError(f"{noun} has an interface, and no shell")
        with self._locked():
            taken = self._slots()
            if slot is None:
                slot = next(n for n in itertools.count() if n not in taken)
            if slot in taken or not 0 <= slot < CARD_LIMIT:
                raise SimulationError(f"slot {slot} is taken, or not from 0 to {CARD_LIMIT - 1}")
            kinds = DRIVERS[driver].numbering(driver, ports)
            card = SimulatedCard(
                driver=driver,
                slot=slot,
                numbers={kind: self._free_numbers(*where) for kind, where in kinds.items()},
                functions=[NOTHING if whole else _id(function)] * ports,
                interface=_id(interface),
                shell=shell,
                fault=_fault(driver, fault),
            )
            self._change(None, card)
        return DRIVERS[driver].port_names(card)[0] if whole else card.address

    def unplug(self, card: str) -> None:
        with self._locked():
            self._change(self.find(card), None)

    def program(self, port: str, function: str) -> None:
        """Load a function on a port, or on all of a card's. As on hardware, no event is sent."""
        with self._locked():
            card = self.find(port)
            if not DRIVERS[card.driver].programmable:
                raise SimulationError(
                    f"{quoted(port)} is {DRIVERS[card.driver].noun}, which shows no function"
                )
            names = DRIVERS[card.driver].port_names(card)
            functions = [
                _id(function) if port.lower() == name or port.lower() not in names else old
                for name, old in zip(names, card.functions, strict=False)
            ]
            self._change(card, evolve(card, functions=functions))

    def fault(self, card: str, fault: str | None) -> None:
        """Give a card one of :data:`FAULTS`, in place of any that it has."""
        with self._locked():
            found = self.find(card)
            *passing, last = DRIVERS[found.driver].passage(found, _fault(found.driver, fault))
            for state in passing:
                self._change(found, state)
                found = state
                time.sleep(_PASSING)
            self._change(found, last)

    def heal(self, card: str) -> None:
        self.fault(card, None)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with open(self.sysfs / MARKER) as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)
            yield

    def _slots(self) -> set[int]:
        names = os.listdir(self._records) if self._records.exists() else []
        return {int(name) for name in names if name.isdecimal()}

    def _load(self, slot: int) -> SimulatedCard:
        record = self._records / str(slot)
        try:
            return SimulatedCard(**json.loads(record.read_bytes()))
        except (ValueError, TypeError):
            raise SimulationError(f"{record} is damaged") from None

    def _free_numbers(self, stem: str, count: int) -> list[int]:
        free = (n for n in itertools.count() if not os.path.lexists(f"{self.root}/{stem}{n}"))
        return list(itertools.islice(free, count))

    def _change(self, before: SimulatedCard | None, after: SimulatedCard | None) -> None:
        old, new = (DRIVERS[card.driver].render(card) if card else {} for card in (before, after))
        if after:
            write_atomically(self._records / str(after.slot), json.dumps(asdict(after)).encode())
        elif before:
            (self._records / str(before.slot)).unlink()
        changed = after or before
        if changed and (listings := DRIVERS[changed.driver].listings):
            alike = [card for card in self.cards() if card.driver == changed.driver]
            for path, content in listings(alike).items():
                self._put(self.root / path, content)
        # The card leaves its class before its nodes go, so that their events find it gone.
        gone = [path for path in reversed(old) if path not in new and not _is_shared(old[path])]
        for path in sorted(gone, key=lambda path: not isinstance(old[path], Link)):
            self._remove(path)
        for path, content in new.items():
            if old.get(path) != content and not (
                _is_shared(content) and (self.root / path).exists()
            ):
                self._put(self.root / path, content)

    def _remove(self, path: str) -> None:
        with _releasing_readers(self.root / path):
            (self.root / path).unlink(missing_ok=True)
        if path.startswith("sys/devices/"):
            with suppress(OSError):  # stops at the first folder that is not empty
                os.removedirs((self.root / path).parent)

    def _put(self, path: Path, content: Content) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, DeviceNode) and self._char_major is not None:
            os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(self._char_major, content.minor))
        elif isinstance(content, DeviceNode):
            os.mknod(path, stat.S_IFREG | 0o600)
        else:
            draft = self._records / "draft"
            draft.unlink(missing_ok=True)
            if isinstance(content, Link):
                draft.symlink_to(os.path.relpath(self.root / content.target, path.parent))
            elif isinstance(content, Blocking):
                os.mkfifo(draft)
            else:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)
            with _releasing_readers(path):
                draft.replace(path)


@contextmanager
def _releasing_readers(path: Path) -> Iterator[None]:
    """Let whoever is blocked on a hung attribute go, once it has been replaced."""
    pipe = os.open(path, os.O_RDWR) if path.is_fifo() else None
    try:
        yield
    finally:
        if pipe is not None:
            os.close(pipe)
