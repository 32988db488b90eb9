"""Series for sensor readings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from attrs import frozen

from fpgaplugin.cache import CardReadings, Quantity, Reading
from fpgaplugin.metrics.exposition import Family, family, labels


@frozen
class _Series:
    stem: str
    unit: str
    text: str
    kind: str = "gauge"
    #: The label that takes the reading's sensor name.
    label: str = "sensor"

    def name(self, *infix: str) -> str:
        return "_".join(filter(None, ("fpgaplugin", self.stem, *infix, self.unit)))


_SERIES = {
    Quantity.TEMPERATURE: _Series("temperature", "celsius", "Temperature"),
    Quantity.POWER: _Series("power", "watts", "Power drawn"),
    Quantity.VOLTAGE: _Series("voltage", "volts", "Voltage"),
    Quantity.CURRENT: _Series("current", "amperes", "Current"),
    Quantity.ENERGY: _Series("energy", "joules", "Energy used", "counter"),
    Quantity.FAN: _Series("fan", "rpm", "Fan speed"),
    Quantity.THROTTLE: _Series("throttle", "ratio", "How far a port is slowed; 1 is stopped"),
    Quantity.ERROR_BITS: _Series("error_register", "", "Error mask; 0 is clean", label="register"),
    Quantity.LINK_SPEED: _Series("pcie_link_speed", "transfers_per_second", "Speed of each lane"),
    Quantity.LINK_WIDTH: _Series("pcie_link_width", "lanes", "Width of the PCIe link"),
    Quantity.AER_COUNT: _Series("pcie_aer_errors", "", "PCIe errors", "counter", "severity"),
}


def sensor_families(cards: Mapping[str, CardReadings]) -> Iterator[Family]:
    yield family(
        "fpgaplugin_sensors_up",
        "1 if all of the card's sensors were read in time for this scrape.",
        ((labels(card=card), taken.complete) for card, taken in cards.items()),
    )
    grouped: dict[Quantity, list[tuple[str, Reading]]] = defaultdict(list)
    for card, taken in cards.items():
        for reading in taken.readings:
            grouped[reading.quantity].append((card, reading))
    for quantity, readings in grouped.items():
        series = _SERIES[quantity]
        name = series.label
        values = [
            (labels(card=card, source=r.source, **{name: r.sensor}), r.value)
            for card, r in readings
        ]
        yield family(series.name(), f"{series.text}.", values, series.kind)
        limits = [
            (labels(card=card, source=r.source, limit=limit, **{name: r.sensor}), bound)
            for card, r in readings
            if r.limits
            for limit, bound in r.limits.items()
        ]
        if limits:
            yield family(series.name("limit"), f"The limits of {series.name()}.", limits)
