"""The card's hwmon chip, which departs from the kernel's conventions in two ways.

- ``_max`` is the warning level, ``_lcrit`` the upper critical limit, and ``_crit`` the fatal one.
- Reading an ``_input`` that is at its critical limit makes the driver send SIGBUS to the card's
  applications. Its alarm and its peak can be read with no such effect.
"""

from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers.linux import hwmon, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Quantity

_CHIP_NAME = "Alveo"
_DIES = ("Device", "FPGA_Temp")
_LIMITS = {"max": "max", "crit": "lcrit", "emergency": "crit"}


def _channels(function: str, only: Quantity | None = None) -> Iterator[tuple[str, Sensor]]:
    """Each with what its files' paths start with. A snapshot lacks an input that is in alarm."""
    for chip in sysfs.matching(f"{function}/hwmon", hwmon.CHIP):
        if sysfs.label(f"{chip}/name") == _CHIP_NAME:
            for sensor in hwmon.of_chip(chip, _CHIP_NAME, only, having=("input", "lcrit_alarm")):
                yield sensor.path.removesuffix("input"), sensor


def _is_in_alarm(stem: str) -> bool:
    return sysfs.number(f"{stem}lcrit_alarm") == 1


def of_function(function: str, only: Quantity | None = None) -> Iterator[Sensor]:
    for stem, sensor in _channels(function, only):
        peak = "input_highest" if sensor.quantity is Quantity.POWER else "highest"
        yield evolve(
            sensor,
            path=stem + peak if _is_in_alarm(stem) else sensor.path,
            limits={
                usual: stem + its
                for usual, its in _LIMITS.items()
                if sysfs.number(stem + its) is not None
            },
            on_die=sensor.name in _DIES,
        )


def watch_alarms(probe: Probe, function: str) -> None:
    """The poll goes in order, so it stops at an alarm before it comes to that sensor's input."""
    for stem, _ in _channels(function, Quantity.TEMPERATURE):
        probe.watch(f"{stem}lcrit_alarm", sysfs.as_number)


def deadly_inputs(function: str) -> tuple[str, ...]:
    return tuple(sensor.path for stem, sensor in _channels(function) if _is_in_alarm(stem))
