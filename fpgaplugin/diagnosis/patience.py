"""Waiting a while for a read that may never return."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from fpgaplugin.cache.readers import Read
from fpgaplugin.tasks import call_from_thread

T = TypeVar("T")

#: As long as a scan gives a card.
PATIENCE = 2.0


async def patiently(work: Callable[[], T], seconds: float = PATIENCE) -> T | None:
    """Return None if it takes too long. Unlike asyncio's own, the thread holds up no exit."""
    loop, done, read = asyncio.get_running_loop(), asyncio.Event(), Read(work)

    def run() -> None:
        read.run()
        call_from_thread(loop, done.set)

    threading.Thread(target=run, name="sysfs reader", daemon=True).start()
    try:
        async with asyncio.timeout(seconds):
            await done.wait()
    except TimeoutError:
        return None
    if read.error:
        raise read.error
    return read.result
