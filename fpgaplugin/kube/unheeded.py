"""Tells a pod when its annotation asks for a function that nothing is going to load."""

import asyncio
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from fpgaplugin import drivers
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import POD, ApiClient, ApiError, Object
from fpgaplugin.node.lease import Lease
from fpgaplugin.node.service import NodeService
from fpgaplugin.tenant import Notice, PodName
from fpgaplugin.text import quoted

ANNOTATION = "fpgaplugin.io/function"
IGNORED = "FPGAFunctionIgnored"
_RETRY_INTERVAL = 30.0


def ignored(pod: PodName, key: str, value: str, why: str) -> Notice:
    message = f"the annotation {key}: {quoted(value, 200)} has no effect, since {why}"
    return Notice(pods=(pod,), reason=IGNORED, message=message, is_warning=True)


class Unheeded:
    """Reads each pod that has one of our devices once, after it was admitted."""

    def __init__(self, api: ApiClient, node: NodeService) -> None:
        self._api, self._node = api, node
        self._read: set[int] = set()

    async def run(self) -> None:
        async for _ in self._node.tenancy.hearing.latest.follow():
            leases = [x for x in self._node.tenancy.leases if x.ports and x.holders]
            self._read &= {lease.number for lease in leases}
            by_pod: dict[tuple[str, str], list[Lease]] = {}
            for lease in leases:
                for pod in {holder.pod_name for holder in lease.holders}:
                    by_pod.setdefault(pod, []).append(lease)
            for pod, its in by_pod.items():
                if self._read.isdisjoint(numbers := {lease.number for lease in its}):
                    self._read |= numbers if await self._examine(*pod, its) else set()

    async def _examine(self, namespace: str, name: str, leases: list[Lease]) -> bool:
        """Return False if it is worth trying again."""
        try:
            body = await self._api.get(POD, name, namespace)
            with reading(POD):
                pod = PodName(namespace, name, body["metadata"].get("uid", ""))
                notices = [*self._notices(pod, body, leases)]
        except ApiError as error:
            if error.transient and error.status != HTTPStatus.NOT_FOUND:
                await asyncio.sleep(_RETRY_INTERVAL)
                return False
            return True
        for notice in notices:
            self._node.tell(notice)
        return True

    def _notices(self, pod: PodName, body: Object, leases: list[Lease]) -> Iterator[Notice]:
        annotations: Mapping[str, str] = body["metadata"].get("annotations") or {}
        # The kubelet does not say which devices these have.
        unlisted = {
            container["name"]
            for container in body["spec"].get("initContainers") or ()
            if any("/" in key for key in (container.get("resources") or {}).get("limits") or ())
        }
        # The scheduler makes this claim for a pod's extended resources, with no parameters.
        made = (body.get("status") or {}).get("extendedResourceClaimStatus") or {}
        extended = f"{pod.namespace}/{made.get('resourceClaimName')}"
        for key, value in annotations.items():
            if not key.lower().startswith(ANNOTATION):
                continue
            container = key[len(ANNOTATION) + 1 :]
            meant = [
                lease
                for lease in leases
                if container in ("", *unlisted, *(holder.container for holder in lease.holders))
            ]
            causes = [self._why_unheeded(lease, extended) for lease in meant]
            if all(causes):
                why = next(filter(None, causes), "no such container has an FPGA")
                yield ignored(pod, key, value, why)

    def _why_unheeded(self, lease: Lease, extended_claim: str) -> str | None:
        claim = lease.name.claim if lease.name else None
        if claim and claim != extended_claim:
            return (
                "the pod's device comes from a claim; name the function in the claim's parameters"
            )
        if self._node.programmer is None:
            return "programming is off on this node; an administrator can turn it on"
        if claim and not self._node.config.value.pod_functions:
            return "pod-functions is off on this node; an administrator can turn it on"
        for card in self._node.cache.snapshot.inventory.values():
            is_leased = card.whole and any(port.key in lease.ports for port in card.ports)
            if is_leased and (obstacle := drivers.why_unprogrammable(card)):
                return f"{card.id} cannot be programmed: {obstacle}"
        return None
