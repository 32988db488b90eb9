"""Chooses devices for a command, and makes devices ready for a command or a job."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence

from attrs import frozen

from fpgaplugin.bitstreams.errors import Unknown
from fpgaplugin.cache import Device, Reason
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.host.requests import Progress, Wish
from fpgaplugin.node.grant import AllocationError, Grant
from fpgaplugin.node.lease import Binding, Holder, Owner
from fpgaplugin.node.placement.closest import closest
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import all_of
from fpgaplugin.tenant import Tenant
from fpgaplugin.text import matches, parse_id, quoted

log = logging.getLogger(__name__)

_LOOK_INTERVAL = 0.5
#: In seconds: how long a command that was not told to wait gives a card that is being cleaned.
CLEANING_PATIENCE = 180.0


class NotYet(AllocationError):
    """It may go better later."""


def _variables(grant: Grant) -> dict[str, str]:
    return grant.variables | {
        "FPGA_CDI_DEVICES": ",".join(grant.cdi_names),
        "FPGA_CDI_FLAGS": " ".join(f"--device={name}" for name in grant.cdi_names),
    }


def why_not_free(node: NodeService, device: Device) -> str | None:
    if device.fault:
        return f"{device.id} is {device.fault}"
    leases = node.tenancy.on_ports(device.ports)
    return f"{device.id} is held by {leases[0]}" if leases else None


@frozen
class Borrower:
    node: NodeService
    holder: Holder
    owner: Owner

    async def take(
        self, devices: Sequence[Device], function: str | None = None, *, by_name: bool = False
    ) -> dict[str, str]:
        """Return the variables once all are clean and programmed, and their leases are on disk.

        With ``by_name`` they were asked for as a resource, and must not become another unasked.
        """
        node = self.node
        if obstacle := next(filter(None, (why_not_free(node, d) for d in devices)), None):
            raise NotYet(obstacle)
        leases = node.leases_of(node.acquire([devices], self.holder, self.owner)[0])
        try:
            try:
                await node.hand_over(leases)
            except OperationError as error:
                raise NotYet(str(error)) from None
            await all_of(self._program(device, function, by_name) for device in devices)
            # A poll may be seconds old.
            await node.cache.reread({device.card for device in devices})
            grant, leases = node.renew(leases)
            for old, new in zip(devices, grant.devices, strict=True):
                _require_as_asked(node, old, new, function, by_name)
            if problem := await node.tenancy.save(leases):
                raise AllocationError(f"the lease would not outlast a restart: {problem}")
        except BaseException:
            node.tenancy.end(leases)
            raise
        log.info("leased %s to %s", ", ".join(device.id for device in grant.devices), self.holder)
        return _variables(grant)

    async def _program(self, device: Device, function: str | None, by_name: bool) -> None:
        if self.node.programmer:
            is_fixed = by_name and device.function_id and not function
            await self.node.prepare(
                device.ports,
                function,
                Tenant(uid=str(self.owner), namespace=self.holder.namespace, name=self.holder.pod),
                is_own=lambda lease: lease.owner == self.owner,
                refusal=f"{device.id} was asked for by its function" if is_fixed else None,
            )


def _has_loaded(node: NodeService, device: Device, function: str | None) -> bool:
    card, wanted = node.cache.snapshot.inventory.get(device.card), parse_id(function or "")
    if card is None or card.whole:  # a whole card's last holder could have given any design that ID
        return False
    return wanted is not None and {port.function_id for port in ports_of(device, card)} == {wanted}


def _require_as_asked(
    node: NodeService, old: Device, new: Device, function: str | None, by_name: bool
) -> None:
    if function:
        is_right = node.programmer is not None or _has_loaded(node, new, function)
    else:
        is_right = not by_name or old.resource == new.resource
    if not is_right:
        raise NotYet(f"{new.id} has just been reprogrammed, and is now of {new.resource}")


def _may_be_mute(node: NodeService, device: Device) -> bool:
    """Whether it may be unable to say what it takes. One that is being reset is still offered."""
    is_cordoned = device.fault is not None and device.fault.reason is Reason.CORDONED
    is_unwell = (device.masked if is_cordoned else device.fault) is not None
    return is_unwell or bool(node.lifecycle and node.lifecycle.is_at_work_on(device.card))


async def _candidates(node: NodeService, wish: Wish) -> dict[tuple[str, str | None], bool]:
    """The key and resource of each device that may do, free or not, and whether that is certain.

    Raises AllocationError.
    """
    snapshot = node.snapshot()
    names = sorted(snapshot.offer.resources)
    if not names:
        raise AllocationError("this host offers no FPGA; `fpgaplugin doctor` says why")
    chosen = [n for n in names if matches(wish.resource or "*", (n, n.rpartition("/")[2]))]
    if not chosen:
        asked = quoted(wish.resource or "")
        raise AllocationError(f"there is no resource {asked}; choose from: {', '.join(names)}")
    devices = [d for name in chosen for d in snapshot.offer.resources[name].devices.values()]
    fitting, why = {}, "no device has that function, and the daemon has no --bitstream-dir"
    for device in devices:
        if not wish.function or _has_loaded(node, device, wish.function):
            fitting[device.key, device.resource] = True
        elif node.programmer:
            was_mute = _may_be_mute(node, device)
            try:
                await node.programmer.are_one([wish.function], snapshot.inventory[device.card])
                fitting[device.key, device.resource] = True
            except OperationError as error:
                why = str(error)
                if (was_mute or _may_be_mute(node, device)) and not isinstance(error, Unknown):
                    fitting[device.key, device.resource] = False
    if not fitting:
        raise AllocationError(f"cannot provide {quoted(wish.function or '')}: {why}")
    if not 0 < wish.count <= len(fitting):
        raise AllocationError(
            f"cannot give {wish.count} devices: this host has {len(fitting)} such"
        )
    return fitting


def _choose(
    node: NodeService, devices: Sequence[Device], doubtful: Sequence[Device], wish: Wish
) -> list[Device]:
    def obstacle(device: Device) -> str | None:
        cleaning = f"{device.id} is being cleaned" if device in doubtful else None
        return why_not_free(node, device) or cleaning

    free = [device for device in devices if not obstacle(device)]
    if len(free) < wish.count:
        obstacles = "; ".join(filter(None, map(obstacle, devices)))
        raise NotYet(f"{len(free)} free of the {wish.count} needed: {obstacles}")
    loaded = [device for device in free if _has_loaded(node, device, wish.function)]
    free = loaded if len(loaded) >= wish.count else free
    return closest(node.preferred(free, wish.count), [], wish.count, node.config.value.links)


def _require_enough_besides_own(borrower: Borrower, devices: Sequence[Device], count: int) -> None:
    """A ``run`` whose command is another ``run`` is one process, which would wait for itself."""
    on_ports = borrower.node.tenancy.on_ports
    own = [d.id for d in devices if any(x.owner == borrower.owner for x in on_ports(d.ports))]
    if own and len(devices) - len(own) < count:
        raise AllocationError(
            f"cannot give {count} more: this command has {', '.join(own)} already; "
            "ask for all of its devices in one `fpgaplugin run`"
        )


async def lend_any(borrower: Borrower, wish: Wish) -> AsyncIterator[Progress]:
    """Yield each new reason to wait, and at last the variables."""
    node, said, began = borrower.node, None, time.monotonic()
    # A daemon that was killed halfway leaves leases which were never renewed, and so never used.
    own = (lease for lease in node.tenancy.leases if lease.owner == borrower.owner)
    node.tenancy.end([lease for lease in own if lease.binding is Binding.CDI])
    keys, absence = await _candidates(node, wish), None
    while True:
        await node.tenancy.end_departed()
        devices = [d for d in node.snapshot().offer.devices() if (d.key, d.resource) in keys]
        doubtful = [device for device in devices if not keys[device.key, device.resource]]
        if said is None:
            _require_enough_besides_own(borrower, devices, wish.count)
        try:
            if absence:
                raise NotYet(absence)
            chosen = _choose(node, devices, doubtful, wish)
            variables = await borrower.take(chosen, wish.function, by_name=bool(wish.resource))
        except NotYet as obstacle:
            soon = any(
                d.fault.reason is Reason.CLEANING if d.fault else d in doubtful for d in devices
            )
            if not (wish.wait or (soon and time.monotonic() < began + CLEANING_PATIENCE)):
                raise NotYet(f"{obstacle}. With --wait, the command waits its turn") from None
            if said != str(obstacle):
                said = str(obstacle)
                yield Progress(waiting=said)
        else:
            yield Progress(variables=variables)
            return
        await asyncio.sleep(_LOOK_INTERVAL)
        try:
            keys, absence = await _candidates(node, wish), None
        except AllocationError as error:  # its cards may be away, as in a reset or a rescan
            keys, absence = {}, str(error)
