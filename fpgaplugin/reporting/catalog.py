"""What a tenant may know of the node: what there is to ask for, and how much of it is free."""

import asyncio
from functools import partial

from fpgaplugin.cache import Card, Device, Mode, Policy, Reason
from fpgaplugin.drivers.images import Platform
from fpgaplugin.node.service import NodeService
from fpgaplugin.reporting.shared import Shared
from fpgaplugin.reports import FREE, IN_USE, Catalog, OfferedDevice, OfferedFunction
from fpgaplugin.tasks import Background, in_thread

_STORE_PATIENCE = 2.0
_STORE_REST = 1.0


def _state(device: Device, taken: frozenset[str]) -> str:
    """Only the reason is given. Its detail can be an operator's words, and name anything."""
    if device.fault:
        return IN_USE if device.fault.reason is Reason.HELD else device.fault.reason
    return FREE if taken.isdisjoint(device.ports) else IN_USE


def _attributes(device: Device, card: Card, policy: Policy) -> dict[str, str | int | None]:
    from fpgaplugin.frontends.dra.attributes import describe

    typed = describe(device, card, policy)["attributes"]
    values = {name: value for name, its in typed.items() for value in its.values()}
    # Outside af mode it is what some tenant has loaded.
    return values if policy.mode is Mode.AF and not card.whole else values | {"function": None}


class Cataloguer:
    def __init__(self, node: NodeService, tasks: Background) -> None:
        self._node = node
        self._platforms: dict[str, Platform] = {}
        self._functions: tuple[OfferedFunction, ...] | None = None if node.programmer else ()
        self._reading = Shared(self._read_store, _STORE_REST, tasks)

    def current(self) -> Catalog:
        """With the functions as they were at the last :meth:`refresh`."""
        snapshot, policy = self._node.cache.snapshot, self._node.cache.policy
        taken = self._node.tenancy.taken_ports()
        upkeep = self._node.lifecycle.conditions() if self._node.lifecycle else {}
        devices = tuple(
            OfferedDevice(
                resource=device.resource,
                state=_state(device, taken),
                stage=upkeep[device.key].stage if device.key in upkeep else None,
                platform=str(self._platforms.get(device.card, "")) or None,
                attributes=(
                    _attributes(device, snapshot.inventory[device.card], policy)
                    if policy.claims
                    else {}
                ),
            )
            for device in snapshot.offer.devices()
        )
        return Catalog(
            claims=policy.claims,
            programming=self._node.programmer is not None,
            devices=devices,
            functions=self._functions,
        )

    async def refresh(self) -> None:
        try:
            async with asyncio.timeout(_STORE_PATIENCE):
                await self._reading.result()
        except TimeoutError:
            self._functions = None

    async def _read_store(self) -> None:
        if self._node.programmer is None:
            return
        from fpgaplugin.reporting.functions import offered_functions, platforms_of

        config, store = self._node.config.value, self._node.programmer.store
        cards = [*self._node.cache.snapshot.inventory.values()]
        platforms = await in_thread(partial(platforms_of, cards, config, self._platforms))
        functions = await in_thread(partial(offered_functions, store, platforms.values(), config))
        self._platforms, self._functions = platforms, functions
