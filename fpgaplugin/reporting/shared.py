"""Lets any number of askers share one piece of slow work."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from fpgaplugin.tasks import Background

T = TypeVar("T")


class Shared(Generic[T]):
    """The work runs once at a time, outlasts an asker who gives up, and then rests a while."""

    def __init__(self, work: Callable[[], Awaitable[T]], rest: float, tasks: Background) -> None:
        self._work, self._rest, self._tasks = work, rest, tasks
        self._outcome: Future[T] | None = None
        self._rested_at = 0.0

    async def result(self) -> T:
        if self._outcome is None or (self._outcome.done() and time.monotonic() >= self._rested_at):
            self._outcome = Future()
            self._outcome.set_running_or_notify_cancel()  # so that no asker can cancel it
            self._tasks.start("report", self._run(self._outcome))
        return await asyncio.wrap_future(self._outcome)

    async def _run(self, outcome: Future[T]) -> None:
        try:
            outcome.set_result(await self._work())
        except Exception as error:  # a report that fails is no reason to stop serving devices
            outcome.set_exception(error)
        self._rested_at = time.monotonic() + self._rest
