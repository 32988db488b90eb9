"""Keeps one remote party told of one changing value, at a pace that suits a large cluster."""

import asyncio
import logging
import random
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from attrs import field, frozen

from fpgaplugin.kube.retry import Backoff, RemoteError, retry
from fpgaplugin.tasks import Nudge

log = logging.getLogger(__name__)

T = TypeVar("T")

# For what changes with no nudge, such as whether the kubelet answers. Looking sends nothing.
_LOOK_INTERVAL = 5.0


class Errand(Protocol[T]):
    def view(self) -> T:
        """What the other party should know now."""

    async def tell(self, view: T) -> None:
        """Raises RemoteError, and is then called again with the view as it is by then."""


@frozen(kw_only=True)
class Pace:
    """In seconds. The waits are stretched by up to half, at random, to spread the nodes out."""

    #: From a change to its delivery. Changes in that time are merged.
    settle: float
    #: Deliveries come no closer than this on average, once ``burst`` have been made in a rush.
    spacing: float
    burst: int = 10
    #: How often to deliver though nothing has changed, if at all.
    repeat: float | None = None
    backoff: Backoff = field(factory=Backoff)


def _now() -> float:
    return asyncio.get_running_loop().time()


def _jittered(seconds: float) -> float:
    return seconds * random.uniform(1, 1.5)


class Courier(Generic[T]):
    def __init__(
        self, what: str, errand: Errand[T], pace: Pace, attempted: Callable[[bool], None]
    ) -> None:
        """``attempted`` hears whether each attempt succeeded."""
        self._what, self._errand, self._pace, self._attempted = what, errand, pace, attempted
        #: Call it when the view may have changed.
        self.nudge = Nudge()

    async def run(self) -> None:
        pace = self._pace
        # When the deliveries so far would be over, had each been given its full spacing.
        paid_until = _now()
        while True:
            owed = paid_until - _now() - (pace.burst - 1) * pace.spacing
            await asyncio.sleep(max(owed, 0) + _jittered(pace.settle))
            told = await retry(self._what, self._attempt, backoff=pace.backoff)
            paid_until = max(paid_until, _now()) + pace.spacing
            await self._until_due(told)

    async def _attempt(self) -> T:
        try:
            view = self._errand.view()
            await self._errand.tell(view)
        except Exception as error:
            self._attempted(False)
            if isinstance(error, RemoteError):
                raise
            # Publishing is no core task: not even an answer that trips it up may stop serving.
            log.debug("%s failed", self._what, exc_info=True)
            raise RemoteError(f"unexpected {error!r}") from error
        self._attempted(True)
        return view

    async def _until_due(self, told: T) -> None:
        due = _now() + _jittered(self._pace.repeat or float("inf"))
        while self._errand.view() == told and (left := due - _now()) > 0:
            await self.nudge.wait(min(left, _LOOK_INTERVAL))
