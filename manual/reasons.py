"""Every reason for which a device is not handed out."""

import inspect
import re
from enum import Enum
from typing import TypeVar

from fpgaplugin.diagnosis.findings import FIXES
from fpgaplugin.hardware import Kind, Reason
from manual.markdown import code, page, table

E = TypeVar("E", bound=Enum)


def _meanings(kind: type[E]) -> dict[E, str]:
    """From the ``#:`` comment above each member. One that has none is a KeyError later."""
    found = re.findall(r"((?:^ +#: .*\n)+) +([A-Z_]+) = ", inspect.getsource(kind), re.MULTILINE)
    return {kind[name]: " ".join(comment.replace("#:", "").split()) for comment, name in found}


def _cure(reason: Reason) -> str:
    fix = FIXES[reason].format(card="CARD")
    return f"{fix[0].upper()}{fix[1:]}."


def render() -> str:
    meanings, sections = _meanings(Reason), []
    for kind, meaning in _meanings(Kind).items():
        rows = (
            [code(reason), meanings[reason], "yes" * reason.is_problem, _cure(reason)]
            for reason in Reason
            if reason.kind is kind
        )
        headings = ["Reason", "Meaning", "Problem", "What to do"]
        sections += [f"## {kind.title()}", meaning, table(headings, rows)]
    return page(
        "Reasons",
        "A device that cannot be handed out has one of these reasons. The same word is in `list`, "
        "the log, Events and\nthe metrics. `fpgaplugin doctor` exits with 1 if it finds one that "
        "is marked as a problem, and often gives a\nmore exact cure than the general one here. See "
        "[troubleshooting](../troubleshooting.md).",
        *sections,
    )
