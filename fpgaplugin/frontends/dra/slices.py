"""Keeps the node's pool of ResourceSlices equal to the devices on offer.

The scheduler uses a pool only when it has all slices of the highest generation. So a change writes
every slice under a new generation, and whatever a crash or a deletion leaves is either whole or
not used.
"""

import hashlib
import logging
import random
from collections.abc import Awaitable, Iterable
from copy import deepcopy
from typing import TypeVar

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.taints import TaintTrial
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import ApiClient, ApiError, Kind, Object
from fpgaplugin.kube.retry import Backoff, retry
from fpgaplugin.tasks import Nudge

log = logging.getLogger(__name__)

T = TypeVar("T")

SLICE = Kind("ResourceSlice", "resourceslices", namespaced=False, group="resource.k8s.io")
DEVICES_PER_SLICE, DEVICES_PER_TAINTED_SLICE = 128, 64
_NAME_LIMIT = 253
_TAINT_FIELDS = ("key", "value", "effect")
# A kubelet deletes its node's slices as it starts, which may be just after it has registered us.
# So they are checked often from then on, and ever less so.
_FIRST_CHECK, _LAST_CHECK = 0.5, 30.0
_BACKOFF = Backoff(first=0.25, longest=30.0)


def slice_name(node: str, index: int | str) -> str:
    """Fixed, so that a create which is tried again cannot leave two slices."""
    ending = f"-{CLAIMED}-{index}"
    if len(node + ending) > _NAME_LIMIT:
        node = node[:200].rstrip(".-") + "-" + hashlib.sha256(node.encode()).hexdigest()[:16]
    return node + ending


def pool(node: str, devices: list[Object], generation: int) -> dict[str, Object]:
    """The spec of each slice, by its name."""
    size = DEVICES_PER_TAINTED_SLICE if _taints(devices) else DEVICES_PER_SLICE
    starts = range(0, len(devices), size)
    return {
        slice_name(node, index): {
            "driver": CLAIMED,
            "nodeName": node,
            "pool": {"name": node, "generation": generation, "resourceSliceCount": len(starts)},
            "devices": devices[start : start + size],
        }
        for index, start in enumerate(starts)
    }


def _taints(devices: Iterable[Object]) -> dict[tuple[str, ...], Object]:
    """Each as it is given, by all that tells it from another."""
    return {
        (device["name"], *(taint.get(field) for field in _TAINT_FIELDS)): taint
        for device in devices
        for taint in device.get("taints", ())
    }


def _as_written(spec: Object) -> Object:
    """Without what the API server fills in, which would look like a change at every check."""
    devices = []
    for device in spec.get("devices", ()):
        devices.append({"name": device["name"], "attributes": device.get("attributes", {})})
        if taints := device.get("taints"):
            devices[-1]["taints"] = [{f: taint.get(f) for f in _TAINT_FIELDS} for taint in taints]
    return {field: spec.get(field) for field in ("driver", "nodeName", "pool")} | {
        "devices": devices
    }


def _dated(devices: list[Object], published: Iterable[Object]) -> list[Object]:
    """A toleration's seconds count from when its taint was added, so a rewrite must keep that."""
    devices, before = deepcopy(devices), _taints(published)
    for identity, taint in _taints(devices).items():
        taint |= before.get(identity, {})
    return devices


def _lost_taints(sent: Object, stored: Object) -> bool:
    with reading(SLICE):
        return not _taints(sent["devices"]).keys() <= _taints(stored["spec"]["devices"]).keys()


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
        self._trial = TaintTrial(self._keeps_taints)
        #: Whether they have been right at least once. A later outage is not this pod's fault.
        self.published = False
        counters.slices_current.set_function(lambda: self._on_server == self._wanted)

    def offer(self, devices: list[Object]) -> None:
        if devices != self._wanted:
            self._wanted = devices
            self._wake()

    def check(self) -> None:
        self._interval = _FIRST_CHECK
        self._trial.reopen()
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
            listed, wanted = await self._api.list(SLICE, fields=ours), self._wanted
            devices = await self._trial.passing(wanted)
            with reading(SLICE):
                found = {each["metadata"]["name"]: each for each in listed}
                specs = {name: _as_written(each["spec"]) for name, each in found.items()}
                newest = max((s["pool"].get("generation", 0) for s in specs.values()), default=0)
                self._generation = max(self._generation, newest)
                published = [d for each in listed for d in each["spec"].get("devices", ())]
            if specs != pool(self._node, devices, newest):
                self._on_server = None
                self._generation += 1
                await self._replace(
                    found, pool(self._node, _dated(devices, published), self._generation)
                )
                log.info("published %d devices, as generation %d", len(devices), self._generation)
        except ApiError:
            self._on_server = None
            raise
        self._on_server, self.published = wanted, True

    async def _keeps_taints(self, device: Object) -> bool:
        (spec,) = pool(self._node, [device], self._generation).values()
        trial = {"metadata": {"name": slice_name(self._node, "trial")}, "spec": spec}
        return not _lost_taints(spec, await self._api.create(SLICE, trial, dry_run=True))

    async def _replace(self, found: dict[str, Object], specs: dict[str, Object]) -> None:
        for name, spec in specs.items():
            if name in found:
                write = self._api.update(SLICE, found[name] | {"spec": spec})
            else:
                owner = await self._api.node_as_owner(self._node) | {"controller": True}
                metadata = {"name": name, "ownerReferences": [owner]}
                write = self._api.create(SLICE, {"metadata": metadata, "spec": spec})
            # This may go to another server than the trial did, with other gates.
            try:
                stored = await self._count(write)
            except ApiError as error:
                if _taints(spec["devices"]):
                    self._trial.learn_from(error)
                raise
            if _lost_taints(spec, stored):
                self._trial.fail()
                self._wake()
        for name in found.keys() - specs.keys():
            await self._count(self._api.delete(SLICE, name))

    async def _count(self, write: Awaitable[T]) -> T:
        try:
            answer = await write
        except ApiError:
            self._counters.slice_writes.labels("failure").inc()
            raise
        self._counters.slice_writes.labels("success").inc()
        return answer
