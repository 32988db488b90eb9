"""Two processes must never both keep a state folder."""

import asyncio
from contextlib import suppress

import pytest

from fpgaplugin.state import lock
from fpgaplugin.state.lock import LockLost, keeping


async def test_a_standby_lets_its_rival_leave_a_folder_that_was_replaced(root, monkeypatch):
    monkeypatch.setattr(lock, "_VERIFY_INTERVAL", 0.5)
    folder, events = root / "state", []
    kept, standing_by = asyncio.Event(), asyncio.Event()

    async def rival():
        with suppress(LockLost):
            async with keeping(folder, waiting=pytest.fail):
                kept.set()
                await asyncio.Event().wait()
        events.append("rival left")

    async def standby():
        await kept.wait()
        async with keeping(folder, waiting=standing_by.set):
            events.append("standby serves")
            await tasks[0]

    tasks = [asyncio.create_task(each()) for each in (rival, standby)]
    await standing_by.wait()
    folder.rename(root / "old")
    __, pending = await asyncio.wait(tasks, timeout=10)
    for task in pending:  # the rival was the first to find the new folder, and keeps it
        task.cancel()
    assert events in (["rival left", "standby serves"], [])
