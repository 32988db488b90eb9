"""Tables in kubectl's manner, JSON and YAML. Text from the cluster never reaches a terminal raw."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
import yaml
from attrs import Attribute, asdict, evolve, field, frozen

from fpgaplugin.kubectl.fleet import Silence
from fpgaplugin.text import printable

NOTHING = "<none>"
DOCUMENTS = ("json", "yaml")
_GAP = 3
_UNKNOWN = object()
_COLOURS = {"Healthy": "green", "Unhealthy": "red", "problem": "red", "Unknown": "magenta"}
_COLOURS |= dict.fromkeys(("Withheld", "Busy", "note"), "yellow")


@frozen
class Row:
    #: Says which row this is, from one look to the next.
    key: tuple[str, ...]
    cells: Sequence[str | None]
    #: Makes what stands for it in JSON. None for a row that marks a node.
    item: Callable[[], object] | None = None
    #: What must differ for a watch to show the row again, where that is not all of its cells.
    gist: object = None


@frozen
class Table:
    headings: Sequence[str]
    rows: Sequence[Row]
    silences: Sequence[Silence] = field(factory=list)
    #: By its key, makes each row that a filter has left out.
    left_out: Mapping[tuple[str, ...], Callable[[], Row]] = field(factory=dict)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def age(since: float) -> str:
    seconds = max(0, int(time.time() - since))
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if minutes < 2:
        return f"{seconds}s"
    if hours < 2:
        return f"{minutes}m"
    return f"{hours}h{minutes % 60}m" if days < 2 else f"{days}d{hours % 24}h"


def some(names: Iterable[str], most: int = 5) -> str:
    listed = [*dict.fromkeys(names)]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")


def plain(value: Any) -> dict[str, Any]:
    def serialize(_: object, attribute: "Attribute[Any] | None", content: Any) -> Any:
        is_time = attribute and attribute.name in ("since", "time") and content is not None
        return timestamp(content) if is_time else content

    return asdict(value, value_serializer=serialize)


def _wants_colour() -> bool:
    wanted = sys.stdout.isatty() or os.environ.get("FORCE_COLOR")
    return bool(wanted) and not os.environ.get("NO_COLOR")


def coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS and _wants_colour() else word


def _padded(text: str, width: int) -> str:
    return coloured(text) + " " * (width - len(text))


def show(*lines: str) -> None:
    """The lines must be printable already."""
    click.echo("\n".join(lines), color=True)


def say(text: str) -> None:
    click.echo(printable(text))


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def show_document(document: object, form: str) -> None:
    text = json.dumps(document, indent=2)
    if form == "yaml":  # by way of JSON, which leaves only lists, mappings and plain text
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        text = "---\n" + yaml.dump(json.loads(text), Dumper=dumper, sort_keys=False).rstrip("\n")
    show(text)


class Columns:
    """They only ever widen, so that the later rows of a watch line up with the first."""

    def __init__(self) -> None:
        self._widths: dict[int, int] = {}

    def lines(self, rows: Iterable[Sequence[str | None]], indent: str = "") -> list[str]:
        texts = [[printable(cell or NOTHING) for cell in row] for row in rows]
        for number, column in enumerate(zip(*texts, strict=True)):
            self._widths[number] = max(self._widths.get(number, 0), *map(len, column))
        widths, lines = [width + _GAP for width in self._widths.values()], []
        for row in texts:
            cells = map(_padded, row, widths) if _wants_colour() else map(str.ljust, row, widths)
            lines.append(indent + "".join(cells).rstrip())
        return lines


class Printer:
    """Shows a table, and of each later one what has changed."""

    def __init__(self, form: str | None, headings: bool) -> None:
        self._form, self._wants_headings = form, headings
        self._columns = Columns()
        self._shown: dict[tuple[str, ...], Row] | None = None
        self._silent: set[tuple[str, str]] = set()

    def show(self, table: Table) -> None:
        first, before = self._shown is None, self._shown or {}
        self._shown = {row.key: row for row in table.rows}
        changed = [row for row in table.rows if _gist(before.get(row.key)) != _gist(row)]
        silent, gone = {silence.node for silence in table.silences}, []
        for key, row in before.items():
            if key in self._shown or row.item is None:
                continue
            if key[0] in silent:  # it is only unknown, and is shown again when its node answers
                self._shown[key] = evolve(row, gist=_UNKNOWN)
            elif key in table.left_out and self._form not in DOCUMENTS:
                changed.append(table.left_out[key]())  # once, to show why it no longer passes
            else:
                gone.append(row)
        news = {(silence.node, silence.reason) for silence in table.silences} != self._silent
        self._silent = {(silence.node, silence.reason) for silence in table.silences}
        if self._form not in DOCUMENTS:
            self._show_rows(table.headings, changed, gone, first)
        elif first or changed or gone or news:
            document = {
                "items": [row.item() for row in changed if row.item is not None],
                "unanswered": [*map(plain, table.silences)],
            }
            removed = {"removed": [row.item() for row in gone if row.item]} if gone else {}
            show_document(document | removed, self._form)

    def _show_rows(
        self, headings: Sequence[str], changed: list[Row], gone: list[Row], first: bool
    ) -> None:
        rows = [row.cells for row in changed]
        rows += [[*row.key, "<gone>", *[None] * len(headings)][: len(headings)] for row in gone]
        if rows:
            show(*self._columns.lines([headings, *rows] if self._wants_headings else rows))
            self._wants_headings = False
        elif first:
            warn("Nothing found.")


def _gist(row: Row | None) -> object:
    return row and (row.cells if row.gist is None else row.gist)
