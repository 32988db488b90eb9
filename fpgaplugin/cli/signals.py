"""Running a command until it is told to stop."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

_STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


def exit_on_signals(*, hangup: bool = False) -> None:
    """For as long as there is no event loop. SIGHUP is ignored, unless ``hangup`` is set."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (*_STOP, signal.SIGHUP) if hangup else _STOP:
        signal.signal(number, lambda *_: sys.exit(0))


def run_until_stopped(
    work: Callable[[], Coroutine[Any, Any, None]], on_hangup: Callable[[], None] | None = None
) -> None:
    """Cancel ``work`` on SIGTERM, SIGINT or SIGQUIT, and return once it has cleaned up."""

    async def supervise() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work(), name="main")

        def stop() -> None:
            if not task.cancelling():  # a second signal must not cut the clean-up short
                task.cancel()

        for number in _STOP:
            loop.add_signal_handler(number, stop)
        loop.add_signal_handler(signal.SIGHUP, on_hangup or stop)
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            for number in (*_STOP, signal.SIGHUP):
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)

    asyncio.run(supervise())
