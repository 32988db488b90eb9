"""Brings the records back in line when the kubelet has forgotten a claim, or we have."""

import asyncio
import logging
from collections import Counter
from http import HTTPStatus
from pathlib import Path

from fpgaplugin.allocation.grant import AllocationError
from fpgaplugin.allocation.pod_resources import PodResources, PodResourcesError
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.claims import CLAIM, is_allocated
from fpgaplugin.frontends.dra.prepared import PreparedClaim, this_boot
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import ApiClient, ApiError
from fpgaplugin.state.records import StateError

log = logging.getLogger(__name__)

_INTERVAL = 60.0


class Sweeper:
    """A force-deleted pod loses its claim at once and runs on for its grace period. So a record
    from this boot goes only when two sweeps in a row have found its claim gone. An error frees
    nothing."""

    def __init__(self, preparer: Preparer, api: ApiClient, pod_resources: Path | None) -> None:
        self._preparer = preparer
        self._api = api
        self._kubelet = PodResources(pod_resources) if pod_resources else None
        self._suspects: set[str] = set()

    async def run(self) -> None:
        try:
            while True:
                await self.sweep()
                await asyncio.sleep(_INTERVAL)
        finally:
            if self._kubelet:
                await self._kubelet.close()

    async def sweep(self) -> None:
        in_use = await self._in_use()
        claims = [*self._preparer.claims]
        names = Counter((claim.namespace, claim.name) for claim in claims)
        # The kubelet gives no UIDs, so its word cannot settle which of two namesakes is in use.
        vouched = {name for name in in_use if names[name] == 1}
        gone = {
            claim.uid
            for claim in claims
            if (claim.namespace, claim.name) not in vouched and await self._is_gone(claim)
        }
        rebooted = {claim.uid for claim in claims if claim.boot != this_boot()}
        for uid in gone & (self._suspects | rebooted):
            try:
                await self._preparer.unprepare(uid)
            except StateError as error:
                log.error("cannot clean up after a claim that has gone: %s", error)
        self._suspects = gone
        for namespace, name in sorted(in_use - names.keys()):
            try:
                await self._preparer.recover(namespace, name)
            except (AllocationError, ApiError, StateError) as error:
                log.error("cannot recover the claim %s/%s: %s", namespace, name, error)

    async def _in_use(self) -> set[tuple[str, str]]:
        try:
            return await self._kubelet.claims(CLAIMED) if self._kubelet else set()
        except PodResourcesError:  # the holds report it
            return set()

    async def _is_gone(self, claim: PreparedClaim) -> bool:
        try:
            found = await self._api.get(CLAIM, claim.name, claim.namespace)
            with reading(CLAIM):
                return found["metadata"]["uid"] != claim.uid or not is_allocated(found)
        except ApiError as error:
            return error.status == HTTPStatus.NOT_FOUND
