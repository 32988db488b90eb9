"""Keeps the node's pool of ResourceSlices equal to the devices on offer.

The scheduler uses a pool only when it has all slices of the highest generation. So a change writes
every slice under a new generation, and whatever a crash or a deletion leaves is either whole or
not used.
"""

import hashlib
import logging
import random
from collections.abc import Awaitable
from http import HTTPStatus

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import NODE, ApiClient, ApiError, Kind, Object
from fpgaplugin.kube.retry import Backoff, retry
from fpgaplugin.tasks import Nudge

log = logging.getLogger(__name__)

SLICE = Kind("ResourceSlice", "resourceslices", namespaced=False, group="resource.k8s.io")
DEVICES_PER_SLICE = 128
_NAME_LIMIT = 253
# A kubelet deletes its node's slices as it starts, which may be just after it has registered us.
# So they are checked often from then on, and ever less so.
_FIRST_CHECK, _LAST_CHECK = 0.5, 30.0
_BACKOFF = Backoff(first=0.25, longest=30.0)


def slice_name(node: str, index: int) -> str:
    """Fixed, so that a create which is tried again cannot leave two slices."""
    ending = f"-{CLAIMED}-{index}"
    if len(node + ending) > _NAME_LIMIT:
        node = node[:200].rstrip(".-") + "-" + hashlib.sha256(node.encode()).hexdigest()[:16]
    return node + ending


def pool(node: str, devices: list[Object], generation: int) -> dict[str, Object]:
    """The spec of each slice, by its name."""
    starts = range(0, len(devices), DEVICES_PER_SLICE)
    return {
        slice_name(node, index): {
            "driver": CLAIMED,
            "nodeName": node,
            "pool": {"name": node, "generation": generation, "resourceSliceCount": len(starts)},
            "devices": devices[start : start + DEVICES_PER_SLICE],
        }
        for index, start in enumerate(starts)
    }


class Slices:
    """They stay when we stop, so that an upgrade does not empty the node."""

    def __init__(self, api: ApiClient, node: str, counters: Counters) -> None:
        self._api = api
        self._node = node
        self._counters = counters
        self._wanted: list[Object] = []
        self._on_server: list[Object] | None = None
        self._generation = 0
        self._interval = _FIRST_CHECK
        self._wake = Nudge()
        #: Whether they have been right at least once. A later outage is not this pod's fault.
        self.published = False
        counters.slices_current.set_function(lambda: self._on_server == self._wanted)

    def offer(self, devices: list[Object]) -> None:
        if devices != self._wanted:
            self._wanted = devices
            self._wake()

    def check(self) -> None:
        self._interval = _FIRST_CHECK
        self._wake()

    async def run(self) -> None:
        while True:
            await retry("publishing ResourceSlices", self._publish, backoff=_BACKOFF)
            pause = self._interval * random.uniform(0.8, 1.0)
            self._interval = min(self._interval * 2, _LAST_CHECK)
            # A node with no devices has nothing to lose, and leaves the API server alone.
            await self._wake.wait(pause if self._wanted else None)

    async def _publish(self) -> None:
        try:
            ours = {"spec.nodeName": self._node, "spec.driver": CLAIMED}
            listed, devices = await self._api.list(SLICE, fields=ours), self._wanted
            with reading(SLICE):
                found = {each["metadata"]["name"]: each for each in listed}
                specs = {name: each["spec"] for name, each in found.items()}
                newest = max((s["pool"].get("generation", 0) for s in specs.values()), default=0)
                self._generation = max(self._generation, newest)
            if specs != pool(self._node, devices, newest):
                self._on_server = None
                self._generation += 1
                await self._replace(found, pool(self._node, devices, self._generation))
                log.info("published %d devices, as generation %d", len(devices), self._generation)
        except ApiError:
            self._on_server = None
            raise
        self._on_server, self.published = devices, True

    async def _replace(self, found: dict[str, Object], specs: dict[str, Object]) -> None:
        for name, spec in specs.items():
            if name in found:
                await self._count(self._api.update(SLICE, found[name] | {"spec": spec}))
            else:
                metadata = {"name": name, "ownerReferences": [await self._owner()]}
                await self._count(self._api.create(SLICE, {"metadata": metadata, "spec": spec}))
        for name in found.keys() - specs.keys():
            await self._count(self._delete(name))

    async def _owner(self) -> Object:
        """Read each time, since a node that joins again has a new UID."""
        found = await self._api.get(NODE, self._node)
        with reading(NODE):
            uid = found["metadata"]["uid"]
        node = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid}
        return node | {"controller": True}

    async def _delete(self, name: str) -> None:
        try:
            await self._api.delete(SLICE, name)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def _count(self, write: Awaitable[object]) -> None:
        try:
            await write
        except ApiError:
            self._counters.slice_writes.labels("failure").inc()
            raise
        self._counters.slice_writes.labels("success").inc()
