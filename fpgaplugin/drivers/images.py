"""What every format of bitstream file has in common."""

from collections.abc import Callable, Iterator
from typing import IO

from attrs import frozen

from fpgaplugin.text import parse_id

#: Of a file, and of the payload once it is unpacked.
SIZE_LIMIT = 256 * 2**20
TOO_LARGE = f"larger than the limit of {SIZE_LIMIT // 2**20} MiB"


@frozen(kw_only=True)
class Header:
    #: The name of its :class:`ImageFormat`.
    format: str
    interface_id: str
    function_id: str
    name: str | None = None
    #: Whether all images of its format have this function ID, which then says nothing of a port.
    generic_id: bool = False
    #: What tells such images apart.
    build_id: str | None = None

    @property
    def keys(self) -> frozenset[str]:
        """All by which it can be asked for."""
        return frozenset(map(as_key, filter(None, (self.function_id, self.name, self.build_id))))

    def __str__(self) -> str:
        return self.build_id or self.name or self.function_id


def as_key(text: str) -> str:
    """One spelling for a name or an ID, whatever its letter case and hyphens."""
    return parse_id(text) or text.strip().lower()


@frozen(kw_only=True)
class ImageFormat:
    #: In lower case. It is also the suffix of its files.
    name: str
    #: What its files begin with.
    magic: bytes
    #: Gives a file's header, and its payload in chunks. Both raise ValueError with the reason.
    parse: Callable[[IO[bytes]], tuple[Header, Iterator[bytes]]]
