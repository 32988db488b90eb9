"""Gets the function that a claim names onto its device."""

import asyncio
from contextlib import suppress

from fpgaplugin.allocation.grant import AllocationError
from fpgaplugin.bitstreams import Confirm, Programmer, ProgrammingError
from fpgaplugin.bitstreams.loader import read_port
from fpgaplugin.cache import Card, Device, DeviceCache
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.text import parse_id, quoted

_CACHE_PATIENCE = 5.0


class Functions:
    def __init__(self, cache: DeviceCache, programmer: Programmer | None) -> None:
        self._cache = cache
        self._programmer = programmer

    async def load(
        self, device: Device, function: str | None, namespace: str, confirm: Confirm
    ) -> str | None:
        """Return the ID of the function named, if any is. Raises AllocationError."""
        card = self._cache.snapshot.inventory[device.card]
        if self._programmer is None:
            return function and _already_loaded(device, card, function)
        try:
            await self._programmer.ensure(
                function, device.ports, namespace=namespace, confirm=confirm
            )
            if function is None:
                return None
            port = await asyncio.to_thread(read_port, card, ports_of(device, card)[0])
        except ProgrammingError as error:
            raise AllocationError(str(error)) from None
        await self._until_cached(device, port.function_id)
        return port.function_id

    async def _until_cached(self, device: Device, function_id: str | None) -> None:
        """The claim spec is made from the cache, and omits a device with another function."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CACHE_PATIENCE):
                async for snapshot in self._cache.snapshots():
                    card = snapshot.inventory.get(device.card)
                    if card is None or loaded_function(device, card) == function_id:
                        return


def _already_loaded(device: Device, card: Card, function: str) -> str:
    loaded = loaded_function(device, card)
    if loaded is None or parse_id(function) != loaded:
        raise AllocationError(
            f"cannot load {quoted(function)} on {claimed_name(device.key)}: programming is off on "
            "this node; ask for the ID of the function that it has, or have bitstream-dir set"
        )
    return loaded
