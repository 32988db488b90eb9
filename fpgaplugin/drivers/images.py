"""What every format of bitstream file has in common."""

from collections.abc import Callable, Iterator
from typing import IO

from attrs import field, frozen

from fpgaplugin.text import as_key

#: Of a file, and of the payload once it is unpacked.
SIZE_LIMIT = 256 * 2**20
TOO_LARGE = f"larger than the limit of {SIZE_LIMIT // 2**20} MiB"


@frozen(kw_only=True)
class Platform:
    """What decides which images a card takes. An image has one too, of what it needs."""

    #: Images of one family never fit cards of another. For messages, as in "Intel".
    family: str
    #: Interface IDs. A card must have each that an image needs.
    interfaces: frozenset[str] = frozenset()
    #: Of the shell's feature ROM. None for a card whose driver does not compare it.
    timestamp: int | None = None
    #: The shell's name, which decides nothing: an image and its card spell it differently.
    name: str | None = field(default=None, eq=False)

    def takes(self, needed: "Platform") -> bool:
        same_rom = self.timestamp in (None, needed.timestamp)
        return self.family == needed.family and needed.interfaces <= self.interfaces and same_rom

    def __str__(self) -> str:
        facts = [f"interface {interface}" for interface in sorted(self.interfaces)]
        facts += [f"ROM timestamp {self.timestamp}"] if self.timestamp else []
        described = " and ".join(facts) or f"{self.family} cards"
        return f"{described} ({self.name})" if self.name else described


@frozen
class Clocks:
    """A port's two user clocks, in MHz."""

    high: int
    low: int

    def __str__(self) -> str:
        return f"{self.high} and {self.low} MHz"


@frozen(kw_only=True)
class Header:
    #: The suffix of such files.
    format: str
    platform: Platform
    #: What a port shows once it has the image: an AFU's ID, or an xclbin's UUID.
    function_id: str
    name: str | None = None
    #: The names of the kernels in it, to each of which it answers.
    kernels: tuple[str, ...] = ()
    #: Its format has no name for an image as a whole, so its file's name serves as one.
    named_by_file: bool = False
    #: Whether all images of its format have this function ID, which then says nothing of a port.
    generic_id: bool = False
    #: What tells such images apart.
    build_id: str | None = None
    #: What it asks to have set once it is loaded.
    clocks: Clocks | None = None

    @property
    def interface_id(self) -> str | None:
        return min(self.platform.interfaces, default=None)

    @property
    def keys(self) -> frozenset[str]:
        """All that it calls itself."""
        names = self.function_id, self.name, self.build_id, *self.kernels
        return frozenset(map(as_key, filter(None, names)))


@frozen(kw_only=True)
class ImageFormat:
    #: In lower case. It is also the suffix of its files.
    name: str
    #: What its files begin with.
    magic: bytes
    #: Gives a file's header, and its payload in chunks. Both raise ValueError with the reason.
    parse: Callable[[IO[bytes]], tuple[Header, Iterator[bytes]]]
