"""Sensors in the kernel's common format, wherever beneath a card they are.

https://docs.kernel.org/hwmon/sysfs-interface.html
"""

import os
import re
from collections import Counter
from collections.abc import Iterator

from fpgaplugin.drivers import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Fault, Quantity, Reading, Reason

_CHIP = re.compile(r"hwmon\d+")
_INPUT = re.compile(r"(temp|power|in|curr|fan|energy)(\d+)_input")
# Folders that are large or numerous, and never hold a sensor.
_BARREN = re.compile(
    r"power|errors|msi_irqs|link|perf|[id]perf|net|drm|mtd|fpga_(manager|bridge)"
    r"|dfl-fme-(mgr|bridge|region).*|(dfl|intel-fpga)-port\.\d+"
)
_UNITS = {
    "temp": (Quantity.TEMPERATURE, 1e3),
    "power": (Quantity.POWER, 1e6),
    "in": (Quantity.VOLTAGE, 1e3),
    "curr": (Quantity.CURRENT, 1e3),
    "energy": (Quantity.ENERGY, 1e6),
    "fan": (Quantity.FAN, 1),
}
_LIMITS = ("min", "max", "crit", "emergency")


def _chips(folder: str) -> Iterator[tuple[str, set[str]]]:
    for path in sysfs.descend(folder, _BARREN):
        if _CHIP.fullmatch(os.path.basename(path)):
            yield path, set(sysfs.listing(path))


def _channels(files: set[str]) -> list[tuple[str, str]]:
    """Each sensor's kind (``temp``) and channel (``temp1``)."""
    found = sorted((m[1], int(m[2]), m[2]) for m in map(_INPUT.fullmatch, files) if m)
    return [(kind, kind + digits) for kind, _, digits in found]


def _label(chip: str, files: set[str], channel: str) -> str:
    name = f"{channel}_label"
    return (sysfs.label(f"{chip}/{name}") if name in files else None) or channel


def sensors(chip: str) -> Iterator[tuple[Quantity, float, str, str]]:
    """Each of a chip's sensors: its quantity, scale, files' prefix and a unique name."""
    files, seen = set(sysfs.listing(chip)), Counter[tuple[str, str]]()
    for kind, channel in _channels(files):
        name = _label(chip, files, channel)
        seen[kind, name] += 1
        count = seen[kind, name]
        yield *_UNITS[kind], f"{chip}/{channel}", name if count == 1 else f"{name} #{count}"


def readings(folder: str) -> Iterator[Reading]:
    """Every sensor beneath ``folder``. Newer boards keep theirs several levels down, on the BMC."""
    seen: Counter[tuple[str, ...]] = Counter()

    def unique(*name: str) -> str:
        seen[name] += 1
        return name[-1] if seen[name] == 1 else f"{name[-1]} #{seen[name]}"

    for chip, files in _chips(folder):
        source = unique(sysfs.label(f"{chip}/name") or "hwmon")
        for kind, channel in _channels(files):
            quantity, scale = _UNITS[kind]
            sensor = unique(source, kind, _label(chip, files, channel))
            if (value := sysfs.number(f"{chip}/{channel}_input")) is None:
                continue
            limits = {
                limit: bound / scale
                for limit in _LIMITS
                if f"{channel}_{limit}" in files
                and (bound := sysfs.number(f"{chip}/{channel}_{limit}"))
            }
            yield Reading(quantity, source, sensor, value / scale, limits)


def watch_temperature(
    probe: Probe, path: str, sensor: str, critical: float | None, scale: float = 1
) -> Fault | None:
    """Judge one sensor against the lower of its own critical limit and the configured one."""
    # A limit that was never set reads 0.
    limits = [
        bound for bound in (critical, probe.discovery.temperature_limit) if bound and bound > 0
    ]
    if not limits:
        return None
    limit = min(limits)
    fault = Fault(Reason.OVERHEATED, f"{sensor} has reached its limit of {limit:g} °C")

    def is_hot(text: sysfs.Attribute) -> bool | None:
        value = sysfs.as_number(text)
        return None if value is None else value / scale >= limit

    # No answer is no fault in itself: a board may list sensors that are not fitted.
    if (hot := probe.watch(path, is_hot)) is None:
        probe.not_ruled_out.add(fault)
    return fault if hot else None


def watch_temperatures(probe: Probe, folder: str) -> Fault | None:
    """Judge every temperature beneath ``folder`` that has a limit."""
    for chip, files in _chips(folder):
        for kind, channel in _channels(files):
            if kind == "temp":
                critical = (sysfs.number(f"{chip}/{channel}_crit") or 0) / 1e3
                sensor = _label(chip, files, channel)
                path = f"{chip}/{channel}_input"
                if fault := watch_temperature(probe, path, sensor, critical, 1e3):
                    return fault
    return None
