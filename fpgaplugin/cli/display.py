"""Printing for people."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from fpgaplugin.text import printable

if TYPE_CHECKING:
    from rich.console import Console

#: Text, or text and its colour.
Cell = str | Sequence[str] | None


def console() -> "Console":
    from rich.console import Console

    # Nothing is markup, since much of what is printed comes from hardware and pods. Piped output
    # is never wrapped, so that grep finds a whole line.
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width, soft_wrap=True)


def _width(text: str) -> int:
    if max(text) <= "\N{DEGREE SIGN}":
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _styled(cell: Cell) -> tuple[str, str]:
    """Its text, without and with escapes."""
    if not cell:
        return "-", click.style("-", dim=True)
    if isinstance(cell, str):
        return printable(cell), printable(cell)
    text, colour = map(printable, cell)
    return text, click.style(text, fg=None if os.environ.get("NO_COLOR") else colour)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Columns with nothing in them are left out. Names are never cut, so they can be copied.

    Rich's tables would take as long as all the rest of ``list``.
    """
    columns = []
    for heading, *given in zip(headings, *rows, strict=True):
        if any(given):
            cells = [(heading, click.style(heading, bold=True)), *map(_styled, given)]
            width = max(_width(text) for text, _ in cells)
            columns.append([styled + " " * (width - _width(text)) for text, styled in cells])
    for line in zip(*columns, strict=True):
        click.echo("  ".join(line).rstrip())
