"""The settings that are lists of rules, and so can only be in the config file."""

from attrs import frozen

from fpgaplugin.cache import Alias, CableRule, SensorRule
from fpgaplugin.config import values
from fpgaplugin.config.given import Value


@frozen(kw_only=True)
class FunctionRule:
    """Only pods in these namespaces may have this function."""

    #: A name or a function ID.
    function: str
    #: Globs.
    namespaces: tuple[str, ...]


def aliases(given: Value) -> tuple[Alias, ...]:
    criteria = {
        "function": values.id_pattern,
        "interface": values.id_pattern,
        "shell": values.words,
        "timestamp": values.words,
        "model": values.words,
    }
    found = []
    for item in given.items():
        fields = item.fields(["name", *criteria, "match"], required=["name"])
        globs = {
            key: fields[key].parse(parser) for key, parser in criteria.items() if key in fields
        }
        patterns = fields["match"].parse_each(values.words) if "match" in fields else ()
        if not globs and not patterns:
            raise item.error(f"an alias needs at least one of {', '.join(criteria)}, match")
        # Otherwise a team's pool whose list of cards is emptied would take every card.
        if not patterns and "match" in item.keys:
            raise item.error("match is empty; name some devices, or remove the alias")
        name = fields["name"].parse(values.resource_name)
        found.append(Alias(name=name, match=patterns, **globs))
    return tuple(found)


def cables(given: Value) -> tuple[CableRule, ...]:
    found: list[CableRule] = []
    for item in given.items():
        fields = item.fields(["card", "serial"], required=["card", "serial"])
        rule = CableRule(
            card=fields["card"].parse(values.pci_address),
            serial=fields["serial"].parse(values.words),
        )
        for earlier in found:
            if earlier.card[:-1] == rule.card[:-1]:  # the last digit is the function
                raise item.error(f"the card at {earlier.card} already has a cable")
            if earlier.serial == rule.serial:
                raise item.error(f"this cable is already that of {earlier.card}")
        found.append(rule)
    return tuple(found)


def sensors(given: Value) -> tuple[SensorRule, ...]:
    found = []
    for item in given.items():
        fields = item.fields(["sensor", "cards", "exclude", "limit"], required=["sensor"])
        exclude = "exclude" in fields and fields["exclude"].parse(values.boolean)
        if exclude == ("limit" in fields):
            raise item.error("a sensor rule needs either `exclude: true` or a limit, and not both")
        cards = fields["cards"].parse_each(values.words) if "cards" in fields else ()
        if not cards and "cards" in item.keys:
            raise item.error("cards is empty; name some, or leave the key out to mean every card")
        rule = SensorRule(
            sensor=fields["sensor"].parse(values.words),
            cards=cards,
            exclude=exclude,
            limit=None if exclude else fields["limit"].parse(values.celsius),
        )
        found.append(rule)
    return tuple(found)


def links(given: Value) -> tuple[tuple[str, str], ...]:
    items = given.items()
    if items and all(isinstance(item.content, str) and "," not in item.content for item in items):
        items = [given]  # one link, without the list around it
    found = []
    for item in items:
        ends = item.parse_each(values.address_or_serial)
        # What follows an address's dot is the function.
        if len(ends) != 2 or ends[0].partition(".")[0] == ends[1].partition(".")[0]:
            raise item.error("a link is a pair of PCI addresses or serials, of two different cards")
        found.append((ends[0], ends[1]))
    return tuple(found)


def functions(given: Value) -> tuple[FunctionRule, ...]:
    found = []
    for item in given.items():
        fields = item.fields(["function", "namespaces"], required=["function", "namespaces"])
        rule = FunctionRule(
            function=fields["function"].parse(values.words),
            namespaces=fields["namespaces"].parse_each(lambda text: values.words(text).lower()),
        )
        found.append(rule)
    return tuple(found)
