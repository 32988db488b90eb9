"""The node's cards as an operator is shown them, holders and all."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import asdict, evolve

from fpgaplugin import __version__
from fpgaplugin.cache import Card, CardReadings, Device, Reason
from fpgaplugin.node.condition import Stage
from fpgaplugin.node.lease import Lease
from fpgaplugin.node.status import Status, names_of
from fpgaplugin.reports import (
    CardReport,
    DeviceReport,
    Happening,
    HoldReport,
    NodeReport,
    SensorReport,
)
from fpgaplugin.tenant import PodName
from fpgaplugin.text import spellings


def _hold(lease: Lease) -> HoldReport:
    pods = sorted({holder.pod_name for holder in lease.holders})
    # A lease does not say which of several UIDs is whose.
    uid = min(lease.pods) if len(pods) == len(lease.pods) == 1 else ""
    return HoldReport(
        who=lease.who,
        pods=tuple(PodName(*pod, uid) for pod in pods),
        since=lease.since,
        waiting_for=lease.until,
    )


def _device(node: Status, device: Device) -> DeviceReport:
    fault, masked, upkeep = device.fault, device.masked, node.upkeep.get(device.key)
    return DeviceReport(
        id=device.id,
        resource=device.resource,
        reason=fault.reason if fault else None,
        detail=fault.detail if fault else None,
        masked_reason=masked.reason if masked else None,
        masked_detail=masked.detail if masked else None,
        loaded=tuple(design.name or design.function_id for design in node.loaded(device) if design),
        stage=upkeep.stage if upkeep else None,
        cleaned=upkeep.cleaned if upkeep else None,
        stage_detail=upkeep.detail if upkeep else None,
    )


def _card(node: Status, card: Card, devices: Sequence[Device]) -> CardReport:
    leases = {lease.key: lease for device in devices for lease in node.leases_on(device)}
    activity = node.readings.get(card.id, CardReadings()).activity
    return CardReport(
        id=card.id,
        parent=card.parent,
        serial=card.serial,
        driver=card.driver,
        model=card.model,
        shell=card.shell or (card.region.interface_id if card.region else None),
        numa_node=card.pci.numa_node if card.pci else None,
        temperature_celsius=node.temperature(devices[0]),
        in_use=activity.is_in_use if activity else None,
        devices=tuple(_device(node, device) for device in devices),
        holds=tuple(dict.fromkeys(map(_hold, leases.values()))),
    )


def _missing(node: Status) -> Iterator[CardReport]:
    cordons = node.state.cordoned_names()
    for card in node.state.missing(node.inventory):
        gone = "it was seen on this node and is gone"
        device = DeviceReport(id=card.id, reason=Reason.MISSING, detail=gone)
        if card.id in node.given_up:
            device = evolve(device, stage=Stage.GIVEN_UP, stage_detail=node.given_up[card.id])
        if card.id in cordons:
            device = evolve(device, masked_reason=Reason.MISSING, masked_detail=gone)
            device = evolve(device, reason=Reason.CORDONED, detail=cordons[card.id])
        # Its pods may still have it open.
        addresses = card.identity.addresses
        leases = (x for x in node.leases if any(key.startswith(addresses) for key in x.ports))
        yield CardReport(
            id=card.id,
            serial=card.identity.serial,
            driver=card.driver,
            model=card.model,
            devices=(device,),
            holds=tuple(map(_hold, leases)),
            names=tuple(spellings(card.identity.names)),
        )


def report_cards(node: Status) -> NodeReport:
    devices: dict[str, list[Device]] = {}
    for device in node.devices():
        devices.setdefault(device.card, []).append(device)
    present = (_card(node, node.inventory[card], its) for card, its in devices.items())
    return NodeReport(
        version=__version__, holders_known=bool(node.answering), cards=(*present, *_missing(node))
    )


def report_details(node: Status, history: Mapping[str, Sequence[tuple[float, str]]]) -> NodeReport:
    def detailed(card: CardReport) -> CardReport:
        readings = node.readings.get(card.id, CardReadings()).readings
        present = node.inventory.get(card.id)
        return evolve(
            card,
            names=tuple(dict.fromkeys(names_of(present))) if present else card.names,
            sensors=tuple(SensorReport(**asdict(reading)) for reading in readings),
            history=tuple(Happening(*each) for each in history.get(card.id, ())),
        )

    report = report_cards(node)
    return evolve(report, cards=tuple(map(detailed, report.cards)))
