"""PCI functions that a rule in the config file calls cards: on XDMA, UIO, VFIO or any driver.

Nothing is known of the design, so a function is healthy if it has a driver and nodes, answers on
the bus, and is not too hot by any hwmon sensor that it has.
"""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.drivers.custom import nodes
from fpgaplugin.drivers.driver import Driver
from fpgaplugin.drivers.linux import hwmon, pci, sysfs, vfio
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.rules import CardRule, OneCard
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Fault, Port, Quantity, Reason

if TYPE_CHECKING:
    from fpgaplugin.drivers.linux.host import Host
    from fpgaplugin.drivers.operations import Upkeep


def _read_port(
    probe: Probe, port: Port, rule: CardRule, driver: str | None, names: list[str]
) -> tuple[Port, str | None]:
    """A function's nodes, and the IOMMU group that they stand for if it is under VFIO."""
    group = None
    if driver is None:
        cure = "load its driver, or bind it to vfio-pci"
        unbound = Fault(Reason.INCOMPLETE, f"{port.name} has no driver", cure=cure)
        return evolve(port, fault=unbound), None
    if vfio.is_driver(driver):
        port, group = vfio.read_port(probe, port)
    else:
        port = evolve(port, nodes=tuple(map(probe.node, filter(nodes.is_plain, names))))
        if not port.nodes and not rule.nodes:
            port = evolve(port, fault=nodes.none_made(port, driver))
    return nodes.as_ruled(probe, port, rule), group


def _card_of(rule: CardRule | None, function: str) -> str | None:
    """What is the same for all the functions that rules make one card of."""
    if rule is None or rule.one_card is None:
        return None
    return f"{rule.resource} {pci.slot_of(function) if rule.one_card is OneCard.SLOT else 'all'}"


class Custom(Driver):
    name = "custom"
    subsystems = frozenset({"vfio", "uio"})

    def __init__(self, built_in: Sequence[Driver]) -> None:
        self._built_in = built_in

    def read(self, probe: Probe, path: str) -> Card | None:
        rule = probe.discovery.rule_for(path)
        if rule is None or not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
            return None
        driver = probe.watch_for(lambda: sysfs.link_name(f"{path}/driver"))
        if self._is_taken(driver):
            return None
        function, names = pci.read(path), nodes.beneath(path)
        port, group = _read_port(probe, pci.as_port(function), rule, driver, names)
        size = None
        if whole := _card_of(rule, path):
            port, group = evolve(port, group=group), whole
            size = self._count(probe, path, rule)
        return Card(
            id=function.address,
            driver=self.name,
            path=path,
            model=rule.model,
            pci=function,
            ports=(port,),
            # The port's fault is the card's too, so that the cache remembers which group it was in.
            fault=pci.watch_answering(probe, path) or port.fault,
            whole=True,
            resource=rule.resource,
            driver_version=sysfs.label(f"{path}/driver/module/version"),
            parent=next(filter(None, (other.card_of(path) for other in self._built_in)), None),
            group=group,
            group_size=size,
            remarks=tuple(nodes.left_out(name) for name in names if not nodes.is_plain(name)),
        )

    def _is_taken(self, driver: str | None) -> bool:
        return any(driver in o.kernel_drivers and not o.yields_to_rules for o in self._built_in)

    def _count(self, probe: Probe, function: str, rule: CardRule) -> int:
        """How many functions its card should have, read or not, and bound or not."""
        discovery, card = probe.discovery, _card_of(rule, function)
        bus = f"{discovery.sysfs_root}/bus/pci/devices"
        links = probe.watch_for(lambda: sysfs.matching(bus, sysfs.PCI_ADDRESS))
        # One that is bound later joins the card, and no event of this function's says so.
        probe.watch_for(lambda: [sysfs.link_name(f"{link}/driver") for link in links])
        members = [
            path
            for path in map(sysfs.follow, links)
            if _card_of(discovery.rule_for(path, once_bound=True), path) == card
            and not self._is_taken(sysfs.link_name(f"{path}/driver"))
        ]
        # Losing one must not leave half a card on offer. Virtual ones come and go by design.
        seen = probe.memory.setdefault(f"{__name__} {discovery.custom_cards}", set())
        assert isinstance(seen, set)
        virtual = [path for path in members if os.path.islink(f"{path}/physfn")]
        seen.update(path for path in members if path not in virtual)
        if not seen:  # the rules pick only virtual ones, so those are what `functions` counts
            return max(rule.functions or 0, len(virtual))
        return max(rule.functions or 0, len(seen)) + len(virtual)

    def objection_to_group(self, members: Sequence[Card]) -> Fault | None:
        size = max(member.group_size or 0 for member in members)
        if len(members) >= size:
            return None
        detail = f"only {len(members)} of its {size} functions are on the bus with their driver"
        cure = "see in `lspci -k` which is absent or has no driver, and rescan or bind it"
        return Fault(Reason.INCOMPLETE, detail, cure=cure)

    def thermometers(self, discovery: Discovery, card: Card) -> Iterator[Sensor]:
        return hwmon.beneath(card.path, Quantity.TEMPERATURE)

    def readings(self, card: Card) -> Iterator[Sensor]:
        for port in card.ports:
            for sensor in hwmon.beneath(port.path):
                # The functions of one card can have chips of one name.
                several = len(card.ports) > 1
                yield evolve(sensor, source=f"{port.name} {sensor.source}") if several else sensor

    def upkeep(self, host: "Host", card: Card) -> "Upkeep":
        from fpgaplugin.drivers.custom.upkeep import FunctionUpkeep

        return FunctionUpkeep(host.discovery.dev_root)
