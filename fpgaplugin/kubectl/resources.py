"""``get resources`` and ``get functions``"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from attrs import frozen

from fpgaplugin.kubectl.fleet import Mark, Silence
from fpgaplugin.kubectl.output import Row, Table, plain
from fpgaplugin.kubectl.supply import Choice, Supply, Tally
from fpgaplugin.reports import FREE, OfferedFunction
from fpgaplugin.text import matches


@frozen(kw_only=True)
class Resource:
    name: str
    kind: str
    total: int
    free: int
    in_use: int
    unusable: dict[str, int]
    #: A pod's devices must all be on one node.
    most_free_on_a_node: int
    nodes: list[str]


@frozen(kw_only=True)
class Function:
    name: str
    function_id: str
    other_names: list[str]
    fits: list[str]
    #: Of the devices that it fits.
    free: int
    nodes: list[str]


def _marked(silence: Silence, width: int) -> Row:
    cells = [f"<node {silence.node}: {silence.reason}>", *["<unknown>"] * (width - 1)]
    return Row(("", silence.node), cells, gist=silence.reason)


def _table(headings: Sequence[str], rows: list[Row], silences: list[Silence]) -> Table:
    return Table(headings, [*rows, *(_marked(each, len(headings)) for each in silences)], silences)


def _is_named(patterns: Sequence[str], *names: str) -> bool:
    return not patterns or any(matches(pattern, names) for pattern in patterns)


def _resource(supply: Supply, choice: Choice, kind: str) -> Resource:
    by_node = supply.devices(choice)
    tally = Tally.of(chain.from_iterable(by_node.values()))
    return Resource(
        name=choice.name,
        kind=kind,
        total=tally.total,
        free=tally.free,
        in_use=tally.in_use,
        unusable=dict(tally.unusable),
        most_free_on_a_node=max((Tally.of(its).free for its in by_node.values()), default=0),
        nodes=[*by_node],
    )


def resource_table(supply: Supply, names: Sequence[str], wide: bool) -> Table:
    choices = [(choice, "resource") for choice in supply.resources()]
    choices += [(choice, "DeviceClass") for choice in supply.device_classes()]
    rows = []
    for its in (_resource(supply, *each) for each in choices if _is_named(names, each[0].name)):
        counts = its.total, its.free, its.in_use, sum(its.unusable.values())
        why = ",".join(f"{reason}={count}" for reason, count in its.unusable.items())
        more = [str(its.most_free_on_a_node), ",".join(its.nodes)] if wide else []
        cells = [its.name, its.kind, *map(str, counts), why, *more]
        rows.append(Row((its.name, its.kind), cells, partial(plain, its)))
    headings = ["NAME", "KIND", "TOTAL", "FREE", "IN-USE", "UNUSABLE", "WHY"]
    return _table(headings + (["MOST-ON-A-NODE", "NODES"] if wide else []), rows, supply.silences)


def _functions(supply: Supply, namespace: str) -> Iterator[Function]:
    copies: dict[tuple[str, str], list[tuple[str, OfferedFunction]]] = {}
    for node, catalog in supply.catalogs.items():
        for function in catalog.functions or ():
            if function.is_allowed_in(namespace):
                copies.setdefault((function.name, function.function_id), []).append(
                    (node, function)
                )
    choices = {c: supply.devices(c) for c in (*supply.resources(), *supply.device_classes())}
    for (name, function_id), its in sorted(copies.items()):
        places = {(node, platform) for node, function in its for platform in function.platforms}
        fits = [
            choice.name
            for choice, by_node in choices.items()
            if any(d.platform == platform for n, platform in places for d in by_node.get(n, ()))
        ]
        devices = (d for n, p in places for d in supply.catalogs[n].devices if d.platform == p)
        keys = {key for _, function in its for key in function.keys}
        yield Function(
            name=name,
            function_id=function_id,
            other_names=sorted(keys - {name.lower(), function_id}),
            fits=[*dict.fromkeys(fits)],
            free=sum(device.state == FREE for device in devices),
            nodes=sorted({node for node, _ in places}),
        )


def function_table(supply: Supply, namespace: str, names: Sequence[str], wide: bool) -> Table:
    rows = []
    for its in _functions(supply, namespace):
        if _is_named(names, its.name, its.function_id, *its.other_names):
            more = [",".join(its.other_names), ",".join(its.nodes)] if wide else []
            cells = [its.name, its.function_id, str(its.free), ",".join(its.fits), *more]
            rows.append(Row((its.name, its.function_id), cells, partial(plain, its)))
    unread = [
        Silence(node, Mark.NO_STORE, "its folder of bitstreams cannot be read")
        for node, catalog in supply.catalogs.items()
        if catalog.functions is None
    ]
    headings = ["NAME", "ID", "FREE", "FITS", *(["OTHER-NAMES", "NODES"] if wide else [])]
    return _table(headings, rows, [*supply.silences, *unread])
