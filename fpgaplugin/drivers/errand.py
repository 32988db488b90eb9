"""Blocking work on a card, which calls back to the event loop until nobody is waiting for it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.tasks import in_thread
from fpgaplugin.text import printable

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")


class Errand:
    """It is run once. Cancelling that stops no step, and keeps the thread from the next one."""

    def __init__(self) -> None:
        self._loop, self._is_awaited = asyncio.get_running_loop(), True

    def waiting(self) -> None:
        if not self._is_awaited:
            raise OperationError("nobody is waiting for it any more")

    def on_loop(self, work: Callable[P, Awaitable[T]]) -> Callable[P, T]:
        """Make a coroutine function into one that the thread can call."""

        async def if_awaited(*arguments: P.args, **keywords: P.kwargs) -> T:
            self.waiting()
            result = await work(*arguments, **keywords)
            self.waiting()
            return result

        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            self.waiting()
            coroutine = if_awaited(*arguments, **keywords)
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

        return call

    async def run(self, work: Callable[[], T]) -> T:
        try:
            return await in_thread(work)
        finally:
            self._is_awaited = False

    async def run_contained(self, work: Callable[[], T]) -> T:
        """Whatever it raises becomes an OperationError, or one card could stop every daemon."""
        try:
            return await self.run(work)
        except OperationError:
            raise
        except Exception as error:
            log.exception("a step failed in a way that was not foreseen")
            raise OperationError(printable(f"{type(error).__name__}: {error}")) from None
