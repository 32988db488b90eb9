"""A node's /sys and /dev as one text file. docs/troubleshooting.md gives the format.

A manifest comes from a stranger. It is checked whole before anything is written, and these rules
keep every path and link inside the target folder:

- A path is below /sys or /dev, and has no ``..``.
- Nothing is beneath a link, so every entry's parents are real folders.
- A link climbs first, no higher than /sys, and then only descends.
"""

import errno
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path

from attrs import frozen

from fpgaplugin.text import printable, quoted

VERSION = 1
SIZE_LIMIT = 8 * 1024 * 1024
ENTRY_LIMIT = 50_000
DEPTH_LIMIT = 48
#: In characters. It is twice what the longest path and attribute take with every byte escaped.
LINE_LIMIT = 200_000

_HEADER = re.compile(r"fpgaplugin-snapshot\s+(\d{1,9})", re.IGNORECASE)
_STRING = r'"(?:[^"\\]|\\.)*+"'
_ENTRY = re.compile(rf"(\w)\s+({_STRING}|\S+)\s+([0-7]{{1,4}})\s+(.+)")
_HEX = re.compile(r"hex:((?:[0-9a-fA-F]{2})*+)")
_BARE = re.compile(r"[!#-~]+")
_PLACES = re.compile(r"/dev(/.+)?|/sys(/(bus|class|dev|devices|kernel|module)(/.+)?)?", re.DOTALL)
_NAME_LIMIT = 255


class ManifestError(Exception):
    pass


class Kind(StrEnum):
    FOLDER = "d"
    FILE = "f"
    LINK = "l"
    NODE = "c"
    #: A file whose read did not return.
    HUNG = "h"


@frozen
class Entry:
    kind: Kind
    #: As on the node: ``/sys/...`` or ``/dev/...``.
    path: str
    #: For whoever reads the manifest. Loading does not apply it.
    mode: int
    #: A file's content or ``!ERRNO``, a link's target, or a node's ``major:minor``.
    detail: str = "-"
    #: In place of ``detail``, for a file that is not text.
    binary: bytes | None = None


def _is_errno(text: str) -> bool:
    return text[:1] == "!" and text[1:] in errno.errorcode.values()


def _word(text: str) -> str:
    return text if _BARE.fullmatch(text) else json.dumps(text)


def render(entries: Iterable[Entry], comment: str) -> str:
    """The result is ASCII, whatever the hardware said."""
    lines = [f"fpgaplugin-snapshot {VERSION}", f"# {json.dumps(comment)[1:-1]}"]
    for entry in sorted(entries, key=lambda entry: entry.path.split("/")):
        is_text = entry.kind is Kind.FILE and not _is_errno(entry.detail)
        detail = json.dumps(entry.detail) if is_text else _word(entry.detail)
        if entry.binary is not None:
            detail = f"hex:{entry.binary.hex()}"
        lines.append(f"{entry.kind}\t{_word(entry.path)}\t{entry.mode:04o}\t{detail}")
    return "\n".join([*lines, "end", ""])


def _unquoted(word: str) -> str:
    try:
        text: str = json.loads(word) if word.startswith('"') else word
        text.encode()
    except ValueError:
        raise ValueError(f"{quoted(word)} is not one JSON string") from None
    return text


def _are_names(parts: list[str]) -> bool:
    return len(parts) <= DEPTH_LIMIT and all(
        part not in ("", ".", "..") and "\0" not in part and len(part.encode()) <= _NAME_LIMIT
        for part in parts
    )


def _stays_in_sysfs(link: str, target: str) -> bool:
    parts = [part for part in target.rstrip("/").split("/") if part != "."]
    climbs = next((n for n, part in enumerate(parts) if part != ".."), len(parts))
    return link.startswith("/sys/") and climbs <= link.count("/") - 2 and _are_names(parts[climbs:])


def _entry(line: str) -> Entry:
    found = _ENTRY.fullmatch(line)
    if found is None or found[1] not in [*Kind]:
        raise ValueError(
            f"{quoted(line)} is not a type ({', '.join(Kind)}), a path, a mode and a detail; "
            "if long lines were wrapped on the way, send the file as an attachment"
        )
    kind, path, detail = Kind(found[1]), _unquoted(found[2]), found[4]
    if not _PLACES.fullmatch(path) or not _are_names(path.split("/")[1:]):
        raise ValueError(
            f"{quoted(path)} is not a plain path in /sys or /dev, at most {DEPTH_LIMIT} deep"
        )
    mode = int(found[3], 8)
    if kind is Kind.FILE and (digits := _HEX.fullmatch(detail)):
        return Entry(kind, path, mode, binary=bytes.fromhex(digits[1]))
    if kind is Kind.FILE and not detail.startswith('"') and not _is_errno(detail):
        raise ValueError(
            f"{quoted(detail)} is not a JSON string, hex:DIGITS or an error like !EBUSY"
        )
    detail = _unquoted(detail)
    if kind is Kind.LINK and not _stays_in_sysfs(path, detail):
        raise ValueError(f"the link to {quoted(detail)} could lead out of /sys")
    return Entry(kind, path, mode, detail)


def _lines(content: bytes, name: str) -> Iterator[tuple[int, str]]:
    """One at a time, since as text and as a list a file takes many times its size."""
    # PowerShell's `>` writes UTF-16.
    with io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace") as text:
        for number, line in enumerate(iter(lambda: text.readline(LINE_LIMIT + 1), ""), start=1):
            if len(line) > LINE_LIMIT:
                raise ManifestError(
                    f"{name} is not a snapshot: line {number} is longer than the limit of "
                    f"{LINE_LIMIT} characters"
                )
            yield number, line.lstrip("\ufeff\xa0> \t").strip()


def _body(content: bytes, name: str) -> Iterator[tuple[int, str]]:
    """The numbered lines between the first and ``end``, without what a mail puts around them."""
    begun = ended = False
    for number, line in _lines(content, name):
        if header := _HEADER.fullmatch(line):
            if begun:
                raise ManifestError(
                    f"{name}:{number}: a second snapshot begins; give one at a time"
                )
            if int(header[1]) != VERSION:
                raise ManifestError(
                    f"{name} has format {header[1]}, and this fpgaplugin reads format {VERSION}"
                )
            begun = True
        elif begun and line.lower() == "end":
            ended = True
        elif begun and line and not line.startswith("#"):
            if not ended:
                yield number, line
            elif _ENTRY.fullmatch(line):
                raise ManifestError(f"{name}:{number}: an entry comes after the line `end`")
    if not begun:
        raise ManifestError(
            f"{name} is not a snapshot: it lacks the line `fpgaplugin-snapshot {VERSION}`"
        )
    if not ended:
        raise ManifestError(f"{name} was cut short: it lacks the last line, `end`")


class _Tree:
    """The names that are taken. It keeps no paths, since one line can imply dozens of long ones."""

    def __init__(self) -> None:
        #: By the number of its folder and its name: a folder's own number, or None for a file.
        self._names: dict[tuple[int, bytes], int | None] = {}

    def __len__(self) -> int:
        return len(self._names)

    def add(self, entry: Entry) -> Iterator[Entry]:
        """Yield the folders above it that are new, and then the entry, unless it is no news."""
        folder, path = 0, ""
        for name in entry.path.split("/")[1:]:
            key, path = (folder, name.encode()), f"{path}/{name}"
            is_folder = path != entry.path or entry.kind is Kind.FOLDER
            if key not in self._names:
                self._names[key] = len(self) + 1 if is_folder else None
                yield entry if path == entry.path else Entry(Kind.FOLDER, path, 0o755)
            elif not (is_folder and self._names[key]):
                raise ValueError(f"{quoted(path)} is given twice, or holds files and cannot")
            folder = self._names[key] or 0


def parse(content: bytes, name: str) -> Iterator[Entry]:
    """Yield every folder, whether or not it had a line, before what it holds."""
    if len(content) > SIZE_LIMIT:
        raise ManifestError(f"{name} is larger than the limit of {SIZE_LIMIT >> 20} MiB")
    tree = _Tree()
    for top in ("/sys", "/dev"):
        yield from tree.add(Entry(Kind.FOLDER, top, 0o755))
    for count, (number, line) in enumerate(_body(content, name), start=1):
        try:
            yield from tree.add(_entry(line))
        except ValueError as error:
            raise ManifestError(f"{name}:{number}: {error}") from None
        if max(count, len(tree)) > ENTRY_LIMIT:
            raise ManifestError(
                f"{name} has more than the limit of {ENTRY_LIMIT} files and folders"
            )


def check(content: bytes, name: str) -> None:
    """Raises ManifestError."""
    for _ in parse(content, name):
        pass


def _make(path: Path, entry: Entry) -> None:
    match entry.kind:
        case Kind.FOLDER:
            path.mkdir(parents=True, exist_ok=True)
        case Kind.LINK:
            path.symlink_to(entry.detail)
        case Kind.HUNG:
            os.mkfifo(path)  # with no writer, so that reading it hangs here too
        case Kind.NODE:
            path.touch(exist_ok=False)
        case Kind.FILE:
            with open(path, "xb") as file:
                file.write(entry.detail.encode() if entry.binary is None else entry.binary)


def load(file: Path, folder: Path) -> None:
    """Lay a manifest out as ``folder``/sys and ``folder``/dev. A failure leaves neither."""
    try:
        with open(file, "rb") as source:
            content, name = source.read(SIZE_LIMIT + 1), printable(str(file))
    except OSError as error:
        raise ManifestError(f"cannot read {file}: {error.strerror}") from None
    check(content, name)
    tops = folder / "sys", folder / "dev"
    for top in tops:
        if top.is_symlink() or (top.exists() and any(top.iterdir())):
            raise ManifestError(f"{top} is in use; load a snapshot into a folder of its own")
    try:
        # Links last, so that nothing is written through one where names ignore letter case.
        for links in (False, True):
            for entry in parse(content, name):
                if (entry.kind is Kind.LINK) == links:
                    _make(folder / entry.path[1:], entry)
    except OSError as error:
        for top in tops:
            shutil.rmtree(top, ignore_errors=True)
        raise ManifestError(f"cannot lay {file} out in {folder}: {error.strerror}") from None
