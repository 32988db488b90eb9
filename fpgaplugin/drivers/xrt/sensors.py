"""An Alveo's sensors, which XRT shows through hwmon with habits of its own.

Both functions have them. The management function reads the card. The user function asks the
management function through the mailbox, which writes a line to the kernel's log each time and
waits behind any xclbin that is being loaded, so it is used only where there is no other.
"""

import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers.linux import hwmon, sysfs
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Quantity

# In °C, for cards with an XMC, which do not show a limit of their own. XRT logs a warning above
# the first. The second is ours: just under the 100 to 107 at which an Alveo cuts its power.
_DIE_LIMITS = {"max": 88.0, "crit": 97.0}

_XMC = re.compile(r"xmc\..+")
_DIE = "FPGA TEMP"
# What clock scaling aims for, dressed as sensors.
_TARGETS = ("CS_TARGET_POWER", "CS_TARGET_TEMP")
# On Versal cards, whose `_max` is the highest value seen and no limit.
_VERSAL_LIMITS = {"max": "upper_warn", "crit": "upper_critical", "emergency": "upper_fatal"}


def _chips(function: str | None) -> list[str]:
    return sysfs.matching(f"{function}/hwmon", hwmon.CHIP) if function else []


def _versal_scale(channel: str) -> float | None:
    """A Versal card's values are in base units, times a power of ten that each sensor gives."""
    exponent = sysfs.number(f"{channel}_unitm")
    return None if exponent is None or abs(exponent) > 12 else 10.0**-exponent


def _as_xrt_means_it(sensor: Sensor) -> Sensor:
    channel = sensor.path.removesuffix("_input")
    limits: dict[str, str | float] = {}
    if scale := _versal_scale(channel):
        limits |= {name: f"{channel}_{file}" for name, file in _VERSAL_LIMITS.items()}
    elif sensor.name == _DIE:
        limits |= _DIE_LIMITS
    # Every card has the files of every sensor, and those that are not fitted read 0.
    return evolve(sensor, scale=scale or sensor.scale, limits=limits, optional=True)


def of_chip(user: str, management: str | None, only: Quantity | None = None) -> Iterator[Sensor]:
    """The source is the chip's address: hwmon's name is the shell's, and a U30 has two of it."""
    address = os.path.basename(user)
    for number, chip in enumerate(_chips(management) or _chips(user), start=1):
        found = hwmon.of_chip(chip, address if number == 1 else f"{address} #{number}", only)
        yield from (_as_xrt_means_it(sensor) for sensor in found if sensor.name not in _TARGETS)


def thermometers(discovery: Discovery, card: Card, management: str | None) -> Iterator[Sensor]:
    direct = management is not None and bool(_chips(management) or sysfs.matching(management, _XMC))
    asked = discovery.temperature_limit or any(rule.limit for rule in card.sensor_rules)
    if not direct and not asked:
        return  # the mailbox is polled only for an operator who has asked
    xmcs = sysfs.matching(management if management and direct else card.path, _XMC)
    if xmcs:
        path = f"{xmcs[0]}/xmc_fpga_temp"
        yield Sensor(Quantity.TEMPERATURE, card.id, _DIE, path, limits=_DIE_LIMITS)
    if not xmcs or any(rule.limit for rule in card.sensor_rules):
        yield from of_chip(card.path, management, Quantity.TEMPERATURE)
