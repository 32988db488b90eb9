"""Payloads in memory: one copy of each, however many cards take it, and a bound on them all."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define, field

from fpgaplugin.bitstreams.image import PATIENCE, Image, after_others
from fpgaplugin.drivers.images import SIZE_LIMIT
from fpgaplugin.drivers.operations import OperationError


@define
class _Copy:
    # Mapped, so that closing it gives the memory back whatever the allocator would do.
    memory: mmap.mmap
    users: int = 0
    filled: bool = False
    filling: threading.Lock = field(factory=threading.Lock)


class Payloads:
    def __init__(self, budget: int = SIZE_LIMIT) -> None:
        self._budget = budget
        self._copies: dict[str, _Copy] = {}
        self._changed = threading.Condition()

    @contextmanager
    def of(self, image: Image) -> Iterator[memoryview]:
        """Waits until there is room for it."""
        key, size = image.contents.payload_sha256, image.contents.payload_size
        with self._changed:
            if not self._changed.wait_for(
                lambda: key in self._copies or self._has_room(size), PATIENCE
            ):
                raise OperationError(f"other images have the memory for {image.label}; try again")
            if key not in self._copies:
                self._copies[key] = _Copy(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
            copy = self._copies[key]
            copy.users += 1
        try:
            with memoryview(copy.memory) as payload:
                with after_others(copy.filling, image.label):
                    if not copy.filled:
                        image.read_into(payload)
                        copy.filled = True
                yield payload
        finally:
            with self._changed:
                copy.users -= 1
                if not copy.users:
                    self._copies.pop(key).memory.close()
                    self._changed.notify_all()

    def _has_room(self, size: int) -> bool:
        return size + sum(len(copy.memory) for copy in self._copies.values()) <= self._budget
