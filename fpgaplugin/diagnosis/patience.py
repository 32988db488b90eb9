"""Waiting a while for a read that may never return."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from fpgaplugin.tasks import in_thread

T = TypeVar("T")

#: As long as a scan gives a card.
PATIENCE = 2.0


async def patiently(work: Callable[[], T], seconds: float = PATIENCE) -> T | None:
    """Return None if it takes too long."""
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return await in_thread(work)
    except TimeoutError:
        if not limit.expired():  # the read's own
            raise
    return None
