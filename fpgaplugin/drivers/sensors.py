"""The one place that decides which of a card's numbers to believe, and whether it is too hot.

- A value that cannot be true is set aside and reported. It neither condemns a card nor clears it.
- Health and readings go by the same limits.
- A die always has a limit.

Controllers show a sensor that is absent or broken as zero, as all ones, or as a negative number
that the kernel takes for an unsigned one. Their limits can be in the wrong unit or register.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from attrs import evolve, field, frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, Quantity, Reading, Reason, SensorRule, SetAside
from fpgaplugin.text import matches, spellings

#: In °C, for a die that gives no believable limit. FPGAs are rated to this junction temperature.
DIE_LIMIT = 100.0

# Far wider than anything healthy, so that a card in real trouble is believed. Solder has melted by
# 250 °C, and each upper end is below what a register of all ones would give.
_POSSIBLE = {
    Quantity.TEMPERATURE: (-40, 250),
    Quantity.POWER: (0, 2_000),
    Quantity.VOLTAGE: (-60, 60),
    Quantity.CURRENT: (-500, 500),
    Quantity.ENERGY: (0, 1e12),
    Quantity.FAN: (0, 60_000),
    Quantity.THROTTLE: (0, 1),
    Quantity.LINK_SPEED: (1e9, 256e9),
    Quantity.LINK_WIDTH: (1, 32),
}
# In °C. Cards are sold for air as warm as the first, and no part is rated past the others.
_LOWEST_LIMIT, _HIGHEST_DIE_LIMIT, _HIGHEST_LIMIT = 45, 125, 175
_UPPER_LIMITS = ("max", "crit", "emergency")
_DIE = re.compile(r"^fpga|\b(die|package|core \d+)\b", re.IGNORECASE)
_REGULATOR = re.compile(r"\bvr\b|volt|vcc|\dv", re.IGNORECASE)
_WHOLE = re.compile(r"\b(board|card|package|total)\b", re.IGNORECASE)


@frozen
class Sensor:
    """Where a measurement is to be had. A driver describes it, and this module reads it."""

    quantity: Quantity
    source: str
    name: str
    path: str
    #: What its files hold for one base unit.
    scale: float = field(default=1, kw_only=True)
    base: int = field(default=10, kw_only=True)
    #: By hwmon's names: the path of a file, or a number in base units.
    limits: Mapping[str, str | float] = field(factory=dict, kw_only=True, hash=False)
    #: On the FPGA itself, though its name may not say so.
    on_die: bool = field(default=False, kw_only=True)
    #: Its files are there whether or not it is fitted, and read 0 if it is not.
    optional: bool = field(default=False, kw_only=True)
    #: The seconds to leave between two polls, if it is costly to ask.
    rest: float = field(default=0, kw_only=True)

    def parse(self, attribute: sysfs.Attribute) -> float | None:
        number = sysfs.as_number(attribute, self.base)
        return None if number is None else number / self.scale

    def read_limits(self) -> dict[str, float]:
        found = {
            name: self.parse(sysfs.read(where)) if isinstance(where, str) else where
            for name, where in self.limits.items()
        }
        return {name: bound for name, bound in found.items() if bound}  # 0 if it was never set

    @property
    def is_die(self) -> bool:
        if self.quantity is not Quantity.TEMPERATURE:
            return False
        return self.on_die or bool(_DIE.search(self.name) and not _REGULATOR.search(self.name))


def with_rules(card: Card, rules: Sequence[SensorRule], mates: Iterable[str] = ()) -> Card:
    """Give a card the rules that are for it, so that whoever reads its sensors goes by them.

    ``mates`` are the names of the rest of its group, with which it will be joined.
    """
    if not rules:
        return card
    terms = [*spellings([*card.names, *mates]), card.model, card.shell]
    its = tuple(r for r in rules if not r.cards or any(matches(p, terms) for p in r.cards))
    return evolve(card, sensor_rules=its) if its else card


def _rule_for(card: Card, quantity: Quantity, source: str, name: str) -> SensorRule | None:
    return next((r for r in card.sensor_rules if r.covers(quantity, source, name)), None)


def _is_possible(quantity: Quantity, value: float) -> bool:
    bounds = _POSSIBLE.get(quantity)
    return bounds is None or bounds[0] <= value <= bounds[1]


@lru_cache(maxsize=1024)
def _doubt_of_value(quantity: Quantity, name: str, value: float) -> str | None:
    if not _is_possible(quantity, value):
        return "no card can measure that"
    if quantity is Quantity.TEMPERATURE and -1 <= value < 1:
        return "a sensor that is absent, or counts in the wrong unit, reads that"
    if quantity is Quantity.POWER and value < 1 and _WHOLE.search(name):
        return "no card or processor runs on so little"
    return None


def _doubt_of_limit(quantity: Quantity, limit: str, bound: float, is_die: bool) -> str | None:
    if not _is_possible(quantity, bound):
        return "no card can measure that"
    if quantity is Quantity.TEMPERATURE and limit in _UPPER_LIMITS:
        if bound < _LOWEST_LIMIT:
            return "a card at rest is warmer than that"
        if bound > (_HIGHEST_DIE_LIMIT if is_die else _HIGHEST_LIMIT):
            return "no such part is rated for that"
    return None


@frozen
class _Limits:
    believed: dict[str, float]
    #: Each with its value and the reason.
    doubted: dict[str, tuple[float, str]]

    @classmethod
    def of(cls, quantity: Quantity, given: Mapping[str, float], is_die: bool) -> "_Limits":
        limits = cls({}, {})
        for name, bound in given.items():
            if why := _doubt_of_limit(quantity, name, bound, is_die):
                limits.doubted[name] = bound, why
            else:
                limits.believed[name] = bound
        # One of the two is wrong, and to keep the lower is to withhold early rather than late.
        if limits.believed.get("crit", math.inf) < limits.believed.get("max", -math.inf):
            limits.doubted["max"] = limits.believed.pop("max"), "it is above the critical limit"
        return limits

    def critical(self, is_die: bool) -> float | None:
        """The temperature from which the card is withheld, unless the config says otherwise."""
        if "crit" in self.believed:
            return self.believed["crit"]
        others = [self.believed.get("emergency"), DIE_LIMIT if is_die else None]
        return min((b for b in others if b is not None and b <= _HIGHEST_LIMIT), default=None)


def _evidence(sensor: Sensor) -> tuple[str, str]:
    """Of being over its own limit, and of being over another."""
    return f"{sensor.source}/{sensor.name}/crit", f"{sensor.source}/{sensor.name}/input"


def _watch_temperature(probe: Probe, sensor: Sensor, rule: SensorRule | None) -> Fault | None:
    limits = _Limits.of(sensor.quantity, {} if rule else sensor.read_limits(), sensor.is_die)
    own = rule.limit if rule else limits.critical(sensor.is_die)
    bounds = [b for b in (own, probe.discovery.temperature_limit) if b and b > 0]
    # A limit that has turned to nonsense may be one that the card is still over.
    unsure_from = (
        _LOWEST_LIMIT if not rule and "crit" in sensor.limits.keys() - limits.believed else None
    )
    if not bounds and not unsure_from:
        return None
    limit = min(bounds, default=math.inf)

    def degrees(attribute: sysfs.Attribute) -> float | None:
        value = sensor.parse(attribute)
        return None if value is None or _doubt_of_value(sensor.quantity, "", value) else value

    def is_hot(attribute: sysfs.Attribute) -> bool | None:
        return None if (value := degrees(attribute)) is None else value >= limit

    attribute = (
        probe.watch_text(sensor.path, is_hot, sensor.rest) if bounds else sysfs.read(sensor.path)
    )
    by_its_own, by_another = _evidence(sensor)
    value = degrees(attribute)
    # No answer is no fault in itself: a board may list sensors that are not fitted.
    if value is None:
        probe.not_ruled_out |= {by_its_own, by_another}
    elif value >= limit:
        evidence = by_its_own if limit == limits.believed.get("crit") else by_another
        detail = f"{sensor.name} has reached its limit of {limit:g} °C"
        return Fault(Reason.OVERHEATED, detail, evidence=evidence)
    elif unsure_from and value >= unsure_from:
        probe.not_ruled_out.add(by_its_own)
    return None


def watch_temperatures(probe: Probe, card: Card, thermometers: Iterable[Sensor]) -> Fault | None:
    """Judge each against the lower of its own critical limit and the configured one."""
    for sensor in thermometers:
        probe.thermometers.update(_evidence(sensor))
        rule = _rule_for(card, sensor.quantity, sensor.source, sensor.name)
        if not (rule and rule.exclude) and (fault := _watch_temperature(probe, sensor, rule)):
            return fault
    return None


def _take(sensor: Sensor, set_aside: Callable[[SetAside], None]) -> Reading | None:
    attribute = sysfs.read(sensor.path)
    value = sensor.parse(attribute)
    if value is None and isinstance(attribute, str) and attribute:
        why = "it is not a number"
        set_aside(SetAside(sensor.quantity, sensor.source, sensor.name, None, why))
    if value is None or (sensor.optional and value == 0):
        return None
    return Reading(sensor.quantity, sensor.source, sensor.name, value, sensor.read_limits())


@lru_cache(maxsize=1024)  # cards of one model have the same limits, and those seldom change
def _limits_to_show(
    quantity: Quantity, rule: SensorRule | None, is_die: bool, *given: tuple[str, float]
) -> _Limits:
    limits = _Limits.of(quantity, dict(given), is_die)
    if rule and rule.limit:
        limits.doubted.pop("crit", None)
        limits.believed["crit"] = rule.limit
    elif quantity is Quantity.TEMPERATURE and (critical := limits.critical(is_die)):
        limits.believed["crit"] = critical
    return limits


def _with_believed_limits(
    reading: Reading, rule: SensorRule | None, is_die: bool, set_aside: Callable[[SetAside], None]
) -> Reading:
    limits = _limits_to_show(reading.quantity, rule, is_die, *reading.limits.items())
    for limit, (bound, why) in limits.doubted.items():
        set_aside(SetAside(reading.quantity, reading.source, reading.sensor, bound, why, limit))
    if limits.believed == reading.limits:
        return reading
    return evolve(reading, limits={**limits.believed})


def believable(
    card: Card, found: Iterable[Reading | Sensor], set_aside: Callable[[SetAside], None]
) -> Iterator[Reading]:
    """Read what has to be read, and yield what can be true."""
    for item in found:
        name = item.name if isinstance(item, Sensor) else item.sensor
        about = item.quantity, item.source, name
        rule = _rule_for(card, *about) if card.sensor_rules else None
        if rule and rule.exclude:
            set_aside(SetAside(*about, None, "a sensors rule excludes it", by_rule=True))
            continue
        reading = _take(item, set_aside) if isinstance(item, Sensor) else item
        if reading is None:
            continue
        is_die = isinstance(item, Sensor) and item.is_die
        if why := _doubt_of_value(item.quantity, name, reading.value):
            set_aside(SetAside(*about, reading.value, why))
        elif reading.limits or rule or is_die:
            yield _with_believed_limits(reading, rule, is_die, set_aside)
        else:
            yield reading
