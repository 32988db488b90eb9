"""Events for devices that fail or recover, on the Node and on the pods that hold them.

Those pods also hear when their card is being drained, and when that is called off.
"""

import logging
from collections import deque
from collections.abc import Iterator
from http import HTTPStatus

from attrs import evolve, field, frozen

from fpgaplugin.cache import Device, Fault, Reason
from fpgaplugin.hardware import Kind
from fpgaplugin.kube.api import ApiClient, ApiError, Object
from fpgaplugin.kube.notices import new_event, send
from fpgaplugin.node.service import NodeService
from fpgaplugin.tenant import PodName

log = logging.getLogger(__name__)

FAILED, RECOVERED = "FPGAFailed", "FPGARecovered"
DRAINING, UNCORDONED = "FPGADraining", "FPGAUncordoned"
_GONE = Fault(Reason.MISSING, "its card has gone from the node")


@frozen
class Health:
    """Two are equal unless their difference bears on what is reported."""

    reason: Reason | None
    #: By an operator, who may then pull the card without raising an alarm.
    set_aside: bool
    #: The pods that have it, while it is cordoned.
    draining: frozenset[PodName] = field(default=frozenset(), kw_only=True)
    device: Device = field(eq=False)
    fault: Fault | None = field(eq=False)

    @classmethod
    def of(cls, device: Device, fault: Fault | None) -> "Health":
        set_aside = device.fault is not None and device.fault.reason.is_by_operator
        return cls(fault.reason if fault else None, set_aside, device, fault)


def _draining(view: dict[str, Health]) -> dict[tuple[str, PodName], Device]:
    """By card and pod, so that a pod hears once of a card of which it has several ports."""
    return {(h.device.card, pod): h.device for h in view.values() for pod in h.draining}


class Events:
    """It reports differences from what it last said, so a long outage builds up no backlog."""

    def __init__(self, api: ApiClient, node: str, service: NodeService) -> None:
        self._api, self._node = api, node
        self._cache, self._tenancy = service.cache, service.tenancy
        self._told: dict[str, Health] = {}
        self._outbox: deque[tuple[Object, PodName | None]] = deque()

    def view(self) -> dict[str, Health]:
        """By device key. A device that goes while its card stays is only a change of mode."""
        snapshot = self._cache.snapshot
        # Half a U30 is a card of its own, until the other half returns and takes it in.
        present = {address for card in snapshot.inventory.values() for address in card.addresses}
        view = {
            key: Health.of(old.device, _GONE)
            for key, old in self._told.items()
            if old.device.card not in present and not old.set_aside
        }
        for device in snapshot.offer.devices():
            old, fault, draining = self._told.get(device.key), device.fault, frozenset[PodName]()
            if fault and fault.reason is Reason.CORDONED and (draining := self._holders(device)):
                fault = device.masked  # a pod still depends on it, so it is not being worked on
            reason = fault.reason if fault else None
            # These say nothing of whether the hardware works, so what was last said stands.
            if (
                old
                and old.reason
                and reason
                and (reason.kind is Kind.BUSY or reason.is_by_operator)
            ):
                view[device.key] = Health.of(device, old.fault)
            else:
                # A failure can come and go between two views, and leave only its hold-down.
                well = reason is not Reason.RECOVERING and (
                    reason is None or reason.kind in (Kind.BUSY, Kind.WITHHELD)
                )
                view[device.key] = Health.of(device, None if well else fault)
            if draining:
                view[device.key] = evolve(view[device.key], draining=draining)
        return view

    async def tell(self, view: dict[str, Health]) -> None:
        await self._flush()
        for key, health in view.items():
            if health.reason != (old.reason if (old := self._told.get(key)) else None):
                self._outbox.extend(self._letters(health))
        self._outbox.extend(self._of_drains(view))
        self._told = view
        await self._flush()

    def _letters(self, health: Health) -> Iterator[tuple[Object, PodName | None]]:
        device, fault = health.device, health.fault
        name = device.id if device.id == device.card else f"{device.id} on {device.card}"
        message = f"{name} has failed ({fault})" if fault else f"{name} has recovered"
        for pod in (None, *sorted(self._holders(device))):
            reason = FAILED if fault else RECOVERED
            yield new_event(self._node, reason, message, is_warning=bool(fault)), pod

    def _of_drains(self, view: dict[str, Health]) -> Iterator[tuple[Object, PodName]]:
        before, now = _draining(self._told), _draining(view)
        for card, pod in sorted(now.keys() - before.keys()):
            message = (
                f"{card} is being drained ({now[card, pod].fault}). "
                "This pod keeps it until it ends or is evicted."
            )
            yield new_event(self._node, DRAINING, message, is_warning=True), pod
        for card, pod in sorted(before.keys() - now.keys()):
            health = view.get(before[card, pod].key)
            if health and not health.set_aside and pod in self._holders(health.device):
                message = f"{card} is no longer being drained"
                yield new_event(self._node, UNCORDONED, message, is_warning=False), pod

    def _holders(self, device: Device) -> frozenset[PodName]:
        leases = self._tenancy.on_ports(device.ports)
        return frozenset(PodName(*holder.pod_name) for lease in leases for holder in lease.holders)

    async def _flush(self) -> None:
        while self._outbox:
            event, pod = self._outbox[0]
            try:
                await send(self._api, event, pod)
            except ApiError as error:
                if error.transient or pod is None:
                    raise
                if error.status != HTTPStatus.NOT_FOUND:
                    # One namespace, being deleted or over its quota, must not hold up the rest.
                    log.warning("pod %s/%s gets no event: %s", pod.namespace, pod.name, error)
            self._outbox.popleft()
