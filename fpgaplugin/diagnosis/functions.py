"""Which of the store's functions each card can take."""

from collections.abc import Iterator
from functools import partial

from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.loader import programming_of
from fpgaplugin.bitstreams.store import Index, Store
from fpgaplugin.config import Config
from fpgaplugin.diagnosis.findings import NODE, Finding, Severity
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Card
from fpgaplugin.node.status import Status

# Checking a file means reading all of it, the first time.
_STORE_PATIENCE = 20.0


def _checked(store: Store, history: History) -> Index:
    """With only the builds that a card could be given."""
    try:
        index = store.index()
    except OperationError as error:
        return Index(problems=[str(error)])
    builds, problems = {}, [*index.problems]
    for path in index.builds:
        try:
            build = index.verify(path)
            if objection := history.objection_to(build.sha256):
                raise OperationError(f"{build.label} is held back: {objection}")
            builds[path] = build
        except OperationError as error:
            problems.append(str(error))
    return Index(builds, problems)


def _of_card(card: Card, config: Config, index: Index) -> Finding:
    try:
        platform = programming_of(card).read_platform(config.discovery, card)
    except OperationError as error:
        return Finding(Severity.NOTE, card.id, "functions", str(error))
    if designs := sorted({str(build.design) for build in index.fitting(platform).values()}):
        return Finding(Severity.OK, card.id, "functions", f"it can take {', '.join(designs)}")
    fix = "add one with `fpgaplugin bitstream install`"
    return Finding(
        Severity.NOTE, card.id, "functions", f"the store has nothing for {platform}", fix
    )


def _of_store(index: Index) -> Iterator[Finding]:
    fix = "replace or remove it; `fpgaplugin bitstream list` checks the store"
    return (Finding(Severity.PROBLEM, NODE, "store", problem, fix) for problem in index.problems)


async def examine_functions(node: Status, config: Config, store: Store) -> list[Finding]:
    history = History(config.state_dir, config.sysfs_root)
    index = await patiently(partial(_checked, store, history), _STORE_PATIENCE)
    if index is None:
        cause = f"{store.folder} was not read in {_STORE_PATIENCE:g} s"
        fix = "check its mount; a large store may only need another try"
        return [Finding(Severity.PROBLEM, NODE, "store", cause, fix)]
    well = (card for card in node.inventory.values() if not card.fault)
    found = [await patiently(partial(_of_card, card, config, index)) for card in well]
    return [*filter(None, found), *_of_store(index)]
