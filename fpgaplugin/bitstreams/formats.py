"""Finds which of the drivers' formats a file is in, by its content."""

from collections.abc import Iterator
from typing import IO

from fpgaplugin.drivers import DRIVERS
from fpgaplugin.drivers.images import SIZE_LIMIT, TOO_LARGE, Header

_FORMATS = {known.name: known for driver in DRIVERS for known in driver.image_formats()}
SUFFIXES = tuple(f".{name}" for name in _FORMATS)


def parse(file: IO[bytes]) -> tuple[Header, Iterator[bytes]]:
    """A file's header, and its payload in chunks. Both raise ValueError with the reason."""
    size = file.seek(0, 2)
    if not 0 < size <= SIZE_LIMIT:
        raise ValueError(f"it is {TOO_LARGE}" if size else "it is empty")
    for known in _FORMATS.values():
        file.seek(0)
        if known.magic.startswith(file.read(len(known.magic))):  # its parser tells of a short one
            file.seek(0)
            return known.parse(file)
    *others, last = map(str.upper, _FORMATS)
    raise ValueError(f"it is not a {', '.join(others)} or {last} bitstream")
