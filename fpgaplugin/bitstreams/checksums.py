"""A store's SHA256SUMS, in either of the forms that ``sha256sum`` writes."""

import os
import re
from pathlib import Path

from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.bitstreams.image import open_regular
from fpgaplugin.files import write_atomically

NAME = "SHA256SUMS"
_SIZE_LIMIT = 2**20
_FORMS = (
    re.compile(r"(?P<sum>[0-9a-fA-F]{64})\s+\*?(?P<file>.+)"),
    re.compile(r"SHA256 ?\((?P<file>.+)\) ?= ?(?P<sum>[0-9a-fA-F]{64})"),
)


def _lines(folder: Path) -> list[str] | None:
    if not os.path.lexists(folder / NAME):  # a dangling link must not turn the check off
        return None
    try:
        with open_regular(folder / NAME) as file:
            content = file.read(_SIZE_LIMIT + 1)
        if len(content) > _SIZE_LIMIT:
            raise ValueError(f"it is larger than the limit of {_SIZE_LIMIT} bytes")
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            return content.decode("utf-16").splitlines()
        return content.decode("utf-8-sig", "surrogateescape").splitlines()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise BitstreamError(f"{NAME} cannot be read, so no file is trusted: {reason}") from None


def _parse(line: str) -> tuple[str, str] | None:
    found = next(filter(None, (form.fullmatch(line.strip()) for form in _FORMS)), None)
    return (os.path.normpath(found["file"]), found["sum"].lower()) if found else None


def read(folder: Path) -> dict[str, str] | None:
    """Each file's sum by its path in the store, or None if the store has no such list.

    A line that makes no sense vouches for nothing, so it costs only the file that it was meant for.
    """
    lines = _lines(folder)
    return None if lines is None else dict(filter(None, map(_parse, lines)))


def add(folder: Path, file: str, sha256: str) -> None:
    """Vouch for a file, if the store has a list. Every other line stays as it is."""
    if (lines := _lines(folder)) is not None:
        kept = [line for line in lines if (_parse(line) or [None])[0] != file]
        text = "".join(f"{line}\n" for line in (*kept, f"{sha256}  {file}"))
        write_atomically(folder / NAME, text.encode(errors="surrogateescape"), durable=True)
