"""Who last had each port, or that it has been cleaned since. It is kept in the state folder."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.boot import this_boot
from fpgaplugin.config.cleaning import Level
from fpgaplugin.node.lease import Lease
from fpgaplugin.state import upkeep
from fpgaplugin.state.records import Record, Records, StateError, text
from fpgaplugin.tasks import on_a_thread


@frozen(kw_only=True)
class Occupant:
    """A pod, a claim or a task, by as much as its lease tells of it. The rest is empty."""

    uid: str = ""
    namespace: str = ""
    name: str = ""
    #: The number of its lease, which means nothing to another process.
    lease: int = field(default=0, eq=False)

    @classmethod
    def of(cls, lease: Lease) -> "Occupant":
        pods = {holder.pod_name for holder in lease.holders}
        namespace, name = pods.pop() if len(pods) == 1 else ("", "")
        if lease.name and lease.name.claim:
            namespace, _, name = lease.name.claim.partition("/")
        uid = lease.claim_uid or (min(lease.pods) if len(lease.pods) == 1 else "")
        if lease.owner:
            uid = str(lease.owner)
        return cls(uid=uid, namespace=namespace, name=name, lease=lease.number)

    def is_same(self, other: "Occupant") -> bool:
        """The best evidence that both have decides, and a stale UID is given away by the name."""
        if (
            self.name
            and other.name
            and (self.namespace, self.name) != (other.namespace, other.name)
        ):
            return False
        if self.uid and other.uid:
            return self.uid == other.uid
        if self.lease and other.lease:
            return self.lease == other.lease
        return bool(self.name and other.name)


@frozen
class Dirty:
    #: None once a cleaning has begun, which must be finished even for the same tenant.
    occupant: Occupant | None = None


@frozen
class Clean:
    level: Level
    #: What was done, for people.
    done: str


Mark = Dirty | Clean


def least_of(marks: Iterable[Clean]) -> Clean:
    """All that can be claimed for a device whose ports have these."""
    return min(marks, key=lambda mark: mark.level is Level.WIPE)


def _encode(mark: Mark) -> Record:
    if isinstance(mark, Clean):
        return {"state": "clean", "level": mark.level, "done": mark.done, "boot": this_boot()}
    who = mark.occupant or Occupant()
    return {"state": "dirty", "uid": who.uid, "namespace": who.namespace, "name": who.name}


def _decode(record: Record) -> Mark | None:
    if record.get("state") == "dirty":
        uid, namespace, name = (text(record, key) or "" for key in ("uid", "namespace", "name"))
        return Dirty(Occupant(uid=uid, namespace=namespace, name=name) if uid or name else None)
    # Anything may have had the card in another boot, after the daemon or before it.
    is_current = record.get("state") == "clean" and record.get("boot") == this_boot()
    if is_current and (level := text(record, "level")) in (Level.RESET, Level.WIPE):
        return Clean(Level(level), text(record, "done") or "")
    return None


class Ledger:
    """The marks in memory are the truth, and :meth:`save` makes the folder agree with them."""

    def __init__(self, state_dir: Path | None) -> None:
        self._state_dir = state_dir
        self._marks: dict[str, Mark] = {}
        self._unsaved: set[str] = set()
        self._saving: Future[dict[str, str]] | None = None
        #: Whether every tenant since the marks were begun has been noted.
        self.is_open = False

    def load(self) -> None:
        """It blocks. Raises StateError."""
        if self._state_dir and not self.is_open and upkeep.is_tracking(self._state_dir):
            records = Records(self._state_dir, upkeep.MARKS).load().records
            marks = {key: _decode(record) for key, record in records.items()}
            self._marks = {key: mark for key, mark in marks.items() if mark}
            self.is_open = True

    def open(self, occupants: Mapping[str, Occupant]) -> None:
        """Begin afresh, with those who are on these ports already. It blocks."""
        assert self._state_dir
        records = Records(self._state_dir, upkeep.MARKS)
        for key in records.load().records:
            records.delete(key)
        for key, occupant in occupants.items():
            records.put(key, _encode(Dirty(occupant)))
        upkeep.begin_tracking(self._state_dir)
        self._marks = {key: Dirty(occupant) for key, occupant in occupants.items()}
        self.is_open = True

    def __getitem__(self, key: str) -> Mark | None:
        return self._marks.get(key)

    def occupant(self, key: str) -> Occupant | None:
        mark = self._marks.get(key)
        return mark.occupant if isinstance(mark, Dirty) else None

    def ports(self, kind: type[Clean] | type[Dirty]) -> set[str]:
        return {key for key, mark in self._marks.items() if isinstance(mark, kind)}

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def mark(self, keys: Iterable[str], mark: Mark | None) -> None:
        for key in keys if self.is_open else ():
            if self._marks.pop(key, None) != mark:
                self._unsaved.add(key)
            if mark:
                self._marks[key] = mark

    async def save(self, needed: Collection[str] = ()) -> None:
        """Raises StateError unless the marks of the ``needed`` ports are on disk."""
        if needed and self._unsaved.isdisjoint(needed):
            return
        while self._saving and not self._saving.done():  # so that writes keep their order
            await asyncio.wrap_future(self._saving)
        if not self._unsaved:
            return
        marks = {key: self._marks.get(key) for key in self._unsaved}
        self._saving = on_a_thread(partial(self._write, marks))
        problems = await asyncio.wrap_future(self._saving)
        self._unsaved -= {k for k in marks if k not in problems and self[k] == marks[k]}
        if problem := next((problems[key] for key in needed if key in problems), None):
            raise StateError(problem)

    def _write(self, marks: Mapping[str, Mark | None]) -> dict[str, str]:
        assert self._state_dir
        records, problems = Records(self._state_dir, upkeep.MARKS), {}
        for key, mark in marks.items():
            try:
                if mark:
                    records.put(key, _encode(mark))
                else:
                    records.delete(key)
            except StateError as error:
                problems[key] = str(error)
        return problems
