"""The ``custom-cards`` setting."""

import re
from collections.abc import Callable, Mapping

from fpgaplugin import drivers
from fpgaplugin.cache import CardRule
from fpgaplugin.config import values
from fpgaplugin.config.given import Value
from fpgaplugin.drivers.rules import OneCard, same_driver

_IDS = ("vendor", "device", "subsystem-vendor", "subsystem-device")
_KEYS = (
    *("resource", "model", *_IDS, "address", "driver"),
    *("nodes", "exclude-nodes", "one-card", "functions"),
)
_HEX = r"[0-9a-f*?\[\]!,-]{1,32}"
_ADDRESS_GLOB = re.compile(rf"(?:({_HEX}):)?({_HEX}:{_HEX}\.{_HEX})")
_NAME_GLOB = re.compile(r"[\w*?\[][\w.:+@*?\[\]!,-]*", re.ASCII)


def _address(text: str) -> str:
    if not re.search(r"[*?\[]", text):
        return values.pci_address(text)
    if not (found := _ADDRESS_GLOB.fullmatch(text.lower())):
        raise ValueError("expected a PCI address, or a glob such as 0000:3b:00.*")
    return f"{found[1] or '0000'}:{found[2]}"


def _driver(text: str) -> str:
    if not re.fullmatch(r"\w[\w .-]*", text, re.ASCII):
        raise ValueError("expected a driver's name, as `lspci -k` prints it")
    for family in drivers.DRIVERS:
        if not family.yields_to_rules and any(same_driver(text, d) for d in family.kernel_drivers):
            raise ValueError("its cards are served with no rule; an alias can rename them")
    return text


def _node(text: str) -> str:
    name = text.removeprefix("/dev/")
    if not all(map(_NAME_GLOB.fullmatch, name.split("/"))):
        raise ValueError("expected a path below /dev, or a glob for one, with no .. in it")
    return name


def _granted_node(text: str) -> str:
    if (name := _node(text))[0] in "*?[":
        raise ValueError("it could match any of the host's devices; begin it with a name")
    return name


def _one_card(text: str) -> OneCard | None:
    if text.lower() in [*OneCard]:
        return OneCard(text.lower())
    try:
        return OneCard.SLOT if values.boolean(text) else None
    except ValueError:
        raise ValueError("expected true, false, slot or all") from None


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) == 0:
        raise ValueError("expected how many PCI functions the card has, from 1 to 999")
    return int(text)


def _check(item: Value, fields: Mapping[str, Value]) -> None:
    # A criterion that was left empty must not make the rule take more than was meant.
    for key in ("address", "driver"):
        if key in item.keys and not (key in fields and fields[key].parse_each(str)):
            raise item.error(f"{key} is empty; give one, or leave the key out")
    if "device" in fields and "vendor" not in fields:
        raise item.error("vendor is required beside device")
    if fields.keys().isdisjoint({"device", "address", "driver"}):
        absent = "device" if "vendor" in fields else "vendor"
        raise item.error(f"{absent} is required, unless the rule has an address or a driver")


def _rule(item: Value) -> CardRule:
    fields = item.fields(_KEYS, required=["resource"])
    _check(item, fields)

    def each(key: str, parser: Callable[[str], str]) -> tuple[str, ...]:
        return fields[key].parse_each(parser) if key in fields else ()

    numbers = {key: fields[key].parse(values.pci_id) for key in _IDS if key in fields}
    rule = CardRule(
        resource=fields["resource"].parse(values.resource_name),
        vendor=numbers.get("vendor"),
        device=numbers.get("device"),
        subsystem_vendor=numbers.get("subsystem-vendor"),
        subsystem_device=numbers.get("subsystem-device"),
        model=fields["model"].parse(values.words) if "model" in fields else None,
        address=each("address", _address),
        driver=fields["driver"].parse(_driver) if "driver" in fields else None,
        nodes=each("nodes", _granted_node),
        exclude_nodes=each("exclude-nodes", _node),
        one_card=fields["one-card"].parse(_one_card) if "one-card" in fields else None,
        functions=fields["functions"].parse(_count) if "functions" in fields else None,
    )
    if rule.functions and not rule.one_card:
        raise item.error("functions counts those of one card, so it needs `one-card: true`")
    if same_driver(rule.driver, "ami") and (rule.nodes or rule.exclude_nodes or rule.one_card):
        raise item.error("ami says which nodes and functions are a card's, so its rule cannot")
    return rule


def custom_cards(given: Value) -> tuple[CardRule, ...]:
    return tuple(map(_rule, given.items()))
