"""PreStartContainer: a container starts on a clean card with the function it asked for, or not.

The call names devices and no pod, and the kubelet repeats it after any failure. So nothing is kept
from one call to the next, and whatever is in doubt is an error.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from attrs import evolve, frozen
from prometheus_client import CollectorRegistry

from fpgaplugin.bitstreams.errors import NoSuchBuild, Unknown
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.cache import Device
from fpgaplugin.cache.devices import once_offered_as
from fpgaplugin.drivers import why_unprogrammable
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.kubelet.prestart_cleaning import hand_over
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import POD, TIMEOUT, ApiClient, ApiError, Object
from fpgaplugin.kube.unheeded import ANNOTATION, ignored
from fpgaplugin.kube.wishes import Pod, Wish
from fpgaplugin.metrics.counters import outcomes
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.lease import Holder, Lease, Name
from fpgaplugin.node.reach import leads_to
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import all_of
from fpgaplugin.tenant import PodName, Tenant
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
    """``api`` is needed only for programming."""

    def __init__(
        self, node: NodeService, api: ApiClient | None, registry: CollectorRegistry
    ) -> None:
        self._node = node
        self._functions = _Functions(node, api) if api and node.programmer else None
        self._outcomes = outcomes(
            "fpgaplugin_prestarts", "PreStartContainer calls from the kubelet.", registry
        )

    async def __call__(self, resource: str, ids: Sequence[str]) -> None:
        result = "failure"
        try:
            async with asyncio.timeout(DEADLINE):
                if self._node.cleans:
                    await hand_over(self._node, resource, ids)
                if self._functions:
                    await self._functions.prepare(resource, ids)
            result = "success"
        except TimeoutError:
            raise AllocationError(
                f"{', '.join(ids)} is not ready after {DEADLINE:g} s; a cleaning or programming "
                "that has begun carries on, and the kubelet will try again"
            ) from None
        except OperationError as error:
            raise AllocationError(printable(f"cannot prepare {', '.join(ids)}: {error}")) from None
        finally:
            self._outcomes.labels(result).inc()


class _Functions:
    """Finds what each container asks for, and has it loaded."""

    def __init__(self, node: NodeService, api: ApiClient) -> None:
        assert node.programmer
        self._node, self._api, self._programmer = node, api, node.programmer
        self._config, self._cache = node.config, node.cache

    async def prepare(self, resource: str, ids: Sequence[str]) -> None:
        offered = self._offered(resource)
        # A card that goes whole, and that we cannot program, is its workload's to see to.
        left = {id_ for id_, device in offered.items() if self._is_left_alone(device)}
        ids = [id_ for id_ in ids if id_ not in left]
        if not ids or (left and left == offered.keys()):
            return
        optional = self._resource_says_all(resource, ids)
        try:
            answer = await self._ask_kubelet()
            holder = _holding_pod(answer, resource, ids)
            pod = Pod(await self._read_pod(holder, _BRIEFLY if optional else TIMEOUT))
        except OperationError:
            if optional:
                for id_ in ids:
                    await self._check_function(self._resolve(resource, id_), None, Tenant())
            elif not await self._nothing_could_be_asked(resource, ids):
                raise
            return

        grants = [self._resolve(resource, id_) for id_ in ids]
        functions = [await self._function_for(grant, pod, answer) for grant in grants]
        await all_of(
            self._provide(grant, function, _tenant_of(grant, pod, answer, len(grants)), answer)
            for grant, function in zip(grants, functions, strict=True)
        )

    async def _provide(
        self, grant: _Granted, function: str | None, tenant: Tenant, answer: Answer
    ) -> None:
        if grant.device.function_id:
            await self._check_function(grant, function, tenant)
            return
        prepare = partial(
            self._node.prepare,
            grant.lease.ports,
            tenant=tenant,
            is_own=partial(_is_with, answer[grant.name]),
            confirm=partial(self._confirm, grant, answer),
        )
        try:
            await prepare(function)
        except Unknown as error:
            # In a pod that has an Intel region too, the annotation may be meant for that alone.
            pod_name = tenant.namespace, tenant.name
            holders = [h for hs in answer.values() for h in hs if h.pod_name == pod_name]
            has_regions = any(self._regions_of(holder, answer) for holder in holders)
            if grant.device.interface_id or not has_regions:
                raise
            await prepare(None)
            why = f"{error}, so {grant.device.id} was left as it is"
            self._node.tell(ignored(tenant.pods[0], ANNOTATION, function or "", why))

    def _is_left_alone(self, device: Device) -> bool:
        card = self._cache.snapshot.inventory[device.card]
        return card.whole and why_unprogrammable(card) is not None

    async def _nothing_could_be_asked(self, resource: str, ids: Sequence[str]) -> bool:
        """So that a store of other cards' images never makes an Alveo's start depend on its pod."""
        for id_ in ids:
            card = self._cache.snapshot.inventory[self._resolve(resource, id_).device.card]
            if not card.whole or await self._programmer.has_builds_for(card):
                return False
        return True

    def _resource_says_all(self, resource: str, ids: Sequence[str]) -> bool:
        """In af mode its name asks for a function, unless it is an alias for just any."""
        config, offered = self._config.value, self._offered(resource)
        vague = any(a.name == resource and a.function is None for a in config.policy.aliases)
        fixed = all(id_ in offered and offered[id_].function_id for id_ in ids)
        return fixed and not vague and not config.functions

    def _offered(self, resource: str) -> dict[str, Device]:
        """Its devices, and those that a pod got as such before the config changed."""
        snapshot = self._cache.snapshot
        found = snapshot.offer.resources.get(resource)
        offered = dict(found.devices) if found else {}
        leases = (x for x in self._node.tenancy.leases if x.name and x.name.resource == resource)
        leased = {key for lease in leases for key in lease.ports}
        gone = leased.difference(*(device.ports for device in offered.values()))
        cards = (c for c in snapshot.inventory.values() if any(p.key in gone for p in c.ports))
        return {d.id: d for card in cards for d in once_offered_as(card, resource)} | offered

    async def _ask_kubelet(self) -> Answer:
        said = await self._node.tenancy.hearing.ask(timeout=5)
        if said.answer is None:
            raise OperationError(f"cannot tell which pod has it: {said.problem}")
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
                if (is_it if lease.kin else lease.ports <= ports) and leads_to(lease, card):
                    return _Granted(name, evolve(lease, ports=lease.ports & ports), device)
        raise OperationError(
            f"{device_id} is no longer the device of {resource} that the pod was given, because "
            "its card was removed, renumbered or reprogrammed; recreate the pod"
        )

    async def _check_function(self, grant: _Granted, asked: str | None, tenant: Tenant) -> None:
        """A port of af mode must have its resource's function, and any that the pod names."""
        device = grant.device
        prepare = partial(self._node.prepare, device.ports, tenant=tenant, is_own=lambda _: False)
        refusal = f"{device.id} has just been reprogrammed; recreate the pod"
        try:
            await prepare(device.function_id, refusal=refusal)
        except NoSuchBuild:
            raise OperationError(refusal) from None
        if asked is not None:
            refusal = f"the pod asks for {quoted(asked)}, which af mode does not load; use a region"
            await prepare(asked, refusal=refusal)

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
            raise OperationError(f"cannot read what pod {name} asks for: {error}") from None
        # Any of these means that the call is for some other pod than the one we have read.
        if (node := self._config.value.node_name) and placed != node:
            raise OperationError(f"pod {name} is not on node {node}, so it was replaced")
        if ending:
            raise OperationError(f"the kubelet says that pod {name} has it, which is ending")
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

        functions = {str(Reference.parse(wish.function)) for wish in wishes}
        card = self._cache.snapshot.inventory.get(device.card)
        if len(functions) > 1 and not (card and await self._programmer.are_one(functions, card)):
            raise OperationError(
                "containers that share a device must ask for one function, but "
                f"{', and '.join(map(str, dict.fromkeys(wishes)))}"
            )
        # The most exact, since builds can share a name, and functions an ID.
        return min(functions, key=lambda f: ("@" not in f, bool(parse_id(f)), f), default=None)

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
            raise OperationError("it has changed hands meanwhile")


def _tenant_of(grant: _Granted, pod: Pod, answer: Answer, devices: int) -> Tenant:
    holders = answer[grant.name]
    namespace, name = min(holders).pod_name
    has_begun = pod.has_run([holder.container for holder in holders])
    earlier = pod.init_containers_with(grant.name.resource)
    return Tenant(
        uid=pod.uid,
        namespace=namespace,
        name=name,
        has_begun=has_begun,
        # One device may have been ready for a start that another failed, before a rebuild.
        is_new=devices > 1 and not (has_begun or pod.has_run(earlier)),
        pods=(PodName(namespace, name, pod.uid),),
    )


def _is_with(holders: frozenset[Holder], lease: Lease) -> bool:
    return lease.holders == holders and lease.waiting is None


def _holding_pod(answer: Answer, resource: str, ids: Sequence[str]) -> Holder:
    """Any one of the containers, all of one pod, that have these devices."""
    for device_id in ids:
        if not answer.get(Name(resource, device_id)):
            raise OperationError(
                f"the kubelet names no pod that has {device_id}, so what it asks for is not known; "
                "a device of an init container must also go to one of the pod's other containers"
            )
    holders = [holder for device_id in ids for holder in answer[Name(resource, device_id)]]
    if len({(holder.namespace, holder.pod) for holder in holders}) > 1:
        raise OperationError("the kubelet names more than one pod that has it")
    return holders[0]
