"""Reading and writing sysfs attributes.

Paths are plain strings and files are read with ``os.read``: this runs every second for every card,
and pathlib would cost four times as much. Most attributes read as they did last time, so what
their bytes mean is remembered.
"""

import errno
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from fpgaplugin.text import printable

#: An attribute's text, or the errno with which reading it failed.
Attribute = str | int

PAGE = 4096  # the kernel never returns more
_LABEL_LIMIT = 128
_ERRNOS = {f"!{name}": number for number, name in errno.errorcode.items()}
_DIGITS = re.compile(r"(\d+)")
# Groups of attributes that the kernel's core gives devices. No device is ever beneath one.
_BOOKKEEPING = frozenset({"power", "msi_irqs", "link", "statistics", "queues"})
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def read_bytes(path: str, size: int = PAGE) -> bytes | int:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, size)
        finally:
            os.close(fd)
    except OSError as error:
        return error.errno or errno.EIO


@lru_cache(maxsize=256)
def decode(raw: bytes | int) -> Attribute:
    """Drop what copying and editing add to an attribute: NUL padding, a BOM, line ends."""
    if isinstance(raw, int):
        return raw
    text = raw.decode(errors="replace").strip("\0\ufeff \t\r\n")
    # A plain file cannot fail to be read, so snapshots and the simulator write `!EBUSY`.
    return _ERRNOS.get(text, text)


def read(path: str) -> Attribute:
    return decode(read_bytes(path))


def write(path: str, value: str | bytes) -> None:
    """Unbuffered, since a buffered file repeats a failed write when it is closed."""
    fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(fd, os.fsencode(value))
    finally:
        os.close(fd)


@lru_cache(maxsize=256)
def as_number(attribute: Attribute, base: int = 10) -> int | None:
    """Parse a number in ``base``; one that starts with 0x is hex in any case."""
    if isinstance(attribute, int) or len(attribute) > 40:
        return None
    try:
        return int(attribute, 16 if attribute[:2].lower() == "0x" else base)
    except ValueError:
        return None


@lru_cache(maxsize=256)
def as_label(attribute: Attribute) -> str | None:
    """Return free text, such as a serial number, in a form that is safe to show."""
    if isinstance(attribute, int):
        return None
    return printable(attribute[:_LABEL_LIMIT] + "..." * (len(attribute) > _LABEL_LIMIT)) or None


def number(path: str, base: int = 10) -> int | None:
    return as_number(read(path), base)


def label(path: str) -> str | None:
    return as_label(read(path))


def natural(name: str) -> list[str | int]:
    """A sort key under which ``dfl-port.2`` comes before ``dfl-port.10``."""
    return [int(part) if n % 2 else part for n, part in enumerate(_DIGITS.split(name))]


def listing(folder: str) -> list[str]:
    """The names in a folder, in no order; none if it cannot be listed."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def matching(folder: str, pattern: re.Pattern[str]) -> list[str]:
    """The paths in a folder whose names match, in natural order."""
    names = sorted(filter(pattern.fullmatch, listing(folder)), key=natural)
    return [f"{folder}/{name}" for name in names]


def link_name(path: str) -> str | None:
    """The last part of a link's target, such as the name of a device's driver."""
    try:
        return printable(os.path.basename(os.readlink(path).rstrip("/")))
    except OSError:
        return None


def follow(link: str) -> str:
    """Resolve one of sysfs's relative links, at a tenth of the cost of ``realpath``."""
    try:
        return os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    except OSError:
        return link


def descend(folder: str) -> Iterator[str]:
    """Yield the folders beneath a device, however deep, each before what it holds.

    This follows no link, so it ends, and enters no other PCI function.
    """
    waiting = _subfolders(folder)
    while waiting:
        yield (path := waiting.pop())
        waiting += _subfolders(path)


def find(folder: str, name: re.Pattern[str]) -> list[str]:
    """Those of the folders beneath a device that have such a name."""
    return [path for path in descend(folder) if name.fullmatch(path.rpartition("/")[2])]


def _subfolders(folder: str) -> list[str]:
    """Last first."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
    if not names:
        return names
    own = (n for n in names if n not in _BOOKKEEPING and not PCI_ADDRESS.fullmatch(n))
    return [f"{folder}/{name}" for name in sorted(own, reverse=True)]
