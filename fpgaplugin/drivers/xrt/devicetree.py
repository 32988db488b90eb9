"""Finds the interfaces that a flattened device tree names.

https://devicetree-specification.readthedocs.io/en/stable/flattened-format.html
"""

import struct
from collections.abc import Iterator

MAGIC = 0xD00DFEED
BEGIN, END, PROPERTY, NOTHING, FINISH = 1, 2, 3, 4, 9
_DEPTH_LIMIT = 64


def _string(blob: bytes, start: int) -> bytes:
    return blob[start : blob.index(b"\0", start, start + 256)]


def _properties(blob: bytes) -> Iterator[tuple[tuple[bytes, ...], bytes, bytes]]:
    """The path, name and value of each."""
    magic, _, position, names = struct.unpack_from(">4I", blob)
    if magic != MAGIC:
        raise ValueError
    path: tuple[bytes, ...] = ()
    while (token := struct.unpack_from(">I", blob, position)[0]) != FINISH:
        position += 4
        if token == BEGIN and len(path) < _DEPTH_LIMIT:
            path += (_string(blob, position),)
            position += len(path[-1]) + 1
        elif token == END:
            path = path[:-1]
        elif token == PROPERTY:
            size, name = struct.unpack_from(">II", blob, position)
            position += 8 + size
            yield path, _string(blob, names + name), blob[position - size : position]
        elif token != NOTHING:
            raise ValueError
        position += -position % 4


def interfaces(blob: bytes) -> list[str]:
    """The ``interface_uuid`` of each child of ``/interfaces``. Raises ValueError."""
    try:
        return [
            value.rstrip(b"\0").decode(errors="replace")
            for path, name, value in _properties(blob)
            if (path[1:-1], name) == ((b"interfaces",), b"interface_uuid")
        ]
    except (ValueError, struct.error):
        raise ValueError("its partition metadata is not a device tree") from None
