"""Finds the sections of an ELF file without reading them, however the file lies about itself."""

import io
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAGIC = b"\x7fELF"
_SECTION_LIMIT = 1024
_NAME_LIMIT = 64


class Window(io.RawIOBase):
    """A part of a file, as a file."""

    def __init__(self, whole: IO[bytes], start: int, size: int) -> None:
        self._whole, self._start, self._size = whole, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        wanted = min(len(view), self._size - self._position)
        if wanted <= 0:
            return 0
        self._whole.seek(self._start + self._position)
        data = self._whole.read(wanted)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def sections(file: IO[bytes], *names: str) -> dict[str, IO[bytes]]:
    """Those of the named sections that the file has. Raises ValueError."""
    # Late, since most stores hold no AOCX.
    from elftools.common.exceptions import ELFError
    from elftools.common.utils import struct_parse
    from elftools.elf.elffile import ELFFile

    size = file.seek(0, io.SEEK_END)
    try:
        elf = ELFFile(file)
        if (count := elf["e_shnum"]) <= _SECTION_LIMIT:
            # Only the headers: the library's section objects read as much as a file tells them to.
            headers = [
                struct_parse(elf.structs.Elf_Shdr, file, elf["e_shoff"] + n * elf["e_shentsize"])
                for n in range(count)
            ]
            strings = headers[elf["e_shstrndx"]]["sh_offset"]
    except (ELFError, LookupError, OverflowError, TypeError, ValueError, OSError):
        raise ValueError("its ELF headers are truncated or damaged") from None
    if count > _SECTION_LIMIT:
        raise ValueError(f"it has more than the limit of {_SECTION_LIMIT} ELF sections")

    found: dict[str, IO[bytes]] = {}
    for header in headers:
        file.seek(min(strings + header["sh_name"], size))
        name = file.read(_NAME_LIMIT).partition(b"\0")[0].decode(errors="replace")
        if name in names:
            if header["sh_offset"] + header["sh_size"] > size:
                raise ValueError(f"it is truncated: section {name} ends after the file does")
            found[name] = io.BufferedReader(Window(file, header["sh_offset"], header["sh_size"]))
    return found
