"""Intel cards under the out-of-tree ``intel-fpga`` driver that OPAE 1.x shipped with."""

import os
import re
from collections.abc import Iterable, Iterator

from fpgaplugin.drivers.driver import Recordable
from fpgaplugin.drivers.intel.card import IntelDriver, interpret_id, recordable_files
from fpgaplugin.drivers.linux import hwmon, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Fault, Quantity

_CARD = re.compile(r"intel-fpga-dev\.[0-9]+")
_BMC_SENSOR = re.compile(r"sensor\d+")
# By the `type` of an N3000's BMC sensor, whose values are all in thousandths.
_BMC_QUANTITIES = {
    "temperature": Quantity.TEMPERATURE,
    "power": Quantity.POWER,
    "voltage": Quantity.VOLTAGE,
    "current": Quantity.CURRENT,
}
_LOCKED_REGISTERS = {
    "fme_errors": "fme-errors/errors",
    "pcie0_errors": "pcie0_errors",
    "pcie1_errors": "pcie1_errors",
}


def _limits(folder: str, **files: str) -> dict[str, str]:
    return {limit: f"{folder}/{name}" for limit, name in files.items()}


def _fme_sensors(fme: str) -> Iterator[Sensor]:
    # threshold2 is where the card stops its function, which DFL calls temp1_crit.
    thresholds = {"max": "threshold1", "crit": "threshold2"}
    thermal, power = f"{fme}/thermal_mgmt", f"{fme}/power_mgmt"
    limits, path = (
        _limits(thermal, **thresholds, emergency="threshold_trip"),
        f"{thermal}/temperature",
    )
    yield Sensor(
        Quantity.TEMPERATURE, "thermal_mgmt", "temperature", path, limits=limits, on_die=True
    )
    limits, path = _limits(power, **thresholds), f"{power}/consumed"
    yield Sensor(Quantity.POWER, "power_mgmt", "consumed", path, base=16, limits=limits)


def _bmc_sensors(folders: Iterable[str]) -> Iterator[Sensor]:
    """The sensors that this driver keeps outside hwmon."""
    for path in folders:
        folder = os.path.basename(path)
        kind = sysfs.label(f"{path}/type") if _BMC_SENSOR.fullmatch(folder) else None
        if quantity := _BMC_QUANTITIES.get((kind or "").lower()):
            name = sysfs.label(f"{path}/name") or folder
            limits = _limits(path, max="high_warn", crit="high_fatal")
            yield Sensor(quantity, "bmc", name, f"{path}/value", scale=1e3, limits=limits)


class Opae(IntelDriver):
    name = "opae"
    folder = "class/fpga"
    pci_driver = "intel-fpga-pci"
    kernel_drivers = frozenset({pci_driver})
    modules = ("intel_fpga_pci", "intel_fpga_afu", "intel_fpga_fme")
    subsystems = frozenset({"fpga"})
    port_name = re.compile(r"intel-fpga-port\.[0-9]+")
    fme_name = re.compile(r"intel-fpga-fme\.[0-9]+")
    sensor_folder = re.compile(f"{hwmon.CHIP.pattern}|{_BMC_SENSOR.pattern}")
    part_names = (port_name.pattern, fme_name.pattern, _CARD.pattern)
    programming_nodes = (fme_name.pattern,)
    locked_registers = _LOCKED_REGISTERS
    # As DFL's, and then the status that the driver writes back.
    port_pr = 0xB580, "=IIIIQ8x"
    port_reset, port_error_clearer = 0xB540, "clear"
    recordable = Recordable(
        files=recordable_files("intel-fpga")
        | {
            r"intel-fpga-fme\.\d+/pr": r"interface_id",
            r"(thermal|power)_mgmt": r"temperature|consumed|threshold(1|2|_trip)",
            r"sensor\d+": r"name|type|value|high_(warn|fatal)",
        },
        links=(r"intel-fpga-(port|fme)\.\d+/driver", r"fpga/[^/]+/device"),
        sensors=(r"(sensor\d+|\w+_mgmt)/[^/]+",),
        elsewhere=("module/intel_fpga_pci/version",),
    )

    def read(self, probe: Probe, path: str) -> Card | None:
        return self.read_card(probe, path) if _CARD.fullmatch(os.path.basename(path)) else None

    def read_interface(self, probe: Probe, fme: str) -> str | Fault:
        return probe.watch(f"{fme}/pr/interface_id", lambda id_: interpret_id("interface_id", id_))

    def sensors(self, card: Card, only: Quantity | None = None) -> Iterator[Sensor]:
        if card.region:
            for found in (_fme_sensors(card.region.path), _bmc_sensors(card.sensor_folders)):
                yield from (sensor for sensor in found if only in (None, sensor.quantity))
        yield from super().sensors(card, only)
