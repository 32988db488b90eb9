"""Running a command until it is told to stop."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

_STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


def exit_on_signals() -> None:
    """Covers the moments before there is an event loop."""
    for number in _STOP:
        signal.signal(number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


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
