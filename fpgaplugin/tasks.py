"""Small asyncio building blocks that the cache and the front ends share."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Latest(Generic[T]):
    """A value that tasks follow. A slow follower skips to the newest, so nothing queues."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._changed = asyncio.Event()

    @property
    def value(self) -> T:
        return self._value

    def set(self, value: T) -> None:
        self._value = value
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def follow(self) -> AsyncIterator[T]:
        """Yield the value now, and again after each change."""
        while True:
            changed = self._changed
            yield self._value
            await changed.wait()


class Nudge:
    """Wakes one task. Nudges that arrive while it is busy merge into one."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def __call__(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> None:
        """Return at the next nudge, or after ``timeout`` seconds."""
        loop = asyncio.get_running_loop()
        timer = None if timeout is None else loop.call_later(timeout, self._event.set)
        try:
            await self._event.wait()
        finally:
            if timer:
                timer.cancel()
        self._event.clear()


class Background:
    """The tasks of a :func:`background` block."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._tasks: set[asyncio.Task[object]] = set()

    def start(self, name: str, work: Coroutine[Any, Any, object]) -> None:
        task = self._group.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()


@asynccontextmanager
async def background() -> AsyncIterator[Background]:
    """Run tasks for as long as the block lasts. One that fails ends the block with its error."""
    failure: BaseException | None = None
    try:
        async with asyncio.TaskGroup() as group:
            tasks = Background(group)
            yield tasks
            tasks.cancel()
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        failure = errors.exceptions[0]
    # Unwrapped, so that a plain `except` around the block sees what the block raised.
    if failure is not None:
        raise failure


async def all_of(works: Iterable[Awaitable[T]]) -> list[T]:
    """Run them side by side. A failure is raised only once the others have finished too."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


def on_a_thread(work: Callable[[], T]) -> Future[T]:
    """For work that may never return. Unlike an executor's, its thread holds up no exit."""
    outcome = Future[T]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="blocking call", daemon=True).start()
    return outcome


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(on_a_thread(work))


def call_from_thread(loop: asyncio.AbstractEventLoop, callback: Any, *args: object) -> None:
    """Like ``call_soon_threadsafe``, for a thread that may outlive the loop."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)
