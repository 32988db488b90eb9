"""A program that resets an Alveo, or zeroes its memory, through its render node.

It has a process of its own, since a reset sends SIGBUS to all who have the node open. It imports
nothing of ours, so that it starts at once. Its one argument is a JSON object of keywords.
"""

import ctypes
import fcntl
import json
import mmap
import os
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

_CHUNK = 32 * 2**20
_SAMPLE = 4096
_MARK = b"\xa5" * _SAMPLE

#: Moves the start of a buffer to or from an address on the card.
Transfer = Callable[[int, mmap.mmap, int], None]


def _transfer(node: int, request: int, address: int, buffer: mmap.mmap, size: int) -> None:
    pointer = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    fcntl.ioctl(node, request, struct.pack("=8xQQQ", address, size, pointer))


def zero(read: Transfer, write: Transfer, banks: Sequence[tuple[int, int]]) -> None:
    """Each bank is an address and a size. Raises ValueError if one does not take its zeros."""
    zeros, sample = mmap.mmap(-1, _CHUNK, mmap.MAP_PRIVATE), mmap.mmap(-1, _SAMPLE)
    with suppress(OSError):
        zeros.madvise(mmap.MADV_HUGEPAGE)  # each piece of it costs the driver a descriptor
    zeros.write(bytes(_CHUNK))

    def expect(address: int, content: bytes) -> None:
        sample[:] = b"\xff" * _SAMPLE
        read(address, sample, len(content))
        if sample[: len(content)] != content:
            raise ValueError(f"its memory at {address:#x} does not keep what is written there")

    chunks = [
        (address, min(_CHUNK, start + size - address))
        for start, size in banks
        for address in range(start, start + size, _CHUNK)
    ]
    for start, size in banks:  # an address that leads nowhere could read as zeros too
        sample[:] = _MARK
        write(start, sample, min(size, _SAMPLE))
        expect(start, _MARK[:size])
    for address, size in chunks:
        write(address, zeros, size)
    for address, size in chunks:
        expect(address, bytes(min(size, _SAMPLE)))


def main(
    node: str, folder: str, requests: Sequence[int], banks: Sequence[tuple[int, int]] | None
) -> None:
    """``folder`` is the node's own in sysfs. With no ``banks``, the card is reset."""
    reset, read, write = requests
    opened = os.open(node, os.O_RDWR)
    number = os.fstat(opened).st_rdev
    with open(f"{folder}/dev") as file:
        if file.read().strip() != f"{os.major(number)}:{os.minor(number)}":
            raise ValueError(f"{node} is not this card's node")
    if banks is None:
        fcntl.ioctl(opened, reset)
    else:
        zero(partial(_transfer, opened, read), partial(_transfer, opened, write), banks)


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
