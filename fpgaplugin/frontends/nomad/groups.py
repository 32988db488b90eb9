"""The offer as Nomad's device groups.

One invalid group makes the agent drop the plugin until it restarts. So no name here is ever empty,
every attribute has a value, and all text is valid UTF-8.
"""

import math
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fpgaplugin.cache import Device, Offer
from fpgaplugin.text import parse_id, printable
from fpgaplugin.wire.nomad_device_pb2 import Fact, Groups

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")


class Address(NamedTuple):
    vendor: str
    type: str
    name: str


def grouped(offer: Offer) -> dict[Address, list[Device]]:
    """A group has its cards' vendor, and its resource's name without the domain."""
    groups: dict[Address, list[Device]] = {}
    for resource in offer.resources.values():
        name = resource.name.partition("/")[2].removeprefix("fpga-")
        for device in resource.devices.values():
            vendor = printable(device.vendor or "unknown").replace("/", "-")
            groups.setdefault(Address(vendor, "fpga", name), []).append(device)
    return {address: sorted(groups[address], key=lambda d: d.id) for address in sorted(groups)}


# Nomad takes a constraint's value for a number if it looks like one, and then it equals no text.
def _name(text: str) -> Fact:
    if _WHOLE_NUMBER.fullmatch(text):
        return Fact(whole=int(text))
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return Fact(real=float(text))
    return Fact(text=text)


def _id(text: str) -> Fact:
    # As a number it would be rounded, and so equal its neighbours.
    return Fact(text=str(uuid.UUID(text)) if parse_id(text) and _NUMBER.fullmatch(text) else text)


def _version(text: str) -> Fact:
    return Fact(text=text)  # which the `version` operator needs


#: By the attribute's name: the device's field, and how to publish it.
_ATTRIBUTES = {
    "model": ("model", _name),
    "shell": ("shell", _name),
    "interface": ("interface_id", _id),
    "function": ("function_id", _id),
    "driver": ("driver", _name),
    "driver_version": ("driver_version", _version),
}


def _shared(devices: Sequence[Device]) -> Iterator[tuple[str, Fact]]:
    """A job may get any device of a group, so an attribute has to be true of them all."""
    for name, (field, publish) in _ATTRIBUTES.items():
        text, *others = {getattr(device, field) for device in devices}
        if text and not others:
            yield name, publish(printable(text))


def _device(device: Device) -> Groups.Device:
    return Groups.Device(
        id=printable(device.id),
        healthy=device.healthy,
        reason=printable(str(device.fault or "")),
        place=Groups.Place(pci_address=device.pci.address) if device.pci else None,
    )


def fingerprint(offer: Offer) -> Groups:
    return Groups(
        groups=(
            Groups.Group(
                **address._asdict(),
                devices=map(_device, devices),
                attributes=dict(_shared(devices)),
            )
            for address, devices in grouped(offer).items()
        )
    )
