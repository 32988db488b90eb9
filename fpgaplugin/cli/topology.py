"""``fpgaplugin topology``"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from fpgaplugin.cli import display, options
from fpgaplugin.cli.visit import VIEW, Visit
from fpgaplugin.config import Sources
from fpgaplugin.node.placement import topology
from fpgaplugin.node.placement.topology import Level
from fpgaplugin.node.status import Status
from fpgaplugin.text import printable

_CELLS = {
    Level.CARD: ("X", "the card itself"),
    Level.LINK: ("LINK", "a direct link, from the config"),
    Level.SWITCH: ("SW", "under one switch"),
    Level.ROOT_PORT: ("PORT", "under one root port"),
    Level.ROOT_COMPLEX: ("RC", "under one root complex"),
    Level.NUMA_NODE: ("NUMA", "on one NUMA node"),
    Level.NODE: ("NODE", "on different NUMA nodes, or not known to be closer"),
}

Branch = Mapping[str, Any]


def _title(branch: Branch) -> str:
    if "kind" not in branch:
        return f"{branch['id']}  {branch['resource'] or 'not offered'}"
    kind = branch["kind"].replace("-", " ").replace("numa", "NUMA")
    model = next((d["model"] for d in branch.get("devices", ()) if d["model"]), "")
    return f"{kind} {branch['id']}  {model}".rstrip()


def _draw(branch: Branch, stem: str = "", indent: str = "") -> Iterator[str]:
    yield printable(stem + _title(branch))
    parts: Sequence[Branch] = branch.get("children") or branch.get("devices", ())
    for part in parts:
        fork, trunk = ("└─ ", "   ") if part is parts[-1] else ("├─ ", "│  ")
        yield from _draw(part, indent + fork, indent + trunk)


def _print_matrix(distances: Mapping[str, Mapping[str, Level]]) -> None:
    display.print_table(
        ["#", "CARD", *map(str, range(len(distances)))],
        (
            [str(number), card, *(_CELLS[level][0] for level in row.values())]
            for number, (card, row) in enumerate(distances.items())
        ),
    )
    click.echo()
    for level in sorted({level for row in distances.values() for level in row.values()}):
        click.echo("{:<6}{}".format(*_CELLS[level]))


@click.command("topology")
@options.settings(*options.NODE, "node-name")
@options.output
def show_topology(sources: Sources, as_json: bool) -> None:
    """Draw the PCI tree, and how far each card is from each other."""
    visit = Visit(sources, VIEW)
    with visit.node() as client:
        node = client.ask(Status, "status", readings=False)
    devices = list(node.offer.devices())
    document = topology.document(node.node_name, devices, node.links)
    distances = topology.distances(devices, node.links)
    if as_json:
        document["distances"] = {
            card: {other: level.word for other, level in row.items()}
            for card, row in distances.items()
        }
        click.echo(json.dumps(document, indent=2))
    elif not devices:
        click.echo(printable(f"No FPGA found under {visit.config.sysfs_root}."))
    else:
        click.echo("\n".join(line for top in document["tree"] for line in _draw(top)) + "\n")
        _print_matrix(distances)
    for end, card in topology.cards_at_ends(node.links, devices).items():
        if card is None:
            click.echo(f"fpgaplugin: links: {end} is not a card of this node", err=True)
