"""Keeps the poll on a thread of its own, so that one which finds nothing leaves the loop asleep."""

import asyncio
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from fpgaplugin.tasks import Nudge, call_from_thread

#: How long one look can hold up the round. A busy event loop alone can delay it by 10 ms.
STALL = 0.05
# The part of the interval that always lies between two rounds, so that the thread never spins.
_LEAST_REST = 0.1

#: What a look has found: something for the event loop to do, or None if all is as it was.
Finding = Callable[[], None] | None


class _Alarm:
    """A timerfd, which one thread can set and call off without waking the one that waits on it.

    The ``os`` module has these calls only from Python 3.13.
    """

    _libc = ctypes.PyDLL(None, use_errno=True)
    # A ``struct itimerspec``: the period and then the delay, each as seconds and nanoseconds.
    _Times = ctypes.c_long * 4

    def __init__(self, seconds: float) -> None:
        self._on, self._off = self._Times(0, 0, *divmod(int(seconds * 1e9), 10**9)), self._Times()
        self._descriptor: int = self._libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot make a timer")

    def fileno(self) -> int:
        """It is readable from when it goes off until it is called off."""
        return self._descriptor

    def set(self) -> None:
        self._libc.timerfd_settime(self._descriptor, 0, self._on, None)

    def call_off(self) -> None:
        self._libc.timerfd_settime(self._descriptor, 0, self._off, None)

    def close(self) -> None:
        os.close(self._descriptor)
        self._descriptor = -1  # for a round that returns after the number has been given out again


class Sentry:
    """Makes a round of ``looks`` on its own thread every ``interval``.

    If a look raises, and for as long as one does not return, the loop calls ``alert`` instead.
    """

    def __init__(
        self, interval: float, looks: Callable[[], Iterator[Finding]], alert: Callable[[], None]
    ) -> None:
        self._interval = min(interval, threading.TIMEOUT_MAX)
        self._looks, self._alert = looks, alert
        self._loop = asyncio.get_running_loop()
        self._relieved = threading.Event()
        self._late = Nudge()
        #: When the look that is under way began, by ``time.monotonic``.
        self._looking_since: float | None = None

    async def run(self) -> None:
        with closing(_Alarm(STALL)) as alarm:
            self._loop.add_reader(alarm, self._hear, alarm)
            threading.Thread(target=self._patrol, args=[alarm], name="poll", daemon=True).start()
            try:
                while True:
                    await self._late.wait()
                    await self._stand_in()
            finally:
                self._relieved.set()
                self._loop.remove_reader(alarm)

    def _hear(self, alarm: _Alarm) -> None:
        alarm.call_off()
        self._late()

    async def _stand_in(self) -> None:
        """A round can also be late just because there are many cards."""
        while (since := self._looking_since) is not None:
            if time.monotonic() < since + STALL:
                await self._late.wait(STALL)
            else:
                self._alert()
                await self._late.wait(self._interval)

    def _patrol(self, alarm: _Alarm) -> None:
        rest = self._interval
        while not self._relieved.wait(rest):
            began = self._looking_since = time.monotonic()
            alarm.set()
            try:
                for finding in self._looks():
                    self._looking_since = time.monotonic()
                    if finding:
                        self._report(finding)
            except Exception:  # whoever is alerted will meet it too, and knows whom to blame
                self._report(self._alert)
            alarm.call_off()
            self._looking_since = None
            # Cards that are slow to read must not make the others' turns rarer.
            rest = max(began + self._interval - time.monotonic(), self._interval * _LEAST_REST)

    def _report(self, finding: Callable[[], None]) -> None:
        if not self._relieved.is_set():
            call_from_thread(self._loop, finding)
