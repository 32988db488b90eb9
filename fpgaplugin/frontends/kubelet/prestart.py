"""PreStartContainer: the container starts on the function that it asked for, or not at all.

The call names devices and no pod, and the kubelet repeats it after any failure. So nothing is kept
from one call to the next, and whatever is in doubt is an error.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from attrs import evolve, frozen
from prometheus_client import CollectorRegistry

from fpgaplugin.bitstreams import ProgrammingError
from fpgaplugin.bitstreams.formats import as_key
from fpgaplugin.cache import Card, Device, Port
from fpgaplugin.frontends.kubelet.prestart_pod import Pod, Wish
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import POD, TIMEOUT, ApiClient, ApiError, Object
from fpgaplugin.metrics.counters import outcomes
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.lease import Holder, Lease, Name
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import all_of
from fpgaplugin.text import parse_id, printable, quoted

#: Just short of the kubelet's 30 s, at which all that it would say is that time ran out.
DEADLINE = 28.0
# For a pod that can start unread.
_BRIEFLY = 2.0


#: The containers that have each device.
Answer = Mapping[Name, frozenset[Holder]]


@frozen
class _Granted:
    name: Name
    lease: Lease
    #: What the lease gives a container now, which after a rescan can have another ID.
    device: Device


class PreStart:
    def __init__(self, node: NodeService, api: ApiClient, registry: CollectorRegistry) -> None:
        assert node.programmer
        self._node, self._api, self._programmer = node, api, node.programmer
        self._config, self._cache = node.config, node.cache
        self._outcomes = outcomes(
            "fpgaplugin_prestarts", "PreStartContainer calls from the kubelet.", registry
        )

    async def __call__(self, resource: str, ids: Sequence[str]) -> None:
        result = "failure"
        try:
            async with asyncio.timeout(DEADLINE):
                await self._prepare(resource, ids)
            result = "success"
        except TimeoutError:
            raise AllocationError(
                f"{', '.join(ids)} is not ready after {DEADLINE:g} s; a programming that has begun "
                "carries on, and the kubelet will try again"
            ) from None
        except ProgrammingError as error:
            raise AllocationError(printable(f"cannot prepare {', '.join(ids)}: {error}")) from None
        finally:
            self._outcomes.labels(result).inc()

    async def _prepare(self, resource: str, ids: Sequence[str]) -> None:
        inventory, offered = self._cache.snapshot.inventory, self._offered(resource)
        # Cards that are handed out whole, such as Alveos, are programmed by their workloads.
        whole = {id_ for id_, device in offered.items() if inventory[device.card].whole}
        ids = [id_ for id_ in ids if id_ not in whole]
        if not ids or (whole and whole == offered.keys()):
            return
        optional = self._resource_says_all(resource, ids)
        try:
            answer = await self._ask_kubelet()
            holder = _holding_pod(answer, resource, ids)
            body = await self._read_pod(holder, _BRIEFLY if optional else TIMEOUT)
        except ProgrammingError:
            if not optional:
                raise
            for id_ in ids:
                await self._check_function(self._resolve(resource, id_).device, None, namespace="")
            return

        pod, grants = Pod(body), [self._resolve(resource, id_) for id_ in ids]
        functions = [await self._function_for(grant, pod, answer) for grant in grants]
        await all_of(
            self._check_function(grant.device, function, holder.namespace)
            if grant.device.function_id
            else self._node.prepare(
                grant.lease.ports,
                function,
                namespace=holder.namespace,
                is_own=partial(_is_with, answer[grant.name]),
                confirm=partial(self._confirm, grant, answer),
            )
            for grant, function in zip(grants, functions, strict=True)
        )

    def _resource_says_all(self, resource: str, ids: Sequence[str]) -> bool:
        """In af mode its name asks for a function, unless it is an alias for just any."""
        config, offered = self._config.value, self._offered(resource)
        vague = any(a.name == resource and a.function is None for a in config.policy.aliases)
        fixed = all(id_ in offered and offered[id_].function_id for id_ in ids)
        return fixed and not vague and not config.functions

    def _offered(self, resource: str) -> dict[str, Device]:
        found = self._cache.snapshot.offer.resources.get(resource)
        return dict(found.devices) if found else {}

    async def _ask_kubelet(self) -> Answer:
        said = await self._node.tenancy.hearing.ask(timeout=5)
        if said.answer is None:
            raise ProgrammingError(f"cannot tell which pod has it: {said.problem}")
        return said.answer.holders

    def _resolve(self, resource: str, device_id: str) -> _Granted:
        """Find what the container will really get: the kubelet replays the grant that we made."""
        name, offered = Name(resource, device_id), self._offered(resource)
        lease = self._node.tenancy.leases.named(name)
        if lease is None and device_id in offered:  # there is no pod-resources API to keep it
            lease = Lease(name=name, ports=frozenset(offered[device_id].ports))
        if lease and lease.ports:
            for device in offered.values():
                card, ports = self._cache.snapshot.inventory[device.card], frozenset(device.ports)
                # A lease with kin has the ports of them all, and only the ID tells which is which.
                is_it = device.id == device_id and ports <= lease.ports
                if (is_it if lease.kin else lease.ports <= ports) and _leads_to(lease, card):
                    return _Granted(name, evolve(lease, ports=lease.ports & ports), device)
        raise ProgrammingError(
            f"{device_id} is no longer the device of {resource} that the pod was given, because "
            "its card was removed, renumbered or reprogrammed; recreate the pod"
        )

    async def _check_function(self, device: Device, asked: str | None, namespace: str) -> None:
        """A port of af mode must have its resource's function, and any that the pod names."""

        async def never(reason: str, card: Card, ports: Sequence[Port]) -> None:
            raise ProgrammingError(reason)

        ensure = partial(self._programmer.ensure, ports=device.ports, namespace=namespace)
        reason = f"{device.id} has just been reprogrammed; recreate the pod"
        await ensure(device.function_id, confirm=partial(never, reason))
        if asked is not None:
            reason = f"the pod asks for {quoted(asked)}, which af mode does not load; use a region"
            await ensure(asked, confirm=partial(never, reason))

    async def _read_pod(self, holder: Holder, timeout: float) -> Object:
        name = f"{holder.namespace}/{holder.pod}"
        try:
            body = await self._api.get(POD, holder.pod, holder.namespace, timeout=timeout)
            with reading(POD):
                placed, phase = body["spec"].get("nodeName"), body.get("status", {}).get("phase")
                ending = phase in ("Succeeded", "Failed") or body["metadata"].get(
                    "deletionTimestamp"
                )
        except ApiError as error:
            raise ProgrammingError(f"cannot read what pod {name} asks for: {error}") from None
        # Any of these means that the call is for some other pod than the one we have read.
        if (node := self._config.value.node_name) and placed != node:
            raise ProgrammingError(f"pod {name} is not on node {node}, so it was replaced")
        if ending:
            raise ProgrammingError(f"the kubelet says that pod {name} has it, which is ending")
        return body

    async def _function_for(self, grant: _Granted, pod: Pod, answer: Answer) -> str | None:
        """The one function on which every container that may be starting agrees."""
        resource, device = grant.name.resource, grant.device
        holders = sorted(answer[grant.name])
        wishes: list[Wish] = []
        for holder in holders:
            regions = self._regions_of(holder, answer)
            wishes += pod.wishes(holder.container, grant.name.device_id, regions)
        # An init container passes its devices on, and the kubelet does not say which they were.
        # A sidecar keeps its own, and is listed with them.
        listed = {
            other.container
            for name, others in answer.items()
            for other in others
            if (name.resource, other.namespace, other.pod)
            == (resource, holders[0].namespace, holders[0].pod)
        }
        for container in pod.init_containers_with(resource):
            if container not in listed:
                wishes += pod.blind_wishes(container, device.interface_id)

        functions = {as_key(wish.function) for wish in wishes}
        card = self._cache.snapshot.inventory.get(device.card)
        if len(functions) > 1 and not (card and await self._programmer.are_one(functions, card)):
            raise ProgrammingError(
                "containers that share a device must ask for one function, but "
                f"{', and '.join(map(str, dict.fromkeys(wishes)))}"
            )
        # A name or a hash if there is one, since images can share a function ID.
        return min(functions, key=lambda f: (bool(parse_id(f)), f), default=None)

    def _regions_of(self, holder: Holder, answer: Answer) -> dict[str, str | None]:
        """The interface ID of each of our devices that a container has, by device ID."""
        return {
            name.device_id: self._resolve(name.resource, name.device_id).device.interface_id
            for name, holders in answer.items()
            if holder in holders
            and any(device.interface_id for device in self._offered(name.resource).values())
        }

    async def _confirm(self, grant: _Granted, before: Answer) -> None:
        """A call can wait long enough for its pod to be deleted, and the next one to start."""
        answer = await self._ask_kubelet()
        # Each Allocate makes a new lease, which gives away a successor with the same name.
        lease = self._node.tenancy.leases.named(grant.name)
        is_the_same = lease is not None and lease.number == grant.lease.number
        if answer.get(grant.name) != before[grant.name] or not is_the_same:
            raise ProgrammingError("it has changed hands meanwhile")


def _is_with(holders: frozenset[Holder], lease: Lease) -> bool:
    return lease.holders == holders and lease.waiting is None


def _leads_to(lease: Lease, card: Card) -> bool:
    """Without CDI a container gets its nodes by name, whichever card has those names by now."""
    ports = (port for port in card.ports if port.key in lease.ports)
    needed = {node.name for port in ports for node in port.nodes if not node.shared}
    present = {node.name for part in card.parts for node in part.nodes}
    return not lease.nodes or (
        needed <= lease.nodes and (bool(lease.kin) or lease.nodes <= present)
    )


def _holding_pod(answer: Answer, resource: str, ids: Sequence[str]) -> Holder:
    """Any one of the containers, all of one pod, that have these devices."""
    for device_id in ids:
        if not answer.get(Name(resource, device_id)):
            raise ProgrammingError(
                f"the kubelet names no pod that has {device_id}, so what it asks for is not known; "
                "a device of an init container must also go to one of the pod's other containers"
            )
    holders = [holder for device_id in ids for holder in answer[Name(resource, device_id)]]
    if len({(holder.namespace, holder.pod) for holder in holders}) > 1:
        raise ProgrammingError("the kubelet names more than one pod that has it")
    return holders[0]
