"""Claims that the scheduler makes for a pod's extended resources.

Such a pod was written for a device plugin. It has no parameter in which to name a function, so it
uses its annotation, or the variables of Intel's webhook.
"""

from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.cache import Inventory
from fpgaplugin.drivers import why_unprogrammable
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.frontends.dra.specs import devices_by_name, grant_for
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import POD, ApiClient, Object
from fpgaplugin.kube.wishes import Pod
from fpgaplugin.node.grant import AllocationError


async def as_its_pod_asks(
    claim: PreparedClaim, api: ApiClient, inventory: Inventory
) -> PreparedClaim:
    """The pod's word replaces that of the class. Raises AllocationError or ApiError."""
    if len(claim.pods) != 1:
        raise AllocationError("it is for an extended resource, and is not reserved for one pod")
    (owner,) = claim.pods
    body = await api.get(POD, owner.name, owner.namespace)
    with reading(POD):
        if body["metadata"]["uid"] != owner.uid:
            raise AllocationError(f"its pod {owner.name} was replaced")
        try:
            return evolve(claim, assignments=tuple(_wished(claim, body, inventory)))
        except OperationError as error:
            raise AllocationError(str(error)) from None


def _wished(claim: PreparedClaim, body: Object, inventory: Inventory) -> Iterator[Assignment]:
    pod, named = Pod(body), devices_by_name(inventory, claim.mode)
    devices = {a.device: grant_for([a], named, inventory).devices[0] for a in claim.assignments}
    held: dict[str, list[str]] = {}
    for mapping in body["status"]["extendedResourceClaimStatus"]["requestMappings"]:
        its = (a.device for a in claim.assignments if a.request == mapping["requestName"])
        held.setdefault(mapping["containerName"], []).extend(its)
    for assignment in claim.assignments:
        device = devices[assignment.device]
        card = inventory[device.card]
        if card.whole and why_unprogrammable(card):  # it is its workload's to see to
            yield assignment
            continue
        wishes = []
        for container, names in held.items():
            if assignment.device in names:
                its_devices = (devices[name] for name in names)
                regions = {d.id: d.interface_id for d in its_devices if d.interface_id}
                wishes += pod.wishes(container, device.id, regions)
        if len({wish.function.lower() for wish in wishes}) > 1:
            raise AllocationError(
                f"{assignment.device} can have one function, but "
                f"{', and '.join(map(str, dict.fromkeys(wishes)))}"
            )
        yield evolve(assignment, function=wishes[0].function) if wishes else assignment
