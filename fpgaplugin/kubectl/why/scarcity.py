"""Why the scheduler finds no devices for a pod."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from fpgaplugin.kubectl import selectors
from fpgaplugin.kubectl.errors import did_you_mean
from fpgaplugin.kubectl.output import some
from fpgaplugin.kubectl.supply import Choice, Supply, Tally
from fpgaplugin.kubectl.why.demands import Demand
from fpgaplugin.kubectl.why.explanation import SEE_RESOURCES, Cause
from fpgaplugin.reports import IN_USE, UNCLEAN, OfferedDevice

_WAIT = "wait: it comes back by itself"
_TELL = "tell an operator, who can see more with `kubectl fpga doctor`"
#: What to say of a device with each reason, and what its would-be holder can do.
WORDS = {
    "cordoned": ("cordoned by an operator", "wait for the maintenance to end, or ask how long"),
    "overheated": ("too hot", "wait: it comes back once it has cooled"),
    "cleaning": ("being cleaned after the last holder", _WAIT),
    "dirty": ("yet to be cleaned after the last holder", f"wait, and if it lasts {_TELL}"),
    "given-up": ("out of service, since recovery has failed", _TELL),
    "programming": ("being programmed", _WAIT),
    "recovering": ("recovering from a fault", _WAIT),
    "resetting": ("being reset", _WAIT),
}


def causes_of_unusable(name: str, tally: Tally) -> Iterator[Cause]:
    for reason, count in tally.unusable.items():
        words, fix = WORDS.get(reason, ("out of service", _TELL))
        yield Cause(reason, f"{_share(count, tally, name)} {words}", fix)


def causes_of_delay(name: str, devices: Sequence[OfferedDevice]) -> Iterator[Cause]:
    """A catalog does not say which pod has which device, so it may be another pod's."""
    stages = Counter(device.stage for device in devices if device.state == IN_USE)
    for stage in filter(stages.get, UNCLEAN):
        words, fix = WORDS[stage]
        share = _share(stages[stage], Tally.of(devices), f"{name} on its node")
        yield Cause(stage, f"{share} {words}, and a pod that was given one waits for that", fix)


def _share(count: int, tally: Tally, name: str) -> str:
    return f"{count} of {tally.total} {name} {'is' if count == 1 else 'are'}"


def _nodes_for(supply: Supply, choice: Choice, count: int) -> set[str]:
    return {node for node, its in supply.devices(choice).items() if Tally.of(its).free >= count}


def _mistyped_selectors(supply: Supply, choice: Choice) -> Iterator[Cause]:
    devices = [*chain.from_iterable(supply.devices(Choice(choice.name, ())).values())]
    known = {name for device in devices for name in device.attributes}
    for expression in (choice.selectors or ()) if devices else ():
        for name in selectors.attributes_needed(expression):
            if name not in known:
                message = f"no FPGA has the attribute {name}{did_you_mean(name, known)}"
                yield Cause("unknown-name", message, f"choose from: {some(sorted(known), 20)}")


def _unmatched(supply: Supply, choice: Choice) -> Cause:
    fix = SEE_RESOURCES
    if choice.selectors is None:
        return Cause("none-here", f"no node that the pod may use has {choice.name}", fix)
    devices = [*chain.from_iterable(supply.devices(Choice(choice.name, ())).values())]
    message = f"no device of {choice.name} passes the selectors"
    for name, wanted in chain.from_iterable(map(selectors.values_asked, choice.selectors)):
        values = [device.attributes.get(name) for device in devices]
        if values and wanted not in values and None not in values:
            there = sorted({str(value) for value in values if value})
            hint = did_you_mean(wanted, there) or f"; there is only {some(there) or 'none'}"
            return Cause("no-match", f"{message}: none has the {name} {wanted!r}{hint}", fix)
    return Cause("no-match", message, fix)


def _causes_of_option(supply: Supply, choice: Choice, count: int) -> Iterator[Cause]:
    by_node, name = supply.devices(choice), choice.name
    if mistyped := [*_mistyped_selectors(supply, choice)]:
        yield from mistyped
    elif not by_node:
        yield _unmatched(supply, choice)
    elif (most := max(map(len, by_node.values()))) < count:
        message = f"it asks for {count} {name}, and no node has more than {most}"
        yield Cause("too-many", message, "ask for fewer: a pod's devices must be on one node")
    elif not _nodes_for(supply, choice, count):
        tally = Tally.of(chain.from_iterable(by_node.values()))
        if tally.in_use:
            fix = "wait: the pod starts by itself once enough are free"
            yield Cause("busy", f"{_share(tally.in_use, tally, name)} in use", fix)
        yield from causes_of_unusable(name, tally)
        if tally.free:
            message = f"{_share(tally.free, tally, name)} free, but it needs {count} on one node"
            yield Cause("scattered", message)


def _merged(demands: Sequence[Demand]) -> list[tuple[tuple[Choice, int], ...]]:
    """Two requests for the same thing are one for twice as much."""
    counts = Counter[Choice]()
    for demand in demands:
        if len(demand.options) == 1:
            counts.update(dict(demand.options))
    return [*((each,) for each in counts.items()), *(d.options for d in demands if d.options[1:])]


def nodes_with_room(supply: Supply, demands: Sequence[Demand]) -> set[str]:
    rooms = (
        {node for option in options for node in _nodes_for(supply, *option)}
        for options in _merged(demands)
    )
    return set(supply.catalogs).intersection(*rooms)


def causes_of_scarcity(supply: Supply, demands: Sequence[Demand]) -> list[Cause]:
    causes: list[Cause] = []
    for options in _merged(demands):
        each = [[*_causes_of_option(supply, *option)] for option in options]
        causes += chain.from_iterable(each) if all(each) else ()
    if demands and not causes and not nodes_with_room(supply, demands):
        causes.append(
            Cause("scattered", "each thing that it asks for is free, but not on one node")
        )
    return causes
