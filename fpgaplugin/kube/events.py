"""Events for devices that fail or recover, on the Node and on the pods that hold them."""

import logging
import secrets
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPStatus

from attrs import field, frozen

from fpgaplugin.cache import Device, Fault, Reason
from fpgaplugin.hardware import Kind
from fpgaplugin.kube.api import EVENT, POD, ApiClient, ApiError, Object
from fpgaplugin.node.service import NodeService
from fpgaplugin.text import printable

log = logging.getLogger(__name__)

COMPONENT = "fpgaplugin"
FAILED, RECOVERED = "FPGAFailed", "FPGARecovered"
_LONGEST_MESSAGE = 1024
_GONE = Fault(Reason.MISSING, "its card has gone from the node")


@frozen
class Health:
    """Two are equal unless their difference bears on what is reported."""

    reason: Reason | None
    #: By an operator, who may then pull the card without raising an alarm.
    set_aside: bool
    device: Device = field(eq=False)
    fault: Fault | None = field(eq=False)

    @classmethod
    def of(cls, device: Device, fault: Fault | None) -> "Health":
        set_aside = device.fault is not None and device.fault.reason.is_by_operator
        return cls(fault.reason if fault else None, set_aside, device, fault)


@frozen
class _Letter:
    health: Health
    #: Its namespace and name, or None for the Node.
    pod: tuple[str, str] | None
    time: datetime = field(factory=lambda: datetime.now(UTC))
    #: Fixed before the first attempt, so that a second one cannot make a second Event.
    name: str = field(factory=lambda: f"{COMPONENT}.{secrets.token_hex(8)}")


class Events:
    """It reports differences from what it last said, so a long outage builds up no backlog."""

    def __init__(self, api: ApiClient, node: str, service: NodeService) -> None:
        self._api, self._node = api, node
        self._cache, self._tenancy = service.cache, service.tenancy
        self._told: dict[str, Health] = {}
        self._outbox: deque[_Letter] = deque()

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
            old, reason = self._told.get(device.key), device.fault.reason if device.fault else None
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
                view[device.key] = Health.of(device, None if well else device.fault)
        return view

    async def tell(self, view: dict[str, Health]) -> None:
        await self._flush()
        for key, health in view.items():
            if health.reason != (old.reason if (old := self._told.get(key)) else None):
                self._outbox.extend(self._letters(health))
        self._told = view
        await self._flush()

    def _letters(self, health: Health) -> Iterator[_Letter]:
        yield _Letter(health, None)
        leases = self._tenancy.on_ports(health.device.ports)
        pods = {(holder.namespace, holder.pod) for lease in leases for holder in lease.holders}
        yield from (_Letter(health, pod) for pod in sorted(pods))

    async def _flush(self) -> None:
        while self._outbox:
            letter = self._outbox[0]
            try:
                await self._api.create(EVENT, self._event(letter, await self._subject(letter)))
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:
                    pass  # an attempt whose answer was lost made it
                elif error.transient or letter.pod is None:
                    raise
                elif error.status != HTTPStatus.NOT_FOUND:
                    # One namespace, being deleted or over its quota, must not hold up the rest.
                    log.warning("pod %s/%s gets no event: %s", *letter.pod, error)
            self._outbox.popleft()

    async def _subject(self, letter: _Letter) -> Object:
        """``kubectl describe`` finds events by UID, for which a Node's name also serves."""
        if letter.pod is None:
            return {"kind": "Node", "name": self._node, "uid": self._node}
        namespace, name = letter.pod
        uid = (await self._api.get(POD, name, namespace))["metadata"]["uid"]
        return {"kind": "Pod", "namespace": namespace, "name": name, "uid": uid}

    def _event(self, letter: _Letter, subject: Object) -> Object:
        device, fault = letter.health.device, letter.health.fault
        name = device.id if device.id == device.card else f"{device.id} on {device.card}"
        message = f"{name} has failed ({fault})" if fault else f"{name} has recovered"
        time = letter.time.strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "metadata": {"name": letter.name, "namespace": subject.get("namespace", "default")},
            "involvedObject": {"apiVersion": "v1", **subject},
            "type": "Warning" if fault else "Normal",
            "reason": FAILED if fault else RECOVERED,
            "message": printable(message)[:_LONGEST_MESSAGE],
            "source": {"component": COMPONENT, "host": self._node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
