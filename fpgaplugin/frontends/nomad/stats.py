"""Sensor readings as Nomad's device statistics."""

from collections.abc import Mapping

from fpgaplugin.cache import Card, CardReadings, Device, Quantity, Reading, Snapshot
from fpgaplugin.frontends.nomad.groups import grouped
from fpgaplugin.text import printable
from fpgaplugin.wire.nomad_device_pb2 import Figure, Report

#: Each measurement's unit, that unit in base units, and the limit to show it against.
_MEASUREMENTS = {
    Quantity.TEMPERATURE: ("C", 1, "crit"),
    Quantity.POWER: ("W", 1, "crit"),
    Quantity.VOLTAGE: ("V", 1, None),
    Quantity.CURRENT: ("A", 1, None),
    Quantity.ENERGY: ("J", 1, None),
    Quantity.FAN: ("rpm", 1, None),
    Quantity.THROTTLE: ("", 1, None),
    Quantity.LINK_SPEED: ("GT/s", 1e9, "max"),
    Quantity.LINK_WIDTH: ("lanes", 1, "max"),
}
_LARGEST_WHOLE = 2**63 - 1


def _figure(reading: Reading) -> Figure:
    figure = Figure()
    if reading.quantity in _MEASUREMENTS:
        figure.unit, scale, limit = _MEASUREMENTS[reading.quantity]
        figure.real.value = reading.value / scale
        if limit is not None and limit in reading.limits:
            figure.real_limit.value = reading.limits[limit] / scale
    elif reading.quantity is Quantity.ERROR_BITS:
        figure.text.value = hex(int(reading.value))  # all 64 bits may be set
    else:
        figure.whole.value = max(0, min(int(reading.value), _LARGEST_WHOLE))
    return figure


def _device(device: Device, card: Card, taken: CardReadings) -> Report.Device:
    neighbours = {port.name for port in card.ports if port.key not in device.ports}
    readings = [reading for reading in taken.readings if reading.source not in neighbours]
    stats = Report.Device()
    stats.taken_at.GetCurrentTime()
    stats.tree.figures["sensors-up"].flag.value = taken.complete
    for reading in readings:
        source = stats.tree.branches[reading.quantity.value].branches[printable(reading.source)]
        source.figures[printable(reading.sensor)].CopyFrom(_figure(reading))
    if temperatures := [r for r in readings if r.quantity is Quantity.TEMPERATURE]:
        stats.summary.CopyFrom(_figure(max(temperatures, key=lambda reading: reading.value)))
    else:
        stats.summary.text.value = "no temperature"
    return stats


def report(snapshot: Snapshot, cards: Mapping[str, CardReadings]) -> Report:
    groups = [
        Report.Group(
            **address._asdict(),
            devices={
                printable(d.id): _device(
                    d, snapshot.inventory[d.card], cards.get(d.card, CardReadings())
                )
                for d in devices
            },
        )
        for address, devices in grouped(snapshot.offer).items()
    ]
    # The agent ignores a report with no group, and would go on showing the last card that left.
    return Report(groups=groups or [Report.Group(type="fpga")])
