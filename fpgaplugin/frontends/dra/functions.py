"""Gets the function that a claim names onto its device."""

from collections.abc import Awaitable, Callable

from fpgaplugin.cache import Card, Device
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.service import NodeService
from fpgaplugin.text import parse_id, quoted


async def load_function(
    node: NodeService, device: Device, function: str | None, prepare: Callable[[], Awaitable[None]]
) -> str | None:
    """Return the ID of the function named, if any is. Raises AllocationError."""
    card = node.cache.snapshot.inventory[device.card]
    if node.programmer is None:
        return function and _already_loaded(device, card, function)
    try:
        await prepare()
    except OperationError as error:
        raise AllocationError(str(error)) from None
    # The holder of a whole card may load another design or reset it, and must still restart.
    if function is None or card.whole:
        return None
    # The claim's spec is made from the cache, and leaves out a device that has another function.
    await node.cache.reread([card.id])
    card = node.cache.snapshot.inventory.get(card.id, card)
    loaded = loaded_function(device, card)
    if loaded is None and not any(port.opaque for port in card.ports):
        raise AllocationError(f"{claimed_name(device.key)} does not show its function yet")
    return loaded


def _already_loaded(device: Device, card: Card, function: str) -> str:
    loaded = loaded_function(device, card)
    if loaded is None or parse_id(function) != loaded:
        raise AllocationError(
            f"cannot load {quoted(function)} on {claimed_name(device.key)}: programming is off on "
            "this node; ask for the ID of the function that it has, or have bitstream-dir set"
        )
    return loaded
