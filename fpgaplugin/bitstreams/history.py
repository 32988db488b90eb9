"""What was loaded where, and what the cards made of it.

``ports/<port>.json`` is written before the ioctl, so that if the process dies, its successor knows
which image to suspect. ``bitstreams/<payload hash>.json`` holds the verdict on an image.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import evolve

from fpgaplugin.bitstreams.errors import ProgrammingError
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.drivers import DRIVERS
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.operations import Aftermath
from fpgaplugin.hardware import Port, Region
from fpgaplugin.state.records import Loaded, Record, Records, StateError, text
from fpgaplugin.text import printable


class _Unsaved:
    """Stands in for :class:`Records` where there is no state folder."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    def load(self) -> Loaded:
        return Loaded(dict(self._records))

    def put(self, key: str, record: Record) -> None:
        self._records[key] = record

    def delete(self, key: str) -> None:
        self._records.pop(key, None)


def _binding(port_path: str) -> str | None:
    """Changes when the node reboots or the driver is bound again, either of which can reload it."""
    try:
        return f"{sysfs.read('/proc/sys/kernel/random/boot_id')}/{os.stat(port_path).st_ino}"
    except OSError:
        return None


class History:
    """Several threads may use it. It raises ProgrammingError if the state folder fails."""

    def __init__(self, state_dir: Path | None, sysfs_root: Path) -> None:
        self._sysfs_root = sysfs_root
        self._ports = Records(state_dir, "ports") if state_dir else _Unsaved()
        self._verdicts = Records(state_dir, "bitstreams") if state_dir else _Unsaved()
        self._lock = threading.RLock()
        self._under_way: set[str] = set()

    def loaded_on(self, port: Port) -> Record:
        """What we last loaded on a port, if it can still be there."""
        with self._locked():
            record = self._ports.load().records.get(port.key, {})
        current = record.get("state") == "loaded" and record.get("binding") == _binding(port.path)
        agrees = port.opaque or record.get("function") == port.function_id
        return record if current and agrees else {}

    def recall(self, port: Port) -> Port:
        """Give a port that never shows its function the one that we last loaded, if we did."""
        return (
            evolve(port, function_id=text(self.loaded_on(port), "function"))
            if port.opaque
            else port
        )

    def forget(self, port: Port) -> None:
        if self.loaded_on(port):
            with self._locked():
                self._ports.delete(port.key)

    def is_accepted(self, sha256: str) -> bool:
        with self._locked():
            return self._verdicts.load().records.get(sha256, {}).get("verdict") == "accepted"

    def objection_to(self, sha256: str) -> str | None:
        """Why an image is held back, if it is. This changes nothing."""
        with self._locked():
            verdicts = self._verdicts.load()
            if sha256 in verdicts.unreadable:
                return verdicts.unreadable[sha256]
            verdict = verdicts.records.get(sha256)
            if verdict is not None and verdict.get("verdict") != "accepted":
                return printable(f"{verdict.get('port')} rejected it ({verdict.get('reason')})")
            for key, attempt in self._unfinished():
                if attempt.get("sha256") != sha256:
                    continue
                if reason := self._failure_of(attempt):
                    return printable(f"{key} rejected it ({reason})")
                if verdict is None and self._aftermath(attempt).busy:
                    return printable(f"{key} was given it, and has not finished")
        return None

    @contextmanager
    def attempt(self, image: Image, region: Region, port: Port) -> Iterator[None]:
        """Put an attempt on record. Unless :meth:`conclude` is called, it stays unfinished."""
        record = {
            "state": "programming",
            "sha256": image.contents.payload_sha256,
            "function": image.header.function_id,
            "previous": port.function_id,
            "keys": sorted(image.header.keys),
            "binding": _binding(port.path),
            # Relative, since a pod and its host see sysfs in different places.
            "port": os.path.relpath(port.path, self._sysfs_root),
            "fme": os.path.relpath(region.path, self._sysfs_root),
        }
        with self._locked():
            self._settle()  # or this record could replace all that is known of a rejection
            self._ports.put(port.key, record)
            self._under_way.add(port.key)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.discard(port.key)

    def conclude(self, image: Image, port: Port, rejection: str | None = None) -> None:
        with self._locked():
            self._conclude(image.contents.payload_sha256, port.key, rejection)

    def settle(self) -> None:
        """Judge the attempts whose end nobody saw, before a reset wipes out the evidence."""
        with self._lock, suppress(StateError):  # the next attempt will report it
            self._settle()

    def withdraw(self, port: Port) -> None:
        """End an attempt that never reached the card."""
        with self._locked():
            self._ports.delete(port.key)

    def release(self, sha256: str) -> None:
        with self._locked():
            for key, attempt in self._unfinished():
                if attempt.get("sha256") == sha256:
                    self._ports.delete(key)
            self._verdicts.delete(sha256)

    def _settle(self) -> None:
        for key, attempt in self._unfinished():
            sha256, after = text(attempt, "sha256") or "", self._aftermath(attempt)
            if reason := self._failure_of(attempt):
                self._conclude(sha256, key, reason)
            elif after.function_id == attempt.get("function") != attempt.get("previous"):
                self._conclude(sha256, key, None)
            elif not after.busy:
                self._ports.delete(key)

    def _conclude(self, sha256: str, port_key: str, rejection: str | None) -> None:
        if rejection:
            verdict = {"verdict": "rejected", "port": port_key, "reason": rejection}
            self._verdicts.put(sha256, verdict)
        elif sha256 not in self._verdicts.load().records:  # never over another card's rejection
            self._verdicts.put(sha256, {"verdict": "accepted", "port": port_key})
        record = self._ports.load().records.get(port_key)
        if record and not rejection:
            self._ports.put(port_key, {**record, "state": "loaded"})
        else:
            self._ports.delete(port_key)

    def _unfinished(self) -> Iterator[tuple[str, Record]]:
        for key, record in self._ports.load().records.items():
            if record.get("state") == "programming" and key not in self._under_way:
                yield key, record

    def _aftermath(self, attempt: Record) -> Aftermath:
        port, region = (f"{self._sysfs_root}/{attempt.get(part)}" for part in ("port", "fme"))
        ways = filter(None, (driver.programming() for driver in DRIVERS))
        return next(filter(None, (way.aftermath(port, region) for way in ways)), Aftermath())

    def _failure_of(self, attempt: Record) -> str | None:
        """Judge an attempt whose end nobody saw by what it left behind."""
        if attempt.get("binding") != _binding(f"{self._sysfs_root}/{attempt.get('port')}"):
            if self.is_accepted(text(attempt, "sha256") or ""):
                return None
            return "presumably: the card was reset before it had ever taken this image"
        return self._aftermath(attempt).failure

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except StateError as error:
                raise ProgrammingError(f"cannot keep track of programming: {error}") from None
