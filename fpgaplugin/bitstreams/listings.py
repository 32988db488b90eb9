"""The two text files of a store: SHA256SUMS vouches for files, and NAMES names them."""

import json
import os
import re
from pathlib import Path

from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.bitstreams.image import open_regular
from fpgaplugin.files import write_atomically
from fpgaplugin.text import as_key

SUMS, NAMES = "SHA256SUMS", "NAMES"
NAME = re.compile(r"\w[\w.+-]{0,127}")
_SIZE_LIMIT = 2**20
# The two forms that sha256sum writes.
_SUM_LINES = (
    re.compile(r"(?P<sum>[0-9a-fA-F]{64})\s+\*?(?P<file>.+)"),
    re.compile(r"SHA256 ?\((?P<file>.+)\) ?= ?(?P<sum>[0-9a-fA-F]{64})"),
)
_NAME_LINE = re.compile(rf"(?P<name>{NAME.pattern})(?:\s*+[:=]\s*+|\s++)(?P<file>.+)")
_COMMENT = re.compile(r"(?:^|\s)#.*")


def _lines(path: Path) -> list[str] | None:
    if not os.path.lexists(path):  # a dangling link must not turn the check off
        return None
    try:
        with open_regular(path) as file:
            content = file.read(_SIZE_LIMIT + 1)
        if len(content) > _SIZE_LIMIT:
            raise ValueError(f"it is larger than the limit of {_SIZE_LIMIT} bytes")
        return content.decode(json.detect_encoding(content), "surrogateescape").splitlines()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        problem = f"{path.name} cannot be read, so no file is trusted: {reason}"
        raise BitstreamError(problem) from None


def _write(path: Path, lines: list[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    write_atomically(path, text.encode(errors="surrogateescape"), durable=True)


def _sum_of(line: str) -> tuple[str, str] | None:
    found = next(filter(None, (form.fullmatch(line.strip()) for form in _SUM_LINES)), None)
    return (os.path.normpath(found["file"]), found["sum"].lower()) if found else None


def sums(folder: Path) -> dict[str, str] | None:
    """Each file's sum by its path in the store, or None if the store has no such list.

    A line that makes no sense vouches for nothing, so it costs only the file that it was meant for.
    """
    lines = _lines(folder / SUMS)
    return None if lines is None else dict(filter(None, map(_sum_of, lines)))


def add_sum(folder: Path, file: str, sha256: str) -> None:
    """Vouch for a file, if the store has a list. Every other line stays as it is."""
    if (lines := _lines(folder / SUMS)) is not None:
        kept = [line for line in lines if (_sum_of(line) or [None])[0] != file]
        _write(folder / SUMS, [*kept, f"{sha256}  {file}"])


def _name_of(line: str) -> tuple[str, str] | None:
    found = _NAME_LINE.fullmatch(_COMMENT.sub("", line).strip())
    return (found["name"], os.path.normpath(found["file"].strip("\"'"))) if found else None


def names(folder: Path, problems: list[str]) -> dict[str, tuple[str, ...]]:
    """Each file's names by its path in the store. Lines that make no sense go to ``problems``."""
    found: dict[str, tuple[str, ...]] = {}
    for number, line in enumerate(_lines(folder / NAMES) or (), 1):
        if named := _name_of(line):
            found[named[1]] = (*found.get(named[1], ()), named[0])
        elif _COMMENT.sub("", line).strip():
            problems.append(f"{NAMES}: line {number} is not a name followed by a file")
    return found


def add_name(folder: Path, name: str, file: str) -> None:
    lines = _lines(folder / NAMES) or []
    named = ((as_key(given), its) for given, its in filter(None, map(_name_of, lines)))
    if (as_key(name), file) not in named:
        _write(folder / NAMES, [*lines, f"{name}  {file}"])
