"""The part of PreStartContainer that keeps a container off another tenant's leavings."""

from collections.abc import Sequence

from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.node.lease import Lease, Name
from fpgaplugin.node.reach import leads_to
from fpgaplugin.node.service import NodeService
from fpgaplugin.tenant import PodName


def _pods_of(leases: Sequence[Lease]) -> list[PodName]:
    uids = {uid for lease in leases for uid in lease.pods}
    names = {holder.pod_name for lease in leases for holder in lease.holders}
    return [PodName(*name, min(uids) if len(uids) == 1 else "") for name in names]


async def hand_over(node: NodeService, resource: str, ids: Sequence[str]) -> None:
    """The call names no pod, so the leases of its devices say who the tenant is."""
    said = await node.tenancy.hearing.hear_out(timeout=5)  # a neighbour may just have ended
    leases = [*filter(None, (node.tenancy.leases.named(Name(resource, id_)) for id_ in ids))]
    # A later grant can have been lost in a crash, and then only the checkpoint would tell of it.
    is_stale = said.checkpoint is None and any(lease.holders and lease.waiting for lease in leases)
    if is_stale or len(leases) < len(ids):
        why = said.problem or "the kubelet names none"
        raise OperationError(f"it may be dirty, and it is not known which pod has it: {why}")
    await node.hand_over(leases, _pods_of(leases))
    for lease in leases:
        cards = node.cache.snapshot.inventory.values()
        own = [card for card in cards if any(port.key in lease.ports for port in card.ports)]
        if not (own and all(leads_to(lease, card) for card in own)):
            raise OperationError(
                "its card has gone or has been renumbered since the pod was given it, so its paths "
                "may lead to another; recreate the pod. With --cdi a grant follows its card"
            )
