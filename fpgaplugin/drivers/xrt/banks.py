"""Which of a card's memory can be reached, which is only what the loaded xclbin connects."""

import struct
from collections.abc import Iterable

from attrs import frozen

from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.text import printable

GIB = 2**30
#: All the DDR and HBM of each model whose memory is the programmable logic's alone.
CAPACITIES = {
    "Alveo U50": 8 * GIB,
    "Alveo U55C": 16 * GIB,
    "Alveo U200": 64 * GIB,
    "Alveo U250": 64 * GIB,
    "Alveo U280": 40 * GIB,
}
#: A bank's type, whether it is connected, its size in KiB, its address and its tag.
ENTRY = struct.Struct("<B?6xQQ16s")
# Vitis gives host memory and on-chip memory the type of DRAM, so their tags count too.
_OFF_CHIP_TYPES, _ON_CHIP_TYPES = (0, 1, 2, 6), (7, 8)


@frozen
class Bank:
    tag: str
    start: int
    size: int
    connected: bool
    #: It is part of the design, and goes with it.
    on_chip: bool


def _parse(topology: bytes) -> Iterable[Bank]:
    count = min(int.from_bytes(topology[:4], "little"), max(0, len(topology) - 8) // ENTRY.size)
    for kind, connected, kib, start, name in ENTRY.iter_unpack(topology[8:][: count * ENTRY.size]):
        tag = printable(name.partition(b"\0")[0].decode(errors="replace"))
        if kib and kind in (*_OFF_CHIP_TYPES, *_ON_CHIP_TYPES) and not tag.startswith("HOST"):
            on_chip = kind in _ON_CHIP_TYPES or tag.startswith("PLRAM")
            yield Bank(tag, start, kib * 1024, connected, on_chip)


def _extent(banks: Iterable[Bank]) -> int:
    """Addresses that several banks share count once."""
    total = end = 0
    for bank in sorted(banks, key=lambda bank: bank.start):
        total += max(0, bank.start + bank.size - max(bank.start, end))
        end = max(end, bank.start + bank.size)
    return total


def to_wipe(topology: bytes, capacity: int) -> list[Bank]:
    """Given a ``mem_topology``. Raises OperationError unless they are all of the card's memory."""
    banks = list(_parse(topology))
    off_chip = [bank for bank in banks if not bank.on_chip]
    reached = _extent(bank for bank in off_chip if bank.connected)
    if reached < (whole := max(capacity, _extent(off_chip))):
        missed = next((f", and not {bank.tag}" for bank in off_chip if not bank.connected), "")
        raise OperationError(
            f"the blank xclbin connects {reached / GIB:g} of its {whole / GIB:g} GiB{missed}; "
            "build one that connects every DDR and HBM bank"
        )
    return [bank for bank in banks if bank.connected]
