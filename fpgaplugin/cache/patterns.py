"""Finds which of many globs pick a device, without trying each on each of its names."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from fpgaplugin.text import globs_of, matches

_WILD = re.compile(r"[*?]|\[.*\]", re.DOTALL)


@lru_cache(maxsize=256)
def _clues(patterns: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each pattern with a run of plain text that a name must have in order to match it."""
    return [(p, max(_WILD.split(glob), key=len)) for p in patterns for glob in globs_of(p)]


def matching(patterns: tuple[str, ...], terms: Iterable[str | None]) -> Iterator[str]:
    """The patterns that match any of the terms, in order. One may come twice."""
    names = [term for term in terms if term]
    text = "\n".join(names).lower()
    return (p for p, clue in _clues(patterns) if clue in text and matches(p, names))
