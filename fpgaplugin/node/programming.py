"""The node's part in loading a function for a tenant: who is in the way, and what it is told."""

from collections.abc import Callable, Iterator, Sequence

from fpgaplugin.bitstreams.order import News
from fpgaplugin.cache import Card, Port, Reason, Snapshot
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.drivers.workshop import disturbed_ports
from fpgaplugin.node.lease import Lease
from fpgaplugin.node.tenancy import Tenancy
from fpgaplugin.tenant import Notice, Tenant


def _kept_back(card: Card, snapshot: Snapshot, cordon_doubt: str | None) -> str | None:
    """Why no workload may change this card, whoever holds it."""
    if cordon_doubt:
        return "it may be cordoned"
    for device in snapshot.offer.devices():
        if device.card == card.id and device.fault and device.fault.reason is Reason.CORDONED:
            return f"it is {device.fault}"
    return None


def require_changeable(
    card: Card,
    ports: Sequence[Port],
    *,
    snapshot: Snapshot,
    tenancy: Tenancy,
    is_own: Callable[[Lease], bool],
    cordon_doubt: str | None,
) -> None:
    """Raise OperationError unless these ports, and all that goes down with them, may go down."""
    disturbed = disturbed_ports(snapshot.inventory, card, ports)
    kept_back = _kept_back(card, snapshot, cordon_doubt)
    if objection := kept_back or tenancy.objection_to_programming(disturbed, is_own):
        raise OperationError(f"{card.id} was left as it is, since {objection}")


def notices(tenant: Tenant, news: News) -> Iterator[Notice]:
    for port, loading in news:
        message = f"{port.name} has {loading.design.name}@sha256:{loading.design.sha256}"
        yield Notice(pods=tenant.pods, reason="FPGAFunctionLoaded", message=message)
        if loading.clock_problem:
            message = (
                f"{loading.design.name} asks for user clocks of {loading.clocks}, which could "
                f"not be set on {port.name}: {loading.clock_problem}"
            )
            reason = "FPGAClocksNotSet"
            yield Notice(pods=tenant.pods, reason=reason, message=message, is_warning=True)
