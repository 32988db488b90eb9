import asyncio
import inspect
import time


async def eventually(condition, timeout=30):
    """Return the first true value of a plain or async function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        await asyncio.sleep(0.01)
