"""What was loaded where, and what the cards made of it. Several processes keep it at once.

``ports/<port>.json`` is written before the card is touched, so that if the process dies, its
successor knows which image to suspect. Only whoever has a card's lock changes that card's records.
``bitstreams/<payload hash>.json`` holds the verdict on an image.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from fpgaplugin.bitstreams.reference import Design, Reference
from fpgaplugin.boot import this_boot
from fpgaplugin.drivers import DRIVERS
from fpgaplugin.drivers.operations import Aftermath, OperationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.state import places
from fpgaplugin.state.records import Record, Records, StateError, text, texts
from fpgaplugin.state.turns import Taken, Turns, Waiting, at_once
from fpgaplugin.tasks import on_a_thread
from fpgaplugin.text import printable

if TYPE_CHECKING:
    from fpgaplugin.bitstreams.build import Build

# For a look at another card, which may hang.
_PATIENCE = 2.0
#: No tenant's UID. A record that has none at all is taken for that of any pod that has begun.
NOBODY = "-"


@frozen(kw_only=True)
class Loading:
    """What we put on a port."""

    design: Design
    file_sha256: str | None
    keys: frozenset[str]
    #: Those that it asked for, and why they could not be set.
    clocks: str | None
    clock_problem: str | None
    #: The UID of the pod or claim that last started on it.
    tenant: str | None
    #: That of the one for which it was loaded, until anybody starts on it.
    meant_for: str | None

    @classmethod
    def of(cls, record: Record) -> "Loading":
        function_id, sha256 = text(record, "function") or "", text(record, "sha256")
        return cls(
            design=Design(function_id=function_id, name=text(record, "name"), sha256=sha256),
            file_sha256=text(record, "file_sha256"),
            keys=frozenset(texts(record, "keys")),
            clocks=text(record, "clocks"),
            clock_problem=text(record, "clock_problem"),
            tenant=text(record, "tenant"),
            meant_for=text(record, "meant_for"),
        )

    def answers_to(self, wanted: Reference) -> bool:
        return wanted.key in self.keys and wanted.allows(self.design.sha256, self.file_sha256)

    def is_of(self, build: "Build") -> bool:
        clocks = build.header.clocks and str(build.header.clocks)
        return (self.design.sha256, self.clocks) == (build.sha256, clocks)


def _binding(port_path: str) -> str | None:
    """Changes when the node reboots or the driver is bound again, either of which can reload it."""
    try:
        return f"{this_boot()}/{os.stat(port_path).st_ino}"
    except OSError:
        return None


def _card_of(port_key: str, attempt: Record) -> str:
    """Release 0.1.0 did not write it."""
    return text(attempt, "card") or port_key.rpartition("-port")[0]


@contextmanager
def _tracking() -> Iterator[None]:
    try:
        yield
    except StateError as error:
        raise OperationError(f"cannot keep track of programming: {error}") from None


class History:
    """It blocks, and raises OperationError if its folder fails.

    With no state folder it uses one that lasts until the machine restarts.
    """

    def __init__(self, state_dir: Path | None, sysfs_root: Path) -> None:
        folder = state_dir or places.of_cards(sysfs_root)
        self._sysfs_root, self._is_lent = sysfs_root, state_dir is None
        self._ports, self._verdicts = Records(folder, "ports"), Records(folder, "bitstreams")
        self.turns = Turns(folder)
        self._looks: dict[str, Future[Aftermath]] = {}

    def loadings(self, ports: Iterable[Port]) -> dict[str, Loading]:
        """What we last loaded on each of these ports, by its key, where that can still be there."""
        found = {}
        for port in ports if os.path.isdir(self._ports.folder) and self._is_trusted() else ():
            with _tracking():
                record = self._ports.get(port.key) or {}
            current = record.get("state") == "loaded" and record.get("binding") == _binding(
                port.path
            )
            if current and (port.opaque or record.get("function") == port.function_id):
                found[port.key] = Loading.of(record)
        return found

    def has_record(self, port: Port) -> bool:
        return os.path.lexists(self._ports.path(port.key))

    def recall(self, port: Port) -> Port:
        """Give a port that never shows its function the one that we last loaded, if we did."""
        if not port.opaque:
            return port
        loading = self.loadings([port]).get(port.key)
        return evolve(port, function_id=loading.design.function_id if loading else None)

    def note_start(self, port: Port, tenant: str, build: "Build | None" = None) -> None:
        """A ``build`` is the one that is loaded, under the names that it has by now."""
        names: Record = {"name": build.name, "keys": sorted(build.keys)} if build else {}
        fields = {"tenant": tenant, "meant_for": "", **names}
        with _tracking():
            record = self._ports.get(port.key)
            if record and record != (changed := {**record, **fields}):
                self._ports.put(port.key, changed)

    @contextmanager
    def turn_at(self, card_id: str, waiting: Waiting) -> Iterator[None]:
        with _tracking(), self.turns.at(card_id, waiting):
            yield

    def forget(self, port: Port) -> None:
        with _tracking():
            self._ports.delete(port.key)

    def abandon(self, port_key: str) -> None:
        """End an attempt that failed. The port may still have the last function, of any build.

        Its names stay on record, since rules bind it by them after its file has left the store.
        """
        with _tracking():
            attempt = self._ports.get(port_key) or {}
            if keys := texts(attempt, "previous_keys"):
                left = {"function": attempt.get("previous"), "binding": attempt.get("binding")}
                self._ports.put(
                    port_key, {**left, "state": "loaded", "keys": keys, "tenant": NOBODY}
                )
            else:
                self._ports.delete(port_key)

    def images(self) -> set[str]:
        """The hash of each that has a verdict, or an attempt that is unfinished."""
        with _tracking():
            verdicts = self._verdicts.load()
        attempted = (text(attempt, "sha256") or "" for _, attempt in self._unfinished())
        return {*verdicts.records, *verdicts.unreadable, *attempted}

    def objection_to(self, sha256: str) -> str | None:
        """Why an image is held back, if it is. This changes nothing."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self.turns.at(sha256, at_once))
            except Taken:  # its trial is under way, so that attempt is not one that was lost
                return self._rejection_of(sha256)
            except StateError:
                pass  # then none can be
            return self._rejection_of(sha256) or self._suspicion_of(sha256)

    @contextmanager
    def trial(self, build: "Build", waiting: Waiting) -> Iterator[None]:
        """An image that no card has taken goes to one port at a time, so a bad one costs one."""
        sha256 = build.sha256
        with ExitStack() as turn:
            with _tracking():
                turn.enter_context(self.turns.at(sha256, waiting))
            if objection := self._rejection_of(sha256) or self._suspicion_of(sha256):
                raise held_back(build, objection)
            if self._is_accepted(sha256):
                turn.close()
            yield

    def begin(self, build: "Build", card: Card, port: Port, meant_for: str = "") -> None:
        """Put an attempt on record. It stays unfinished until it is concluded or forgotten."""
        had = None if port.opaque else self.loadings([port]).get(port.key)
        record = {
            "state": "programming",
            "sha256": build.sha256,
            "file_sha256": build.image.contents.file_sha256,
            "name": build.name,
            "function": build.header.function_id,
            "previous": port.function_id,
            "previous_keys": sorted(had.keys if had else ()),
            "keys": sorted(build.keys),
            "meant_for": meant_for,
            "card": card.id,
            "binding": _binding(port.path),
            # Relative, since a pod and its host see sysfs in different places.
            "port": os.path.relpath(port.path, self._sysfs_root),
            "fme": os.path.relpath((card.region or card).path, self._sysfs_root),
        }
        with _tracking():
            self._ports.put(port.key, record)

    def accept(self, port_key: str, sha256: str, **fields: str | None) -> None:
        with _tracking():
            with self.turns.at("verdicts"):
                if not os.path.lexists(self._verdicts.path(sha256)):  # never over a rejection
                    self._verdicts.put(sha256, {"verdict": "accepted", "port": port_key})
            if record := self._ports.get(port_key):
                self._ports.put(port_key, {**record, **fields, "state": "loaded"})

    def reject(self, port_key: str, sha256: str, reason: str) -> None:
        with _tracking(), self.turns.at("verdicts"):
            self._verdicts.put(sha256, {"verdict": "rejected", "port": port_key, "reason": reason})
        self.abandon(port_key)

    def settle(self, card_id: str) -> None:
        """Judge a card's attempts whose end nobody saw, before a reset wipes out the evidence."""
        for key, attempt in self._unfinished():
            if _card_of(key, attempt) != card_id:
                continue
            sha256, after = text(attempt, "sha256") or "", self._aftermath(attempt)
            if after.failure:
                self.reject(key, sha256, after.failure)
            elif after.function_id == attempt.get("function") != attempt.get("previous"):
                self.accept(key, sha256)
            elif not after.busy:
                self.abandon(key)

    def release(self, sha256: str) -> None:
        with _tracking(), self.turns.at(sha256):
            # Once it is accepted, an unfinished attempt is no objection, and may be under way.
            for key, attempt in () if self._is_accepted(sha256) else self._unfinished():
                if attempt.get("sha256") == sha256:
                    self.abandon(key)
            with self.turns.at("verdicts"):
                self._verdicts.delete(sha256)

    def _is_trusted(self) -> bool:
        try:
            if self._is_lent:
                places.require_private(places.runtime_folder())
        except OSError:
            return False
        return True

    def _is_accepted(self, sha256: str) -> bool:
        with _tracking():
            return (self._verdicts.get(sha256) or {}).get("verdict") == "accepted"

    def _rejection_of(self, sha256: str) -> str | None:
        with _tracking():
            verdicts = self._verdicts.load()
        verdict = verdicts.records.get(sha256)
        if verdict is None or verdict.get("verdict") == "accepted":
            return verdicts.unreadable.get(sha256)
        return printable(f"{verdict.get('port')} rejected it ({verdict.get('reason')})")

    def _suspicion_of(self, sha256: str) -> str | None:
        """For whoever has the image's lock, so that no first attempt is under way."""
        for key, attempt in () if self._is_accepted(sha256) else self._unfinished():
            if attempt.get("sha256") != sha256:
                continue
            after = self._aftermath_of_another(key, attempt)
            if after.failure:
                return printable(f"{key} rejected it ({after.failure})")
            if after.busy:
                return printable(f"{key} was given it, and has not finished")
        return None

    def _unfinished(self) -> list[tuple[str, Record]]:
        with _tracking():
            records = self._ports.load().records
        return [(key, each) for key, each in records.items() if each.get("state") == "programming"]

    def _aftermath(self, attempt: Record) -> Aftermath:
        port, region = (f"{self._sysfs_root}/{attempt.get(part)}" for part in ("port", "fme"))
        if attempt.get("binding") != _binding(port):
            if self._is_accepted(text(attempt, "sha256") or ""):
                return Aftermath()
            failure = "presumably: the card was reset before it had ever taken this image"
            return Aftermath(failure=failure)
        ways = filter(None, (driver.programming() for driver in DRIVERS))
        return next(filter(None, (way.aftermath(port, region) for way in ways)), Aftermath())

    def _aftermath_of_another(self, key: str, attempt: Record) -> Aftermath:
        if key not in self._looks or self._looks[key].done():
            self._looks[key] = on_a_thread(partial(self._aftermath, attempt))
        with suppress(TimeoutError):
            return self._looks[key].result(_PATIENCE)
        return Aftermath(busy=True)


def held_back(build: "Build", objection: str) -> OperationError:
    return OperationError(
        f"{build.label} is held back: {objection}; replace the file, or if it is sound, "
        f"run `fpgaplugin bitstream release {build.sha256}`"
    )
