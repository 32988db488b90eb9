"""It is in lspci, so why can't a pod have it? The findings that need only sysfs and a status."""

from collections.abc import Iterator
from functools import partial

from attrs import evolve

from fpgaplugin.cache import (
    Card,
    CardReadings,
    Device,
    Fault,
    PciFunction,
    Policy,
    Quantity,
    Reading,
    Reason,
    SetAside,
)
from fpgaplugin.config import Config
from fpgaplugin.diagnosis.findings import NODE, Finding, Severity, of_fault
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.diagnosis.unclaimed import find_candidates, idle_patterns
from fpgaplugin.drivers import candidates
from fpgaplugin.drivers.candidates import Candidate
from fpgaplugin.node.status import Status
from fpgaplugin.text import matches, quoted

_UNITS = {
    Quantity.TEMPERATURE: "°C",
    Quantity.POWER: "W",
    Quantity.VOLTAGE: "V",
    Quantity.CURRENT: "A",
    Quantity.ENERGY: "J",
    Quantity.FAN: "rpm",
}
_LINK = {
    Quantity.LINK_SPEED: lambda value: f"{value / 1e9:g} GT/s",
    Quantity.LINK_WIDTH: lambda value: f"x{value:g}",
}


def _of_device(node: Status, card: Card, device: Device) -> Finding:
    holders = ", ".join(map(str, node.holders(device)))
    if device.fault:
        finding = of_fault(card.id, device.fault)
        if device.masked:  # so that a repair can be checked before the cordon is lifted
            finding = evolve(finding, cause=f"{finding.cause}; it is also {device.masked}")
    elif holders:
        finding = of_fault(card.id, Fault(Reason.HELD, f"in use as {device.resource}"))
    else:
        finding = Finding(Severity.OK, card.id, "healthy", f"offered as {device.resource}")
    return evolve(finding, cause=f"{finding.cause} (held by {holders})") if holders else finding


def _of_devices(node: Status, card: Card, devices: list[Device]) -> Iterator[Finding]:
    alike: dict[Finding, list[str]] = {}
    for device in devices:
        alike.setdefault(_of_device(node, card, device), []).append(device.id)
    return (evolve(finding, devices=tuple(ids)) for finding, ids in alike.items())


def _overlooked(card: Card, devices: list[Device]) -> Iterator[Finding]:
    """Faults of a card's parts that cost no device in this mode."""
    reported = {device.fault for device in devices}
    for fault in () if card.fault else (*(part.fault for part in card.parts), *card.remarks):
        if fault and fault not in reported:
            yield evolve(of_fault(card.id, fault), severity=Severity.NOTE)


def _of_set_aside(card: Card, value: SetAside) -> Finding:
    sensor = f"the {value.quantity} {quoted(value.sensor)} of {value.source}"
    if value.by_rule:
        return Finding(Severity.NOTE, card.id, "excluded-sensor", f"{sensor}: {value.why}")
    shown = "" if value.value is None else f" {value.value:.10g} {_UNITS.get(value.quantity, '')}"
    what = f"its {value.limit} limit" if value.limit else "its reading"
    cause = f"{sensor}: {what}{shown.rstrip()} is set aside, since {value.why}"
    fix = "none is needed; a sensors rule can exclude the sensor"
    if value.limit and value.quantity is Quantity.TEMPERATURE:
        fix = "to guard it at the right temperature, give it a limit in a sensors rule"
    return Finding(Severity.NOTE, card.id, "implausible-sensor", cause, fix)


def _of_sensor_rules(node: Status, config: Config) -> Iterator[Finding]:
    used = set()
    for card in node.inventory.values():
        taken = node.readings.get(card.id, CardReadings())
        sensors: list[Reading | SetAside] = [*taken.readings, *taken.set_aside]
        for rule in card.sensor_rules:
            if not taken.complete or any(
                rule.covers(s.quantity, s.source, s.sensor) for s in sensors
            ):
                used.add(rule)
    for rule in config.sensors:
        if rule not in used:
            cause = f"the sensors rule for {quoted(rule.sensor)} matches no sensor"
            fix = "compare it with the sensor and card labels in /metrics, and correct or remove it"
            yield Finding(Severity.NOTE, NODE, "unmatched-pattern", cause, fix)


async def _of_link(node: Status, card: Card, function: PciFunction) -> Finding | None:
    short = [
        r
        for r in node.readings.get(card.id, CardReadings()).readings
        if r.source == function.address and r.quantity in _LINK and r.value < r.limits.get("max", 0)
    ]
    if not short:
        return None
    now = " ".join(_LINK[r.quantity](r.value) for r in short)
    best = " ".join(_LINK[r.quantity](r.limits["max"]) for r in short)
    cause = f"the PCIe link of {function.address} runs at {now}, and it can do {best}"
    slot = await patiently(partial(candidates.slot_limits, function)) or {}
    if all(r.quantity in slot and r.value >= slot[r.quantity] for r in short):
        fix = "its slot can do no more: for full speed, move it to a better one"
        return Finding(Severity.NOTE, card.id, "degraded-link", cause, fix)
    fix = "reseat the card, and check its riser and the slot's settings in the BIOS"
    return Finding(Severity.PROBLEM, card.id, "degraded-link", cause, fix)


async def _of_links(node: Status, card: Card) -> list[Finding]:
    functions = dict.fromkeys(filter(None, (card.pci, *(port.pci for port in card.ports))))
    return [finding for f in functions if (finding := await _of_link(node, card, f))]


def _of_unclaimed(node: Status, policy: Policy, candidate: Candidate) -> Finding:
    address, obstacle = candidate.pci.address, candidate.obstacle
    cause = f"{candidate.model or 'unknown model'}: {obstacle.cause}"
    if cordon := next((c for c in node.state.cordoned_names() if _slot(c) == _slot(address)), None):
        finding = of_fault(cordon, Fault(Reason.CORDONED, f"{cause}; it is cordoned"))
        return evolve(finding, subject=address)
    if pattern := next((p for p in policy.ignore if matches(p, candidate.terms)), None):
        detail = f"{cause}; it matches the ignore pattern {quoted(pattern)}"
        return of_fault(address, Fault(Reason.IGNORED, detail))
    if not candidate.certain:
        cause += "; it is an accelerator, but may not be an FPGA"
    severity = Severity.PROBLEM if candidate.certain else Severity.NOTE
    return Finding(severity, address, obstacle.reason, cause, obstacle.fix)


def _slot(address: str) -> str:
    return address.rpartition(".")[0] or address


def _unclaimed(node: Status, found: list[Candidate]) -> list[Candidate]:
    claimed = {
        address
        for card in node.inventory.values()
        for address in (*card.addresses, *card.spare_functions, *card.lent_functions)
    }
    slots = set(map(_slot, claimed))
    return [
        candidate
        for candidate in found
        if candidate.pci.address not in claimed
        and not (candidate.built_in and _slot(candidate.pci.address) in slots)
    ]


def _of_missing(node: Status, unclaimed: list[Candidate]) -> Iterator[Finding]:
    on_the_bus = {candidate.pci.address for candidate in unclaimed}  # and explained already
    for card in node.state.missing(node.inventory):
        cause = f"{card.model or 'a card'} was seen on this node, and is gone"
        if card.id in on_the_bus:
            continue
        if node.state.cordons_on(card.id, node.inventory):
            yield of_fault(card.id, Fault(Reason.CORDONED, f"{cause}; it is cordoned"))
        else:
            yield of_fault(card.id, Fault(Reason.MISSING, cause))


def _of_config(node: Status, config: Config, found: list[Candidate]) -> Iterator[Finding]:
    policy = config.policy
    for pattern in idle_patterns(node, found):
        cause = f"the pattern {quoted(pattern)} matches no device"
        fix = "compare it with `fpgaplugin list -o json`, and correct or remove it"
        # One config often serves nodes with different cards, so this may be as intended.
        shuts_out_all = pattern in policy.match and node.inventory and not node.offer.resources
        severity = Severity.PROBLEM if shuts_out_all else Severity.NOTE
        yield Finding(severity, NODE, "unmatched-pattern", cause, fix)
    for cause in node.unmatched_aliases:
        fix = "compare it with `fpgaplugin list -o json`; an earlier alias that fits wins"
        yield Finding(Severity.NOTE, NODE, "unmatched-alias", cause, fix)
    cabled = {_slot(a) for card in node.inventory.values() if card.cable for a in card.addresses}
    for rule in config.cables:
        if _slot(rule.card) not in cabled:
            cause = f"the cable stated for {rule.card} is in no grant"
            fix = "correct the address: it must be an Alveo's or a custom card's"
            fix = fix if config.jtag else "turn --jtag on"
            yield Finding(Severity.NOTE, NODE, "unmatched-pattern", cause, fix)


async def examine_cards(node: Status, config: Config) -> list[Finding]:
    findings: list[Finding] = []
    every_device = node.devices()
    for card in node.inventory.values():
        devices = [device for device in every_device if device.card == card.id]
        findings += _of_devices(node, card, devices)
        if not all(device.fault and device.fault.reason.is_by_operator for device in devices):
            findings += [*_overlooked(card, devices), *await _of_links(node, card)]
            set_aside = node.readings.get(card.id, CardReadings()).set_aside
            findings += (_of_set_aside(card, value) for value in set_aside)
    found = await find_candidates(config.discovery)
    unclaimed = _unclaimed(node, found)
    findings += [_of_unclaimed(node, config.policy, candidate) for candidate in unclaimed]
    findings += _of_missing(node, unclaimed)
    findings.sort(key=lambda finding: finding.subject)
    if not findings:
        cause = "no PCI function looks like an FPGA"
        fix = "if lspci shows yours, check --sysfs-root, or add a custom-cards rule for its IDs"
        findings.append(Finding(Severity.PROBLEM, NODE, "no-cards", cause, fix))
    return [*findings, *_of_config(node, config, found), *_of_sensor_rules(node, config)]
