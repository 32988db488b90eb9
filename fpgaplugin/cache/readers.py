"""Threads for reads that may never return.

``ThreadPoolExecutor`` does not fit: it joins its threads at exit, so one hung card would hold up
shutdown, and it wakes a thread and the event loop for every job, which would be most of what an
idle daemon does. Here one thread works through a batch, and more start only when it stalls.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from fpgaplugin.tasks import call_from_thread

T = TypeVar("T")

#: How long one read can hold up those behind it.
STALL = 0.01


class Read(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self.work = work
        #: By ``time.monotonic``; None while it is queued.
        self.started: float | None = None
        self.seconds = 0.0
        self.result: T | None = None
        self.error: Exception | None = None

    def run(self) -> None:
        start = time.monotonic()
        try:
            self.result = self.work()
        except Exception as error:  # whatever one card provokes, the others must go on
            self.error = error
        self.seconds = time.monotonic() - start


class Readers(Generic[T]):
    """Calls ``progress`` on the event loop when a batch has finished or has stalled."""

    def __init__(self, progress: Callable[[], None]) -> None:
        self._progress = progress
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._lock = threading.Condition(threading.Lock())
        self._queued: deque[Read[T]] = deque()
        self._running: set[Read[T]] = set()
        self._finished: list[Read[T]] = []
        self._threads = 0
        self._closed = False

    def submit(self, reads: list[Read[T]], *, urgent: bool = False) -> None:
        if not reads:
            return
        with self._lock:
            if urgent:
                self._queued.extendleft(reversed(reads))
            else:
                self._queued.extend(reads)
            self._staff()
            self._lock.notify()
        if self._timer is None:
            self._timer = self._loop.call_later(STALL, self._check)

    def collect(self) -> list[Read[T]]:
        """The reads that have finished since the last call."""
        with self._lock:
            finished, self._finished = self._finished, []
            idle = not self._queued and not self._running
        if idle and self._timer:
            self._timer.cancel()
            self._timer = None
        return finished

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with self._lock:
            self._closed = True
            self._lock.notify_all()

    def _staff(self) -> None:
        """Start threads if every one is stalled, doubling them, as many cards can hang at once."""
        stalled_since = time.monotonic() - STALL
        stalled = sum((read.started or 0) <= stalled_since for read in self._running)
        if stalled == self._threads:
            for _ in range(min(stalled or 1, len(self._queued))):
                self._threads += 1
                threading.Thread(target=self._work, name="sysfs reader", daemon=True).start()

    def _check(self) -> None:
        with self._lock:
            self._staff()
            waiting = bool(self._queued)
        self._timer = self._loop.call_later(STALL, self._check) if waiting else None
        self._progress()

    def _next(self) -> Read[T] | None:
        with self._lock:
            while not self._queued or self._closed:
                if self._closed or self._threads - len(self._running) > 1:  # one spare is enough
                    self._threads -= 1
                    return None
                self._lock.wait()
            read = self._queued.popleft()
            read.started = time.monotonic()
            self._running.add(read)
            return read

    def _work(self) -> None:
        while read := self._next():
            read.run()
            with self._lock:
                self._running.remove(read)
                self._finished.append(read)
                last = not self._queued
            if last:
                call_from_thread(self._loop, self._progress)
