"""Intel cards under the out-of-tree ``intel-fpga`` driver that OPAE 1.x shipped with."""

import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers import hwmon, intel, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, Quantity, Reading

_CARD = re.compile(r"intel-fpga-dev\.[0-9]+")
_SPI = re.compile(r"spi-altera\..*")
_BMC_SENSOR = re.compile(r"sensor\d+")
_NOT_SENSORS = re.compile(r"power|statistics")
# By the `type` of an N3000's BMC sensor, whose values are all in thousandths.
_BMC_QUANTITIES = {
    "temperature": Quantity.TEMPERATURE,
    "power": Quantity.POWER,
    "voltage": Quantity.VOLTAGE,
    "current": Quantity.CURRENT,
}


def _read_interface(probe: Probe, fme: str) -> str | Fault:
    return probe.watch(
        f"{fme}/pr/interface_id", lambda id_: intel.interpret_id("interface_id", id_)
    )


LAYOUT = intel.Layout(
    driver="opae",
    class_name="fpga",
    module="intel_fpga_pci",
    port=re.compile(r"intel-fpga-port\.[0-9]+"),
    fme=re.compile(r"intel-fpga-fme\.[0-9]+"),
    read_interface=_read_interface,
    locked_registers={
        "fme_errors": "fme-errors/errors",
        "pcie0_errors": "pcie0_errors",
        "pcie1_errors": "pcie1_errors",
    },
)


def _bmc_sensors(fme: str) -> Iterator[tuple[str, Quantity, str]]:
    """The folder, quantity and name of each sensor that this driver keeps outside hwmon."""
    for bus in sysfs.matching(fme, _SPI):
        for path in sysfs.descend(bus, _NOT_SENSORS):
            folder = os.path.basename(path)
            kind = sysfs.label(f"{path}/type") if _BMC_SENSOR.fullmatch(folder) else None
            if quantity := _BMC_QUANTITIES.get((kind or "").lower()):
                yield path, quantity, sysfs.label(f"{path}/name") or folder


def _watch_temperatures(probe: Probe, fme: str) -> Fault | None:
    # threshold2 is where the card stops its function, which DFL calls temp1_crit.
    critical = sysfs.number(f"{fme}/thermal_mgmt/threshold2")
    path = f"{fme}/thermal_mgmt/temperature"
    fault = hwmon.watch_temperature(probe, path, "the temperature", critical)
    for path, quantity, name in _bmc_sensors(fme):
        if fault is None and quantity is Quantity.TEMPERATURE:
            fatal = (sysfs.number(f"{path}/high_fatal") or 0) / 1e3
            fault = hwmon.watch_temperature(probe, f"{path}/value", name, fatal, 1e3)
    return fault


def read(probe: Probe, folder: str) -> Card | None:
    if not _CARD.fullmatch(os.path.basename(folder)):
        return None
    card = intel.read_card(probe, folder, LAYOUT)
    if card.region and card.fault is None:
        return evolve(card, fault=_watch_temperatures(probe, card.region.path))
    return card


def _limits(
    folder: str, files: dict[str, str], base: int = 10, scale: float = 1
) -> dict[str, float]:
    found = {limit: sysfs.number(f"{folder}/{name}", base) for limit, name in files.items()}
    return {limit: bound / scale for limit, bound in found.items() if bound}


def readings(card: Card) -> Iterator[Reading]:
    if card.region:
        fme = card.region.path
        thresholds = {"max": "threshold1", "crit": "threshold2"}
        if (degrees := sysfs.number(f"{fme}/thermal_mgmt/temperature")) is not None:
            limits = _limits(f"{fme}/thermal_mgmt", thresholds | {"emergency": "threshold_trip"})
            yield Reading(Quantity.TEMPERATURE, "thermal_mgmt", "temperature", degrees, limits)
        if (watts := sysfs.number(f"{fme}/power_mgmt/consumed", 16)) is not None:
            limits = _limits(f"{fme}/power_mgmt", thresholds, base=16)
            yield Reading(Quantity.POWER, "power_mgmt", "consumed", watts, limits)
        for path, quantity, name in _bmc_sensors(fme):
            if (value := sysfs.number(f"{path}/value")) is not None:
                limits = _limits(path, {"max": "high_warn", "crit": "high_fatal"}, scale=1e3)
                yield Reading(quantity, "bmc", name, value / 1e3, limits)
    yield from intel.readings(card, LAYOUT)
