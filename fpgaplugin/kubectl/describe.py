"""``describe card``"""

from collections.abc import Iterator, Sequence

from fpgaplugin.kubectl.cards import health_of, stage_of
from fpgaplugin.kubectl.output import NOTHING, Columns, age, timestamp
from fpgaplugin.reports import CardReport, DeviceReport, NodeReport, SensorReport

_UNITS = {
    "temperature": "C",
    "power": "W",
    "voltage": "V",
    "current": "A",
    "energy": "J",
    "fan": "rpm",
    "link-speed": "GT/s",
    "link-width": "lanes",
}


def _section(title: str, headings: Sequence[str], rows: list[list[str | None]]) -> list[str]:
    return [f"{title}:", *(Columns().lines([headings, *rows], "  ") if rows else [f"  {NOTHING}"])]


def _device(device: DeviceReport) -> list[str | None]:
    faults = (device.reason, device.detail), (device.masked_reason, device.masked_detail)
    health = "; ".join(f"{reason}: {detail}" for reason, detail in faults if reason) or "Healthy"
    stage = ": ".join(filter(None, (stage_of(device), device.stage_detail)))
    return [device.id, device.resource, ",".join(device.loaded), stage, health]


def _sensor(sensor: SensorReport) -> list[str | None]:
    scale = 1e9 if sensor.quantity == "link-speed" else 1
    value = f"{sensor.value / scale:.12g} {_UNITS.get(sensor.quantity, '')}".rstrip()
    limits = ", ".join(f"{name} {bound / scale:.12g}" for name, bound in sensor.limits.items())
    return [sensor.quantity, sensor.source, sensor.sensor, value, limits]


def lines(node: str, report: NodeReport, card: CardReport) -> Iterator[str]:
    in_use = {True: "yes", False: "no", None: "its driver does not tell"}[card.in_use]
    yield from Columns().lines(
        [
            ["Name:", f"{node}/{card.id}"],
            ["Serial:", card.serial],
            ["Model:", card.model],
            ["Driver:", card.driver],
            ["Shell:", card.shell],
            ["NUMA node:", None if card.numa_node is None else str(card.numa_node)],
            ["Health:", health_of(card)],
            ["In use:", in_use],
            ["Daemon:", report.version],
        ]
    )
    devices = [*map(_device, card.devices)]
    yield from _section("Devices", ("ID", "RESOURCE", "LOADED", "STAGE", "HEALTH"), devices)
    holds = [[h.who, age(h.since) if h.since else None, h.waiting_for] for h in card.holds]
    title = "Holders" if report.holders_known else "Holders (the kubelet does not confirm them)"
    yield from _section(title, ("HOLDER", "HELD", "NOTE"), holds)
    headings = "QUANTITY", "SOURCE", "SENSOR", "VALUE", "LIMITS"
    yield from _section("Sensors", headings, [*map(_sensor, card.sensors)])
    history: list[list[str | None]] = [
        [timestamp(h.time), age(h.time), h.text] for h in card.history
    ]
    yield from _section("History", ("TIME", "AGE", "WHAT"), history)
