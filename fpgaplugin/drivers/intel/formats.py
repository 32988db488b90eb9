"""Intel's two bitstream formats.

A GBS is a signature, JSON metadata and the payload, which alone goes to the card. An AOCX is an ELF
file around an ELF file around a gzipped GBS. Nothing here holds more than a chunk in memory.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from attrs import evolve

from fpgaplugin.drivers.images import SIZE_LIMIT, TOO_LARGE, Clocks, Header, ImageFormat, Platform
from fpgaplugin.drivers.intel import elf
from fpgaplugin.text import parse_id, printable

GBS_MAGIC = b"XeonFPGA\xb7GBSv001"
METADATA_LIMIT = 64 * 1024
NAME_LIMIT = 128

_CHUNK = 2**16
_AOCX_HASH = re.compile(r"[0-9a-f]{8,64}")
_MEGAHERTZ = re.compile(r"\s*([0-9]{1,12})(\.[0-9]*)?\s*")
_GZIP_MEMBER_LIMIT = 4096


def platform_of(interface_id: str) -> Platform:
    return Platform(family="Intel", interfaces=frozenset({interface_id}))


def _id(holder: dict[str, Any], key: str) -> str:
    value = holder.get(key)
    digits = parse_id(value) if isinstance(value, str) else None
    # These are what an empty port and a dead card read as.
    if digits is None or digits in ("0" * 32, "f" * 32):
        raise ValueError(f"its metadata has no valid {key}")
    return digits


def _megahertz(value: object) -> int:
    """A number, quoted or not, less its fraction. "auto" asks for nothing, as for ``fpgaconf``."""
    found = _MEGAHERTZ.fullmatch(str(value)) if isinstance(value, int | float | str) else None
    return int(found[1]) if found else 0


def _clocks(image: dict[str, Any]) -> Clocks | None:
    high, low = (_megahertz(image.get(f"clock-frequency-{clock}")) for clock in ("high", "low"))
    # A design that names only one was built for a high clock of twice the low one.
    return Clocks(high or 2 * low, low or high // 2) if high or low else None


def _parse_metadata(text: bytes) -> Header:
    try:
        metadata = json.loads(text.rstrip(b"\0"))
    except (ValueError, RecursionError):
        raise ValueError("its metadata is not JSON") from None
    match metadata:
        case {"afu-image": {"accelerator-clusters": [dict() as cluster]} as image}:
            name = cluster.get("name")
            return Header(
                format="gbs",
                platform=platform_of(_id(image, "interface-uuid")),
                function_id=_id(cluster, "accelerator-type-uuid"),
                name=printable(name.strip()[:NAME_LIMIT]) or None if type(name) is str else None,
                clocks=_clocks(image),
            )
    raise ValueError("its metadata does not describe exactly one function")


class _Gunzip:
    """Not ``gzip.GzipFile``, which skips padding and names a byte at a time, for minutes."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed = packed
        self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self._members = 1

    def read(self, size: int) -> bytes:
        unpacked = b""
        while len(unpacked) < size:
            if self._member.eof:
                data = self._member.unused_data or self._packed.read(_CHUNK)
                if not data.strip(b"\0"):
                    break
                self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)
                self._members += 1
            else:
                data = self._member.unconsumed_tail or self._packed.read(_CHUNK)
            if not data or self._members > _GZIP_MEMBER_LIMIT:
                raise ValueError("its compressed GBS is damaged: it has no end")
            try:
                unpacked += self._member.decompress(data, size - len(unpacked))
            except zlib.error as error:
                raise ValueError(f"its compressed GBS is damaged: {error}") from None
        return unpacked


def _open_gbs(read: Callable[[int], bytes]) -> tuple[Header, Iterator[bytes]]:
    start = read(len(GBS_MAGIC) + 4)
    if not GBS_MAGIC.startswith(start[: len(GBS_MAGIC)]):
        raise ValueError("its compressed section is not a GBS")
    length = int.from_bytes(start[len(GBS_MAGIC) :], "little")
    if length > METADATA_LIMIT:
        raise ValueError(f"its metadata is larger than the limit of {METADATA_LIMIT} bytes")
    metadata, first = read(length), read(1)
    if not first:
        raise ValueError("it is truncated: it ends before its payload")
    return _parse_metadata(metadata), _chunks(first, read)


def _chunks(chunk: bytes, read: Callable[[int], bytes]) -> Iterator[bytes]:
    size = 0
    while chunk:
        size += len(chunk)
        if size > SIZE_LIMIT:
            raise ValueError(f"its payload is {TOO_LARGE}")
        yield chunk
        chunk = read(_CHUNK)


def _open_aocx(file: IO[bytes]) -> tuple[Header, Iterator[bytes]]:
    outer = elf.sections(file, ".acl.fpga.bin", ".acl.rand_hash")
    inner = elf.sections(outer[".acl.fpga.bin"], ".acl.gbs.gz") if ".acl.fpga.bin" in outer else {}
    if not inner:
        raise ValueError("it is an ELF file, but not an AOCX with a GBS inside")
    label = outer[".acl.rand_hash"].read(NAME_LIMIT) if ".acl.rand_hash" in outer else b""
    digits = label.decode(errors="replace").strip("\0 \t\r\n").lower()
    header, payload = _open_gbs(_Gunzip(inner[".acl.gbs.gz"]).read)
    build_id = digits if _AOCX_HASH.fullmatch(digits) else None
    return evolve(header, format="aocx", generic_id=True, build_id=build_id), payload


FORMATS = (
    ImageFormat(name="gbs", magic=GBS_MAGIC, parse=lambda file: _open_gbs(file.read)),
    ImageFormat(name="aocx", magic=elf.MAGIC, parse=_open_aocx),
)
