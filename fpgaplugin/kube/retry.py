"""Trying again, at a pace that thousands of nodes can share one server at."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from attrs import frozen

log = logging.getLogger(__name__)

T = TypeVar("T")

# A mistaken Retry-After must not silence a node for days.
_LONGEST_RETRY_AFTER = 3600.0
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


class RemoteError(Exception):
    """A request that failed. The message is fit for users."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        #: The HTTP status, or None if no answer came.
        self.status = status
        #: The seconds that the server asked to be left alone for.
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether it may pass without anybody's help."""
        return self.status is None or self.status >= 500 or self.status in _TRANSIENT


@frozen
class Backoff:
    first: float = 1.0
    longest: float = 300.0

    def delay(self, failures: int, retry_after: float | None = None) -> float:
        """How long to wait after this many failures in a row.

        It is random, so that nodes which failed together do not come back together.
        """
        ceiling = min(self.first * 2.0 ** min(failures - 1, 32), self.longest)
        return min(retry_after or 0, _LONGEST_RETRY_AFTER) + random.uniform(ceiling / 2, ceiling)


async def retry(
    what: str,
    attempt: Callable[[], Awaitable[T]],
    *,
    backoff: Backoff = Backoff(),
    when: Callable[[RemoteError], bool] = lambda _: True,
) -> T:
    """Call ``attempt`` until it succeeds, or fails with an error that ``when`` does not accept.

    A failure is logged when it differs from the last. ``what`` is a noun: "publishing labels".
    """
    failures, said = 0, None
    while True:
        try:
            result = await attempt()
        except RemoteError as error:
            if not when(error):
                raise
            failures += 1
            if str(error) != said:
                log.warning("%s failed, and will be tried again: %s", what, error)
                said = str(error)
            await asyncio.sleep(backoff.delay(failures, error.retry_after))
        else:
            if failures:
                log.info("%s works again", what)
            return result
