"""XRT's container for a design: a header, a table of sections, and the sections.

The whole of it goes to the driver. An ``.awsxclbin`` is the same, with the name of an Amazon FPGA
Image in place of the bitstream. The layout is in XRT's ``xclbin.h``.
"""

import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import IO

from fpgaplugin.drivers.images import Header, ImageFormat, Platform
from fpgaplugin.drivers.xrt import devicetree
from fpgaplugin.text import parse_id, printable

MAGIC = b"xclbin2\0"
#: The magic, signature's size, length, ROM timestamp, mode, platform, UUID and section count.
HEADER = struct.Struct("<8si292xQ8xQ4xH18x64s16s16xI4x")
UUID_AT = slice(416, 432)
#: A section's kind, offset and size.
ENTRY = struct.Struct("<I20xQQ")
#: An IP's type, and its name, which for a kernel is ``kernel:instance``.
IP = struct.Struct("<I12x64s")
KERNEL = 1
ALVEO, AWS = "Alveo", "AWS"

SECTION_LIMIT = 1024
#: Of each section that is parsed.
METADATA_LIMIT = 2**20

_CHUNK = 2**16
_EMULATION_MODES = (4, 5, 6)


class Section(IntEnum):
    BITSTREAM = 0
    IP_LAYOUT = 8
    PARTIAL_PDI = 19
    PARTITION_METADATA = 20


def _text(field: bytes) -> str:
    return printable(field.partition(b"\0")[0].decode(errors="replace").strip())


class _Sections:
    def __init__(self, file: IO[bytes], count: int, length: int) -> None:
        if count > SECTION_LIMIT:
            raise ValueError(f"it has more sections than the limit of {SECTION_LIMIT}")
        table = file.read(count * ENTRY.size)
        if HEADER.size + count * ENTRY.size > length or len(table) < count * ENTRY.size:
            raise ValueError("it is damaged: its table of sections runs past its end")
        self._file = file
        self.places: dict[int, tuple[int, int]] = {}
        for kind, offset, size in ENTRY.iter_unpack(table):
            if offset + size > length:
                raise ValueError("it is damaged: one of its sections runs past its end")
            self.places.setdefault(kind, (offset, size))  # the driver takes the first

    def start_of(self, kind: Section, most: int) -> bytes:
        offset, size = self.places.get(kind, (0, 0))
        self._file.seek(offset)
        return self._file.read(min(size, most))

    def metadata(self, kind: Section) -> bytes:
        if len(content := self.start_of(kind, METADATA_LIMIT + 1)) > METADATA_LIMIT:
            raise ValueError(f"its metadata is larger than the limit of {METADATA_LIMIT} bytes")
        return content


def _interfaces(sections: _Sections) -> frozenset[str]:
    """The driver compares them only for an xclbin that has logic to load."""
    has_logic = sections.places.keys() & {Section.BITSTREAM, Section.PARTIAL_PDI}
    if not has_logic or Section.PARTITION_METADATA not in sections.places:
        return frozenset()
    tree = sections.metadata(Section.PARTITION_METADATA)
    found = [parse_id(text) for text in devicetree.interfaces(tree)]
    if None in found:
        raise ValueError("its partition metadata has no valid interface_uuid")
    return frozenset(filter(None, found))


def _kernels(layout: bytes) -> tuple[str, ...]:
    size = int.from_bytes(layout[:4], "little") * IP.size
    if len(entries := layout[8 : 8 + size]) < size:
        raise ValueError("it is damaged: its list of kernels is cut short")
    units = (_text(name) for kind, name in IP.iter_unpack(entries) if kind == KERNEL)
    return tuple(dict.fromkeys(filter(None, (unit.partition(":")[0] for unit in units))))


def _chunks(file: IO[bytes], length: int) -> Iterator[bytes]:
    file.seek(0)
    for position in range(0, length, _CHUNK):
        yield file.read(min(_CHUNK, length - position))


def parse(file: IO[bytes]) -> tuple[Header, Iterator[bytes]]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if len(start := file.read(HEADER.size)) < HEADER.size:
        raise ValueError("it is truncated: it ends within its header")
    _, _, length, timestamp, mode, shell, uuid, count = HEADER.unpack(start)
    if size < length:
        raise ValueError(f"it is truncated: it has {size:,} of its {length:,} bytes")
    if not any(uuid):
        raise ValueError("its UUID is zero, which XRT refuses; build it with a newer Vitis")
    if mode in _EMULATION_MODES:
        raise ValueError("it was built for emulation; build it with `--target hw`")
    sections = _Sections(file, count, length)
    is_for_aws = sections.start_of(Section.BITSTREAM, 5).startswith((b"agfi-", b"afi-"))
    header = Header(
        format="awsxclbin" if is_for_aws else "xclbin",
        platform=Platform(
            family=AWS if is_for_aws else ALVEO,
            interfaces=_interfaces(sections),
            timestamp=None if is_for_aws else timestamp,
            name=_text(shell) or None,
        ),
        function_id=uuid.hex(),
        kernels=_kernels(sections.metadata(Section.IP_LAYOUT)),
        named_by_file=True,
    )
    return header, _chunks(file, length)


FORMATS = tuple(
    ImageFormat(name=name, magic=MAGIC, parse=parse) for name in ("xclbin", "awsxclbin")
)
