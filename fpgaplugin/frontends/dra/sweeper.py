"""Brings the records back in line when the kubelet has forgotten a claim, or we have."""

import asyncio
import logging
from collections import Counter

from fpgaplugin.boot import this_boot
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.kube.api import ApiError
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.hearing import Hearing
from fpgaplugin.state.records import StateError

log = logging.getLogger(__name__)

_INTERVAL = 60.0


class Sweeper:
    """A force-deleted pod loses its claim at once and runs on for its grace period. So a record
    from this boot goes only when two sweeps in a row have found its claim gone, and the kubelet,
    if there is one to ask, has answered without it. Its lease then ends by the usual rules."""

    def __init__(self, preparer: Preparer, hearing: Hearing) -> None:
        self._preparer, self._hearing = preparer, hearing
        self._suspects: set[str] = set()

    async def run(self) -> None:
        while True:
            await self.sweep()
            await asyncio.sleep(_INTERVAL)

    async def sweep(self) -> None:
        answer = (await self._hearing.ask()).answer
        if answer is None and self._hearing.guarding:
            self._suspects = set()
            return
        in_use = {name.claim for name in (answer.holders if answer else ()) if name.is_claimed}
        claims = [*self._preparer.claims]
        names = Counter(map(str, claims))
        # The kubelet gives no UIDs, so its word cannot settle which of two namesakes is in use.
        vouched = {name for name in in_use if names[name] == 1}
        gone = {
            claim.uid
            for claim in claims
            if str(claim) not in vouched and await self._preparer.stands(claim) is False
        }
        rebooted = {claim.uid for claim in claims if claim.boot != this_boot()}
        for uid in gone & (self._suspects | rebooted):
            try:
                await self._preparer.unprepare(uid)
            except StateError as error:
                log.error("cannot clean up after a claim that has gone: %s", error)
        self._suspects = gone
        for label in sorted(in_use - names.keys()):
            namespace, _, name = label.partition("/")
            try:
                await self._preparer.recover(namespace, name)
            except (AllocationError, ApiError, StateError) as error:
                log.error("cannot recover the claim %s: %s", label, error)
