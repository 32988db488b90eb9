"""The Alveo V80 under AMD's ``ami`` driver.

https://github.com/Xilinx/AVED/tree/main/sw/AMI/driver
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from fpgaplugin.drivers.ami import card as reading
from fpgaplugin.drivers.ami import sensors
from fpgaplugin.drivers.ami.nodes import TABLE
from fpgaplugin.drivers.driver import Driver, Recordable
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, PciFunction, Quantity

if TYPE_CHECKING:
    from fpgaplugin.drivers.linux.host import Host
    from fpgaplugin.drivers.operations import Upkeep
    from fpgaplugin.drivers.simulation import Simulation


class Ami(Driver):
    name = "ami"
    kernel_drivers = frozenset({"ami"})
    yields_to_rules = True
    subsystems = frozenset({"ami"})
    part_names = (r"ami[1-9]\d*",)
    recordable = Recordable(
        files={
            sysfs.PCI_ADDRESS.pattern: r"dev_state|logic_uuid|product_name|board_serial",
            r"hwmon\d+": r"[a-z]+\d+_(lcrit|lcrit_alarm|(input_)?highest)",
        },
        serials=(r"board_serial",),
        elsewhere=(TABLE, reading.VERSION),
    )

    def read(self, probe: Probe, path: str) -> Card | None:
        return reading.read(probe, path)

    def thermometers(self, discovery: Discovery, card: Card) -> Iterator[Sensor]:
        return sensors.of_function(card.path, Quantity.TEMPERATURE)

    def readings(self, card: Card) -> Iterator[Sensor]:
        return sensors.of_function(card.path)

    def model(self, function: PciFunction) -> str | None:
        return reading.known_model(function)

    def unrecordable(self, function: str) -> tuple[str, ...]:
        is_ours = sysfs.link_name(f"{function}/driver") in self.kernel_drivers
        return sensors.deadly_inputs(function) if is_ours else ()

    def upkeep(self, host: "Host", card: Card) -> "Upkeep":
        from fpgaplugin.drivers.ami.upkeep import AmiUpkeep

        return AmiUpkeep(host.discovery.dev_root)

    def simulations(self) -> "Mapping[str, Simulation]":
        from fpgaplugin.drivers.ami.simulated import V80

        return {self.name: V80}


DRIVERS = (Ami(),)
