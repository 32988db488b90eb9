"""Decides which cards to read, and when.

- Events are hints and sysfs is the truth: a hint marks the entries that it names dirty.
- An entry has at most one read under way. Hints that arrive meanwhile merge into the next.
- A read that outlives its entry is dropped.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from attrs import frozen

from fpgaplugin import drivers
from fpgaplugin.cache.readers import Read, Readers
from fpgaplugin.cache.roster import Entry, Moves, Roster
from fpgaplugin.cache.sentry import Finding
from fpgaplugin.cache.tracker import Tracker
from fpgaplugin.drivers import Discovery, Probe
from fpgaplugin.drivers.linux import usb
from fpgaplugin.hardware import Card, Fault, Reason

log = logging.getLogger(__name__)

HUNG_AFTER = 5.0
# The end of programming sends no event, and a pod may be waiting for it.
_BUSY_RETRY = 0.2
# An event can miss entries that came with the one it names. Listing the folders for those takes
# longer the more cards there are, so it waits until the named one has been read and offered.
_RELIST_DELAY = 0.1
# A word of each card that looks for a cable, since no event says whose a new cable is.
_ANY_CABLE = "any cable"


@frozen
class _Look:
    card: Card | None
    probe: Probe


def _look(discovery: Discovery, entry: Entry, earlier: Probe | None) -> _Look | None:
    """Runs on a reader thread. None means that nothing has changed since ``earlier``."""
    with entry.turn:
        if earlier and not earlier.changed():
            return None
        probe = Probe(discovery, entry.memory)
        probe.mates = entry.mates
        return _Look(drivers.read(probe, entry.folder, entry.name), probe)


def _has_changed(entry: Entry, probe: Probe) -> bool:
    """True too if another thread is reading it, since that read may be too early to tell."""
    if not entry.turn.acquire(blocking=False):
        return True
    try:
        return probe.changed()
    finally:
        entry.turn.release()


def _words(card: Card) -> set[str]:
    nodes = {node.name.rpartition("/")[2] for part in card.parts for node in part.nodes}
    functions = *card.spare_functions, *card.lent_functions
    if card.group and card.pci:  # what is bound beside it can complete it, or spoil its IOMMU group
        functions += tuple(f"{card.pci.address[:-1]}{number}" for number in range(8))
    cable = [_ANY_CABLE] if card.cable else []
    return {card.id, *(part.name for part in card.parts), *nodes, *functions, *cable}


def _is_sound(card: Card) -> bool:
    faulty = any(part.fault or not all(node.present for node in part.nodes) for part in card.parts)
    return bool(card.parts) and not faulty and not card.fault


class Scanner:
    """Keeps a tracker current. Its owner calls :meth:`advance` when woken, and at ``next_due``."""

    def __init__(
        self,
        discovery: Discovery,
        tracker: Tracker,
        wake: Callable[[], None],
        scanned: Callable[[float, bool], None],
    ) -> None:
        self.discovery = discovery
        self._tracker = tracker
        self._wake, self._scanned = wake, scanned
        self._readers: Readers[_Look | None] = Readers(wake)
        self._roster = Roster()
        #: The words of each event that has yet to be looked up, with its time.
        self._heard: dict[tuple[str, ...], float] = {}
        #: Each with the time of the oldest event that it has yet to answer.
        self._dirty: dict[Entry, float] = {}
        self._reads: dict[Read[_Look | None], tuple[Entry, float]] = {}
        self._busy: dict[Entry, float] = {}
        self._strays: set[str] = set()
        self._poll_due = self._poll_fully = False
        self._relist_due = time.monotonic()

    def close(self) -> None:
        self._readers.close()

    @property
    def settled(self) -> bool:
        """Whether every entry has been read at least once."""
        return all(entry.seen for _, entry in self._awaited())

    @property
    def next_due(self) -> float:
        started = (read.started for read, _ in self._awaited())
        hung = min(filter(None, started), default=math.inf) + HUNG_AFTER
        return min(hung, self._relist_due, self._tracker.next_due, *self._busy.values())

    def hint(self, words: Collection[str], *, arrival: bool) -> bool:
        """Take in the names in an event. Return whether it may concern a card.

        ``arrival`` says that the event is of a kind that a new card causes.
        """
        now, relevant = time.monotonic(), arrival
        if self.discovery.jtag:
            words = [_ANY_CABLE if usb.EVENT_NAME.fullmatch(word) else word for word in words]
        for word in words:
            entries = self._roster.called(word)
            for entry in entries:
                if arrival or self._tracker.card(entry):
                    self._dirty.setdefault(entry, now)
                    relevant = True
            if drivers.FPGA_NAME.fullmatch(word):
                relevant = True
                if not entries:
                    self._strays.add(word)
        if relevant:
            self._heard.setdefault(tuple(words), now)
        return relevant

    def is_answering(self, words: Iterable[str]) -> bool:
        """Whether a hint with these names has yet to be answered by a card that is not hung."""
        entries = (entry for word in words for entry in self._roster.called(word))
        return any((entry.reading or entry in self._dirty) and not entry.hung for entry in entries)

    def poll(self, *, full: bool) -> None:
        """Look again at what changes without an event or, if ``full``, at everything."""
        self._relist_due = min(self._relist_due, time.monotonic())
        self._poll_due = True
        self._poll_fully |= full

    def looks(self) -> Iterator[Finding]:
        """A poll that any thread can make. It has only those entries read that may have changed."""
        polled = [(entry, entry.probe) for entry in self._roster]
        if unsound := [entry for entry, probe in polled if not (probe or entry.reading)]:
            yield partial(self._suspect, *unsound)
        for folder in drivers.FOLDERS:
            yield None if self._roster.is_current(self.discovery, folder) else self._suspect_folders
        for entry, probe in polled:
            if probe and probe.watching:
                yield partial(self._suspect, entry) if _has_changed(entry, probe) else None

    def advance(self) -> float | None:
        """Do all that is due. If a card changed, return the time of the event behind that."""
        now = time.monotonic()
        causes = [self._follow_hints()] if self._heard else []
        if self._relist_due <= now:
            causes.append(self._relist())
        for read in self._readers.collect():
            entry, since = self._reads.pop(read)
            if entry in self._roster and self._finish(entry, read):
                causes.append(since)
        if self.give_up(now - HUNG_AFTER) | self._tracker.review():
            causes.append(now)

        for entry in [entry for entry, due in self._busy.items() if due <= now]:
            del self._busy[entry]
            self._dirty.setdefault(entry, now)
        ready = [entry for entry in self._dirty if not entry.reading]
        reads = [self._begin(entry, self._dirty.pop(entry), None) for entry in ready]
        self._adopt_strays(now)
        # Last, or this thread and the reader would hand the GIL to and fro at every system call.
        polled = self._begin_poll(now) if self._poll_due else []
        self._readers.submit(reads, urgent=True)
        self._readers.submit(polled)
        return min(filter(None, causes), default=None)

    def give_up(self, started_before: float) -> bool:
        """Call the cards hung whose reads began before this time. Return whether there are any."""
        changed = False
        for read, entry in self._awaited():
            if read.started is not None and read.started <= started_before:
                entry.hung = True
                self._scanned(time.monotonic() - started_before, True)
                changed |= self._fail(
                    entry, Fault(Reason.HUNG, "a read from sysfs does not return")
                )
        return changed

    def _awaited(self) -> Iterator[tuple[Read[_Look | None], Entry]]:
        """The reads under way, less those that are hung or whose entry has gone."""
        for read, (entry, _) in self._reads.items():
            if not entry.hung and entry in self._roster:
                yield read, entry

    def _suspect(self, *entries: Entry) -> None:
        for entry in entries:
            if entry in self._roster and not entry.reading:  # else the next poll will tell
                self._dirty.setdefault(entry, time.monotonic())
        self._wake()

    def _suspect_folders(self) -> None:
        self._relist_due = min(self._relist_due, time.monotonic())
        self._wake()

    def _follow_hints(self) -> float | None:
        """If a card has gone, return the time of the event behind that."""
        heard, self._heard = self._heard, {}
        since, moves = min(heard.values()), self._roster.look_up(self.discovery, heard)
        self._relist_due = min(self._relist_due, since + _RELIST_DELAY * moves.is_explained)
        return self._take_in(moves, since)

    def _relist(self) -> float | None:
        since, self._relist_due = self._relist_due, math.inf
        return self._take_in(self._roster.relist(self.discovery), since)

    def _take_in(self, moves: Moves, since: float) -> float | None:
        changed = False
        for entry in moves.went:
            self._dirty.pop(entry, None)
            self._busy.pop(entry, None)
            changed |= self._tracker.observe(entry, None)
        self._dirty |= dict.fromkeys(moves.came, since)
        return since if changed else None

    def _adopt_strays(self, now: float) -> None:
        """An FPGA's name that no card answers to means that some card has gained a part."""
        fresh = (read.started or now for read in self._reads)
        if not self._strays or any(started > now - _BUSY_RETRY for started in fresh):
            return  # most often it is a new card, whose first read is about to claim it
        strays, self._strays = self._strays, set()
        unclaimed = (word for word in strays if not self._roster.called(word))
        if any(drivers.exists(self.discovery, word) for word in unclaimed):
            self._poll_due = self._poll_fully = True

    def _begin_poll(self, now: float) -> list[Read[_Look | None]]:
        full, self._poll_due, self._poll_fully = self._poll_fully, False, False
        reads = []
        for entry in self._roster:
            if entry.reading and full:
                self._dirty.setdefault(entry, now)
            elif not entry.reading and (full or entry.probe is None or entry.probe.watching):
                reads.append(self._begin(entry, now, None if full else entry.probe))
        return reads

    def _begin(self, entry: Entry, since: float, earlier: Probe | None) -> Read[_Look | None]:
        read = Read(partial(_look, self.discovery, entry, earlier))
        entry.reading = True
        self._reads[read] = entry, since
        return read

    def _fail(self, entry: Entry, fault: Fault) -> bool:
        entry.seen, entry.probe = True, None
        outline = drivers.outline(self.discovery, entry.folder, entry.name)
        return self._tracker.observe_failure(entry, fault, outline)

    def _unsure(self, entry: Entry, probe: Probe) -> set[str]:
        """A hot sensor that has gone has not cooled, unless new rules are why it is not read."""
        same_rules = probe.discovery == entry.discovery
        earlier = self._tracker.evidence(entry) if same_rules else set()
        return probe.not_ruled_out | (earlier - probe.thermometers)

    def _introduce(self, group: str) -> None:
        """A sensors rule that names one chip of a card is for them all, so they are read again."""
        members = {e: c for e in self._roster if (c := self._tracker.card(e)) and c.group == group}
        names = frozenset(name for card in members.values() for name in card.names)
        for entry in members:
            if entry.mates != names:
                entry.mates, entry.seen = names, False
                self._dirty.setdefault(entry, time.monotonic())

    def _finish(self, entry: Entry, read: Read[_Look | None]) -> bool:
        entry.reading, was_hung, entry.hung = False, entry.hung, False
        if was_hung:  # what it read before it blocked is too old to trust
            self._dirty.setdefault(entry, time.monotonic())
            return False
        if read.error:
            self._scanned(read.seconds, True)
            changed = self._fail(
                entry, Fault(Reason.UNREADABLE, f"reading it raised {read.error!r}")
            )
            if changed:
                log.error("cannot read %s/%s", entry.folder, entry.name, exc_info=read.error)
            return changed
        if read.result is None:
            return False

        card = read.result.card
        sound = card is None or _is_sound(card)
        self._scanned(read.seconds, not sound and card is not None and _misread(card))
        # Any part of a card that is not whole may be the next to change.
        entry.seen, entry.probe = True, read.result.probe if sound else None
        self._roster.call(entry, frozenset({entry.name, *(_words(card) if card else ())}))
        changed = self._tracker.observe(entry, card, self._unsure(entry, read.result.probe))
        entry.discovery = read.result.probe.discovery
        if card and card.group and any(rule.cards for rule in self.discovery.sensors):
            self._introduce(card.group)
        judged = self._tracker.card(entry)
        if judged and any(p.fault and p.fault.reason is Reason.PROGRAMMING for p in judged.ports):
            self._busy[entry] = time.monotonic() + _BUSY_RETRY
        return changed


def _misread(card: Card) -> bool:
    faults = [card.fault, *(part.fault for part in card.parts)]
    return any(fault and fault.reason in (Reason.UNREADABLE, Reason.BAD_ID) for fault in faults)
