"""Asks the kubelet about holders as often as that is worth doing. Its API has no watch."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from attrs import evolve

from fpgaplugin.node.evidence import Testimony, Witness
from fpgaplugin.node.lease import Lease, Scheduler, Wait
from fpgaplugin.node.leases import Leases
from fpgaplugin.tasks import Latest, Nudge, background

_TIMEOUT = 10.0
#: Before registering. After this the devices are offered, but Unhealthy until the answer comes.
_PATIENCE = 1.0
# A burst of changes or grants costs the kubelet one question.
_MINIMUM_INTERVAL = 0.1
_SETTLING_INTERVAL = 0.15
_AWAITED_INTERVAL = 0.4
_SILENT_INTERVAL = 1.0
_HELD_INTERVAL = 5.0
# With nothing held there is little to learn, since a new lease begins with a grant of ours.
_IDLE_INTERVAL = 60.0
# A pod that is replaced by one of the same name does not change the list of pods.
_PROMPT_INTERVAL = 10.0


def _is_settling(lease: Lease) -> bool:
    unconfirmed = not (lease.holders or lease.waiting or lease.prepared)
    return lease.scheduler is Scheduler.KUBELET and (unconfirmed or lease.waiting is Wait.SETTLING)


class Hearing:
    """``heard`` takes each testimony in. ``awaited`` is whether a device is waiting on a lease."""

    def __init__(
        self,
        witness: Witness | None,
        leases: Leases,
        *,
        heard: Callable[[Testimony], None],
        awaited: Callable[[], bool],
    ) -> None:
        self.witness = witness
        self._leases, self._heard, self._awaited = leases, heard, awaited
        self._wake = Nudge()
        self._catching_up = asyncio.Lock()
        self._caught_up_at = self._prompted_at = 0.0
        self._prompted_for: object = None
        self._ever_answered = False
        #: Without the API no pod could ever be seen to end, so no pod's lease is kept.
        self.guarding = False
        self.latest: Latest[Testimony | None] = Latest(None)
        #: Set whenever the kubelet should be made to write its checkpoint again.
        self.prompts = Latest(None)

    @property
    def answering(self) -> bool | None:
        """None before the first question, and if there is nobody to ask."""
        said = self.latest.value
        return None if said is None else said.answer is not None

    @property
    def problem(self) -> str | None:
        """Why holders are not known at the moment."""
        if self.witness is None:
            return "pod-resources-socket is off"
        return self.latest.value.problem if self.latest.value else "it has yet to answer"

    @property
    def in_doubt(self) -> bool:
        """Whether there is a kubelet that has never said what it has handed out."""
        return bool(not self._ever_answered and self.witness and self.witness.is_present)

    def soon(self) -> None:
        self._wake()

    def freshen(self) -> None:
        """Somebody is looking, so ask soon if the last answer is old."""
        said = self.latest.value
        if said and time.monotonic() > said.asked_at + _HELD_INTERVAL:
            self._wake()

    async def ask(self, timeout: float = _TIMEOUT) -> Testimony:
        """Ask now, and take the answer in."""
        said = await self._ask(timeout)
        if any(map(_is_settling, self._ours())):
            self._wake()
        return said

    async def hear_out(self, timeout: float = _TIMEOUT) -> Testimony:
        """Ask, and go on asking for the moment that it takes a lease to be confirmed or to end."""
        said, deadline = await self.ask(timeout), time.monotonic() + 3
        while said.answer and any(map(_is_settling, self._ours())) and time.monotonic() < deadline:
            await asyncio.sleep(_SETTLING_INTERVAL)
            said = await self.ask(timeout)
        return said

    async def catch_up(self) -> None:
        """Call this before registering: a kubelet that was down may know of other holders."""
        called_at = time.monotonic()
        async with self._catching_up:  # every resource calls at once, and one question serves all
            if self.witness and not self.answering and self._caught_up_at < called_at:
                await self.ask(_PATIENCE)
                self._caught_up_at = time.monotonic()
                self._wake()  # to ask again with more patience, or at the pace that the answer sets

    async def until_tried(self) -> None:
        """Return once the kubelet has answered, or has had the whole of its time to."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT):
                async for _ in self.latest.follow():
                    if not self.in_doubt:
                        return

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self.witness is None:
            yield
            return
        # Stored leases show that the API was in use, so a missing socket is a kubelet that is down.
        stored = any(lease.scheduler is Scheduler.KUBELET for lease in self._leases)
        self.guarding = self.witness.is_present or (stored and self.witness.is_expected)
        try:
            async with background() as tasks:
                tasks.start("pod-resources", self._keep_asking())
                yield
        finally:
            await self.witness.close()

    async def _keep_asking(self) -> None:
        while True:
            await self._wake.wait(self._interval())
            await asyncio.sleep(_MINIMUM_INTERVAL)
            await self._ask(_TIMEOUT)

    async def _ask(self, timeout: float) -> Testimony:
        if self.witness is None:
            return Testimony(asked_at=time.monotonic(), problem=self.problem)
        said = await self.witness.hear(timeout)
        self._ever_answered |= said.answer is not None
        self.guarding |= said.answer is not None or self.witness.is_present
        pods = {pod for lease in self._leases for pod in lease.pods}
        pods.update(each.pod for each in (said.checkpoint.allocations if said.checkpoint else ()))
        said = evolve(said, running=self.witness.running(pods) if pods else None)
        if self.latest.value is None or said.asked_at >= self.latest.value.asked_at:
            self.latest.set(said)
        self._heard(said)
        self._prompt(said)
        return said

    def _ours(self) -> Iterable[Lease]:
        return (lease for lease in self._leases if lease.ports or lease.damaged)

    def _interval(self) -> float:
        if not self.guarding:
            return _HELD_INTERVAL  # looking for a socket that is not there costs next to nothing
        if not self.answering:
            return _SILENT_INTERVAL
        if any(map(_is_settling, self._ours())):
            return _SETTLING_INTERVAL
        if self._awaited():
            return _AWAITED_INTERVAL
        return _HELD_INTERVAL if any(self._ours()) else _IDLE_INTERVAL

    def _prompt(self, said: Testimony) -> None:
        """Have the checkpoint written again if it has a pod that may just have ended."""
        if said.answer is None or said.checkpoint is None:
            return
        unnamed = {each.name for each in said.checkpoint.allocations} - said.answer.holders.keys()
        occasion = said.answer.kubelet, said.answer.pods, unnamed
        overdue = time.monotonic() > self._prompted_at + _PROMPT_INTERVAL and self._awaited()
        if unnamed and (occasion != self._prompted_for or overdue):
            self._prompted_for, self._prompted_at = occasion, time.monotonic()
            self.prompts.set(None)
