"""Sensors in the kernel's common format, wherever beneath a card they are.

https://docs.kernel.org/hwmon/sysfs-interface.html
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Quantity

CHIP = re.compile(r"hwmon\d+")
_FILE = re.compile(r"(temp|power|in|curr|fan|energy)(\d+)_(\w+)")
_UNITS = {
    "temp": (Quantity.TEMPERATURE, 1e3),
    "power": (Quantity.POWER, 1e6),
    "in": (Quantity.VOLTAGE, 1e3),
    "curr": (Quantity.CURRENT, 1e3),
    "energy": (Quantity.ENERGY, 1e6),
    "fan": (Quantity.FAN, 1),
}
_LIMITS = ("min", "max", "crit", "emergency")


def _numbered(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name} #{seen[name]}"


def of_chip(
    chip: str, source: str, only: Quantity | None = None, having: tuple[str, ...] = ("input",)
) -> Iterator[Sensor]:
    """A chip's sensors, each under a name that no other of its quantity has.

    A channel is a sensor if it has a file with one of the endings in ``having``.
    """
    files, seen = set(sysfs.listing(chip)), {kind: Counter[str]() for kind in _UNITS}
    found = (m for m in map(_FILE.fullmatch, files) if m and m[3] in having)
    channels = sorted({(m[1], int(m[2]), m[2]) for m in found})
    for kind, _, digits in channels:
        channel, (quantity, scale) = kind + digits, _UNITS[kind]
        if only in (None, quantity):
            label = sysfs.label(f"{chip}/{channel}_label") if f"{channel}_label" in files else None
            limits = {n: f"{chip}/{channel}_{n}" for n in _LIMITS if f"{channel}_{n}" in files}
            name, path = _numbered(label or channel, seen[kind]), f"{chip}/{channel}_input"
            yield Sensor(quantity, source, name, path, scale=scale, limits=limits)


def among(folders: Iterable[str], only: Quantity | None = None) -> Iterator[Sensor]:
    """The sensors of those of these folders that are chips."""
    chips, seen = (
        (path for path in folders if CHIP.fullmatch(os.path.basename(path))),
        Counter[str](),
    )
    for chip in chips:
        yield from of_chip(chip, _numbered(sysfs.label(f"{chip}/name") or "hwmon", seen), only)


def beneath(folder: str, only: Quantity | None = None) -> Iterator[Sensor]:
    """Every sensor of a device. Newer boards keep theirs many levels down, on the BMC."""
    return among(sysfs.descend(folder), only)
