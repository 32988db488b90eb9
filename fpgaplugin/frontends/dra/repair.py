"""Hands a cordoned or failed device, as it is, to a claim that tolerates its taint."""

from attrs import evolve

from fpgaplugin.cache import Device
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.frontends.dra.taints import tainted_devices
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.service import NodeService


def may_repair(node: NodeService, claim: PreparedClaim) -> bool:
    """Anybody can write a toleration, so it is the namespace that decides."""
    return claim.namespace in node.config.value.repair_namespaces


def with_repairs(node: NodeService, claim: PreparedClaim) -> PreparedClaim:
    """Mark the devices that the claim has been given in spite of their taints."""
    tainted = tainted_devices(node.snapshot(), node.cache.policy)
    marked = (
        evolve(each, repair=tainted.get(each.device) in each.tolerates)
        for each in claim.assignments
    )
    return evolve(claim, assignments=tuple(marked))


def to_acquire(
    node: NodeService, claim: PreparedClaim, assignment: Assignment, device: Device
) -> Device:
    """The device as the node is to be asked for it. Raises AllocationError."""
    if not assignment.repair:
        return device
    if assignment.admin:  # which Kubernetes allows only in namespaces that are labelled for it
        return evolve(device, fault=None)
    state = f"{assignment.device} is out of service ({device.fault})"
    if not may_repair(node, claim):
        raise AllocationError(
            f"{state}, and {claim.namespace} is not one of the repair-namespaces; "
            "recreate the pod without the toleration"
        )
    if assignment.function:
        raise AllocationError(f"{state}, so nothing is loaded on it; leave the function out")
    return node.for_repair(device, claim.uid)
