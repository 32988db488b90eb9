"""An Alveo's sensors, which XRT shows through hwmon with habits of its own.

Both functions have them. The management function reads the card. The user function asks the
management function through the mailbox, which writes a line to the kernel's log each time and
waits behind any xclbin that is being loaded, so it is used only where there is no other.
"""

import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers import hwmon, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Fault, Quantity, Reading

# In °C, for cards with an XMC, which do not show a limit of their own. XRT logs a warning above
# the first. The second is ours: just under the 100 to 107 at which an Alveo cuts its power.
_DIE_LIMITS = {"max": 88.0, "crit": 97.0}

_XMC = re.compile(r"xmc\..+")
_CHIP = re.compile(r"hwmon\d+")
# What clock scaling aims for, dressed as sensors.
_TARGETS = ("CS_TARGET_POWER", "CS_TARGET_TEMP")
# On Versal cards, whose `_max` is the highest value seen and no limit.
_VERSAL_LIMITS = {"max": "upper_warn", "crit": "upper_critical", "emergency": "upper_fatal"}


def _chips(function: str | None) -> list[str]:
    return sysfs.matching(f"{function}/hwmon", _CHIP) if function else []


def _versal_scale(channel: str) -> float | None:
    """A Versal card's values are in base units, times a power of ten that each sensor gives."""
    exponent = sysfs.number(f"{channel}_unitm")
    return None if exponent is None or abs(exponent) > 12 else 10.0**-exponent


def watch_temperature(probe: Probe, user: str, management: str | None) -> Fault | None:
    direct = management is not None and bool(_chips(management) or sysfs.matching(management, _XMC))
    if not direct and probe.discovery.temperature_limit is None:
        return None  # the mailbox is polled only for an operator who has asked
    function = management if management and direct else user
    for xmc in sysfs.matching(function, _XMC):
        path = f"{xmc}/xmc_fpga_temp"
        return hwmon.watch_temperature(probe, path, "the FPGA", _DIE_LIMITS["crit"])
    for chip in _chips(function):
        for quantity, scale, channel, sensor in hwmon.sensors(chip):
            if quantity is Quantity.TEMPERATURE:
                scale = _versal_scale(channel) or scale
                critical = (sysfs.number(f"{channel}_upper_critical") or 0) / scale
                path = f"{channel}_input"
                if fault := hwmon.watch_temperature(probe, path, sensor, critical, scale):
                    return fault
    return None


def _sensor_readings(chip: str, source: str) -> Iterator[Reading]:
    for quantity, scale, channel, sensor in hwmon.sensors(chip):
        # Every card has the files of every sensor, and those that are not fitted read 0.
        if sensor in _TARGETS or not (value := sysfs.number(f"{channel}_input")):
            continue
        reading = Reading(quantity, source, sensor, value / scale)
        if versal := _versal_scale(channel):
            bounds = {name: sysfs.number(f"{channel}_{f}") for name, f in _VERSAL_LIMITS.items()}
            limits = {name: bound / versal for name, bound in bounds.items() if bound}
            reading = evolve(reading, value=value / versal, limits=limits)
        elif sensor == "FPGA TEMP":
            reading = evolve(reading, limits=_DIE_LIMITS)
        yield reading


def readings(user: str, management: str | None) -> Iterator[Reading]:
    """The source is the chip's address: hwmon's name is the shell's, and a U30 has two of it."""
    address = os.path.basename(user)
    for number, chip in enumerate(_chips(management) or _chips(user), start=1):
        yield from _sensor_readings(chip, address if number == 1 else f"{address} #{number}")
