"""Devices that stay in the slices although they are out of service, and who may have them."""

import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus

from fpgaplugin.cache import Card, Device, Fault, Policy, Reason, Snapshot
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.cache.selection import devices_of
from fpgaplugin.config.settings import Taints
from fpgaplugin.hardware import Kind
from fpgaplugin.kube.kinds import Object
from fpgaplugin.kube.retry import RemoteError

log = logging.getLogger(__name__)

KEY = f"{CLAIMED}/fault"
# These need a person. Heat, a firewall trip or a slow read can pass with the pod none the worse.
_BEYOND_HOPE = (Reason.DEAD, Reason.FATAL_ERROR, Reason.STUCK, Reason.GIVEN_UP)
# Of the reasons to withhold a device, those that do not put it beyond a repair job's reach.
_STILL_OURS = (Reason.HELD, Reason.EMPTY, Reason.DIRTY)
_DISBELIEF = 600.0  # seconds
_DROPPED = "the API server drops taints, as it does without the gate DRADeviceTaints"


def tainted_devices(snapshot: Snapshot, policy: Policy) -> dict[str, Reason]:
    """By name, those that are cordoned or have failed, and would otherwise be ours to hand out."""
    devices = [*snapshot.offer.devices()]
    # Two devices of one name would have the whole slice refused.
    namesakes = Counter(device.key for device in devices)
    return {
        claimed_name(device.key): device.fault.reason
        for device in devices
        if device.fault
        and _is_out_of_service(device.fault, device.masked)
        and namesakes[device.key] == 1
        and not _may_be_ignored(device, snapshot.inventory[device.card], policy)
    }


def _is_out_of_service(fault: Fault, masked: Fault | None) -> bool:
    if fault.reason is not Reason.CORDONED:
        return fault.reason.kind is Kind.FAILED or fault.reason is Reason.RECOVERING
    return not masked or masked.reason.kind is not Kind.WITHHELD or masked.reason in _STILL_OURS


def _may_be_ignored(device: Device, card: Card, policy: Policy) -> bool:
    """Another fault can hide that it is, and a pattern can be meant for what cannot be read."""
    if policy.ignore and (card.serial_unread or (card.region and not card.region.interface_id)):
        return True
    faults = (each.fault for each in devices_of(card, policy) if each.key == device.key)
    return any(fault and fault.reason is Reason.IGNORED for fault in faults)


def taints_for(reason: Reason, setting: Taints) -> list[Object]:
    """Eviction is a second taint, so that to put it off is not to accept a dead card."""
    evicts = setting is Taints.EVICT and reason in _BEYOND_HOPE
    effects = ("NoSchedule", "NoExecute") if evicts else ("NoSchedule",)
    return [{"key": KEY, "value": reason.value, "effect": effect} for effect in effects]


def tolerated(tolerations: Iterable[Object]) -> frozenset[Reason]:
    """The reasons in spite of which the scheduler would give a request a device."""
    return frozenset(
        reason
        for each in tolerations
        for reason in Reason
        if (each.get("key") or KEY) == KEY
        and (each.get("effect") or "NoSchedule") == "NoSchedule"
        and (each.get("operator") == "Exists" or each.get("value") == reason.value)
    )


class TaintTrial:
    """An API server whose gate is off drops taints without a word, and a bad card looks well.

    ``keeps`` makes a dry run of a new slice with one tainted device. An update would not do, since
    a slice that has taints keeps them after the gate has been turned off. A yes is never
    remembered, for the same reason.
    """

    def __init__(self, keeps: Callable[[Object], Awaitable[bool]]) -> None:
        self._keeps = keeps
        self._failed_at = -math.inf
        self._problem: str | None = None

    async def passing(self, devices: list[Object]) -> list[Object]:
        """Those that can be published safely now."""
        tainted = [device for device in devices if "taints" in device]
        if tainted and time.monotonic() - self._failed_at > _DISBELIEF:
            try:
                if await self._keeps(tainted[0]):
                    self._problem = None
                    return devices
                self.fail()
            except RemoteError as error:
                if not self.learn_from(error):
                    self._report(f"cannot try whether the API server keeps taints ({error})")
        return [device for device in devices if "taints" not in device]

    def learn_from(self, error: RemoteError) -> bool:
        """Whether this is how the chart's policy refuses a slice that has lost its taints."""
        if refused := error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            self.fail(f"the API server refuses a slice with taints ({error})")
        return refused

    def fail(self, problem: str = _DROPPED) -> None:
        self._failed_at = time.monotonic()
        self._report(problem)

    def reopen(self) -> None:
        self._failed_at = -math.inf

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s, so cordoned and failed devices are left out of the slices", problem)
        self._problem = problem
