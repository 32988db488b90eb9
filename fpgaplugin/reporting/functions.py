"""The store's functions as tenants are shown them: what each fits, and who may have it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.loader import programming_of
from fpgaplugin.bitstreams.permissions import Permissions
from fpgaplugin.bitstreams.store import Index, Store
from fpgaplugin.cache import Card
from fpgaplugin.config import Config
from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.reports import OfferedFunction, concealed
from fpgaplugin.text import as_key


def platforms_of(
    cards: Collection[Card], config: Config, known: Mapping[str, Platform]
) -> dict[str, Platform]:
    """By card ID. A card with a fault is left alone, and keeps what is ``known``. It blocks."""
    found = {card.id: known[card.id] for card in cards if card.id in known}
    for card in cards:
        with suppress(OperationError):
            if not card.fault:
                found[card.id] = programming_of(card).read_platform(config.discovery, card)
    return found


def _restrictions(build: Build, index: Index, config: Config) -> Iterator[tuple[str, ...]]:
    for key in sorted({as_key(rule.function) for rule in config.functions}):
        if not Permissions("", frozenset({key}), index).allows(build):
            rules = (rule for rule in config.functions if as_key(rule.function) == key)
            yield tuple(sorted({concealed(glob) for rule in rules for glob in rule.namespaces}))


def offered_functions(
    store: Store, platforms: Collection[Platform], config: Config
) -> tuple[OfferedFunction, ...] | None:
    """None if the store cannot be read. It blocks, but reads only the files' headers."""
    try:
        index = store.index()
    except OperationError:
        return None
    if index.problems and not index.builds:
        return None
    functions = (
        OfferedFunction(
            name=build.name,
            function_id=build.header.function_id,
            keys=tuple(sorted(build.keys)),
            platforms=tuple(sorted({str(p) for p in platforms if p.takes(build.header.platform)})),
            restrictions=tuple(_restrictions(build, index, config)),
        )
        for path, build in index.builds.items()
        if index.sums is None or path in index.sums
    )
    return tuple(dict.fromkeys(functions))
