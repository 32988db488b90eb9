"""An Alveo's sensors, which XRT shows through hwmon with habits of its own.

Both functions have them. The management function reads the card. The user function asks the
management function through the mailbox, which writes a line to the kernel's log each time and
waits behind any xclbin that is being loaded, so it is used only where there is no other.
"""

import math
import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers.linux import hwmon, sysfs
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.drivers.xrt import functions, shells
from fpgaplugin.hardware import Card, Quantity

# In °C, for cards with an XMC, which show no limit of their own. xclmgmt warns above the first, and
# says that a card shuts down at 97. The second is ours, and lets a card go out of service before.
_DIE_LIMITS = {"max": 88.0, "crit": 92.0}
# In seconds. After each message both mailboxes poll their hardware flat out for about one.
_MAIL_REST = 3.0

_XMC = re.compile(r"xmc\..+")
_PROCESSOR = re.compile(r"processor_system\..+")
_DIE, _DIE_FILE = "FPGA TEMP", "xmc_fpga_temp"
# What clock scaling aims for, dressed as sensors.
_TARGETS = ("CS_TARGET_POWER", "CS_TARGET_TEMP")


def _chips(function: str | None) -> list[str]:
    return sysfs.matching(f"{function}/hwmon", hwmon.CHIP) if function else []


def _versal_scale(channel: str) -> float | None:
    """A Versal card's values are in base units, times a power of ten that each sensor gives."""
    exponent = sysfs.number(f"{channel}_unitm")
    return None if exponent is None or abs(exponent) > 12 else 10.0**-exponent


def _versal_limits(channel: str) -> dict[str, str]:
    """Its ``_max`` is the highest value seen, and no limit.

    The card's firmware sends fatal, critical and warning in that order, and XRT reads the three
    from one place too far. So ``upper_warn`` holds the critical level, ``upper_critical`` the
    warning level, and ``upper_fatal`` whatever follows. The values show whether it has done so.
    """
    warn, critical, fatal = (f"{channel}_upper_{name}" for name in ("warn", "critical", "fatal"))
    if (sysfs.number(warn) or 0) > (sysfs.number(critical) or math.inf):
        return {"max": critical, "crit": warn}
    return {"max": warn, "crit": critical, "emergency": fatal}


def _as_xrt_means_it(sensor: Sensor) -> Sensor:
    channel = sensor.path.removesuffix("_input")
    limits: dict[str, str | float] = {}
    if scale := _versal_scale(channel):
        limits |= _versal_limits(channel)
    elif sensor.name == _DIE:
        limits |= _DIE_LIMITS
    # Every card has the files of every sensor, and those that are not fitted read 0.
    return evolve(sensor, scale=scale or sensor.scale, limits=limits, optional=True)


def of_chip(user: str, management: str | None, only: Quantity | None = None) -> Iterator[Sensor]:
    """The source is the chip's address: hwmon's name is the shell's, and a U30 has two of it."""
    address = os.path.basename(user)
    chips = _chips(management) or (_chips(user) if functions.is_ready(user) else [])
    for number, chip in enumerate(chips, start=1):
        found = hwmon.of_chip(chip, address if number == 1 else f"{address} #{number}", only)
        yield from (_as_xrt_means_it(sensor) for sensor in found if sensor.name not in _TARGETS)


def _is_worth_asking(discovery: Discovery, card: Card, management: str | None) -> bool:
    """Whether to poll through the mailbox, which in a VM is only for an operator who has asked."""
    asked = discovery.temperature_limit or any(rule.limit for rule in card.sensor_rules)
    if management is None or (asked and not sysfs.matching(management, _XMC)):
        return bool(asked)
    # Where an Arm core runs the XMC's program, xclmgmt shows no sensor. Elsewhere they are only
    # away, as during an xclbin load, which is just when a question would have to wait.
    return card.resource == shells.U30 or bool(sysfs.matching(management, _PROCESSOR))


def thermometers(discovery: Discovery, card: Card, management: str | None) -> Iterator[Sensor]:
    is_direct = _chips(management) or functions.file_of(management, _XMC, _DIE_FILE)
    by_mail = not is_direct and _is_worth_asking(discovery, card, management)
    function = card.path if by_mail else management
    xmcs = sysfs.matching(function, _XMC) if function else []
    rest = _MAIL_REST if by_mail else 0
    if xmcs:
        path = f"{xmcs[0]}/{_DIE_FILE}"
        yield Sensor(Quantity.TEMPERATURE, card.id, _DIE, path, limits=_DIE_LIMITS, rest=rest)
    if (is_direct or by_mail) and (not xmcs or any(rule.limit for rule in card.sensor_rules)):
        others = of_chip(card.path, management, Quantity.TEMPERATURE)
        yield from (evolve(sensor, rest=rest) for sensor in others)


def unrecordable(user: str) -> tuple[str, ...]:
    """The starts of a user function's paths that are second-hand, and that no look would read."""
    management, is_ready = functions.management_of(user), functions.is_ready(user)
    barred = [f"{user}/hwmon/"] if _chips(management) or not is_ready else []
    if functions.file_of(management, functions.FIREWALL, "status"):
        barred.append(f"{user}/firewall.")
    for name in ("serial_num", _DIE_FILE):
        if functions.file_of(management, functions.CONTROLLER, name) or not is_ready:
            barred += (f"{folder}/{name}" for folder in sysfs.matching(user, functions.CONTROLLER))
    return tuple(barred)
