"""AMD Alveo cards and AWS F1 slots under XRT's ``xocl`` and ``xclmgmt`` drivers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from fpgaplugin.drivers.driver import Driver, Obstacle, Recordable
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.drivers.xrt import (
    activity,
    cures,
    debugging,
    functions,
    health,
    models,
    occupancy,
    sensors,
)
from fpgaplugin.drivers.xrt import card as reading
from fpgaplugin.hardware import Activity, Card, Fault, Node, PciFunction, Port, Reason

if TYPE_CHECKING:
    from fpgaplugin.drivers.images import ImageFormat
    from fpgaplugin.drivers.linux.host import Host
    from fpgaplugin.drivers.operations import Programming, Upkeep
    from fpgaplugin.drivers.simulation import Simulation


class Xrt(Driver):
    name = "xrt"
    kernel_drivers = frozenset({"xocl", "xclmgmt"})
    subsystems = frozenset({"xrt_user", "xrt_mgmt"})
    part_names = (r"xclmgmt\d+",)
    vendors = models.VENDORS
    # Not `error`, which clears on reading.
    recordable = Recordable(
        files={
            sysfs.PCI_ADDRESS.pattern: (
                r"(user|mgmt)_pf|instance|ready|mfg|recovery|dev_offline|shutdown|device_bad_state"
                r"|board_name|xclbinuuid|interface_uuids"
            ),
            r"hwmon\d+": r"[a-z]+\d+_(unitm|upper_(warn|critical|fatal))",
            r"rom\.[^/]+": r"VBNV|timestamp|uuid",
            r"mailbox\.[^/]+": r"recv_metrics",
            r"(xmc|hwmon_sdm)\.[^/]+": r"serial_num|xmc_fpga_temp",
            r"firewall\.[^/]+": r"status",
        },
        serials=(r"serial_num",),
        sensors=(r"xmc_\w+",),
        elsewhere=("module/xocl/version", "module/xclmgmt/version"),
    )

    def read(self, probe: Probe, path: str) -> Card | None:
        return reading.read(probe, path)

    def thermometers(self, discovery: Discovery, card: Card) -> Iterator[Sensor]:
        return sensors.thermometers(discovery, card, functions.management_of(card.path))

    def readings(self, card: Card) -> Iterator[Sensor]:
        for port in card.ports:
            yield from sensors.of_chip(port.path, functions.management_of(port.path))

    def activity(self, card: Card) -> Activity | None:
        return activity.read(card)

    def debug_nodes(self, probe: Probe, card: Card) -> list[Node]:
        return debugging.nodes(probe, card.path)

    def current_nodes(self, port: Port) -> tuple[Node, ...] | None:
        return reading.current_nodes(port)

    def objection_to_group(self, members: Sequence[Card]) -> Fault | None:
        return reading.objection_to_group(members)

    def recognises(self, function: PciFunction) -> bool:
        return function.vendor_id == models.AMD or models.is_xrt_card(function)

    def binding(self, function: PciFunction) -> str | None:
        return cures.MODULES if models.is_xrt_card(function) else None

    def obstacle(self, function: PciFunction) -> Obstacle | None:
        if not models.has_factory_id(function):
            return None
        cause = "it runs its factory image, which has no user function"
        return Obstacle(Reason.FACTORY_IMAGE, cause, cures.flash(function.address))

    def unrecordable(self, function: str) -> tuple[str, ...]:
        if os.path.exists(f"{function}/mgmt_pf"):
            # Here, to read the interfaces can make xclmgmt load the shell's device tree.
            names = ["interface_uuids"] + ["recovery"] * (not health.may_be_in_recovery(function))
            return tuple(f"{function}/{name}" for name in names)
        return sensors.unrecordable(function) if os.path.exists(f"{function}/user_pf") else ()

    def loaded_functions(self, card: Card) -> dict[str, str]:
        ready = (port for port in card.ports if functions.is_ready(port.path))
        loaded = {port.key: occupancy.xclbin_uuid(port.path) for port in ready}
        return {key: uuid for key, uuid in loaded.items() if isinstance(uuid, str)}

    def programming(self) -> "Programming":
        from fpgaplugin.drivers.xrt.programming import XrtProgramming

        return XrtProgramming()

    def upkeep(self, host: "Host", card: Card) -> "Upkeep":
        from fpgaplugin.drivers.xrt.upkeep import XrtUpkeep

        return XrtUpkeep(host, card)

    def image_formats(self) -> "Sequence[ImageFormat]":
        from fpgaplugin.drivers.xrt.xclbin import FORMATS

        return FORMATS

    def simulations(self) -> "Mapping[str, Simulation]":
        from fpgaplugin.drivers.xrt.simulated import ALVEO

        return {self.name: ALVEO}


DRIVERS = (Xrt(),)
