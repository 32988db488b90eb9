"""The card's memory, and as much of its XDMA engine as xocl uses with `poll_mode=1`.

QEMU's proxy device cannot interrupt an emulated CPU. So a chain of descriptors is carried out at
once when its channel is started, and their number is written back to the guest's memory.
"""

import struct

PAGE = 4096
_EMPTY = bytes(PAGE)
# Two channels to the card, and two from it.
_CHANNELS = 0x0000, 0x0100, 0x1000, 0x1100
_CONTROL, _COMPLETED, _WRITE_BACK, _FIRST_DESCRIPTOR = 0x04, 0x48, 0x88, 0x4080
_RUN = _LAST = 1
#: Its flags, length, source, destination and successor.
_DESCRIPTOR = struct.Struct("<IIQQQ")


class Memory:
    """It outlasts a reset and a load. Only the pages that are not all zeros are kept."""

    def __init__(self):
        self.pages = {}

    def _pieces(self, address, size):
        """Each page's number, the slice of it, and the slice of the transfer."""
        for number in range(address // PAGE, -(-(address + size) // PAGE)):
            start, stop = max(address, number * PAGE), min(address + size, (number + 1) * PAGE)
            inside = slice(start - number * PAGE, stop - number * PAGE)
            yield number, inside, slice(start - address, stop - address)

    def read(self, address, size):
        return b"".join(self.pages.get(n, _EMPTY)[at] for n, at, _ in self._pieces(address, size))

    def write(self, address, data):
        is_touched = any(address - PAGE < n * PAGE < address + len(data) for n in self.pages)
        if not is_touched and data == bytes(len(data)):
            return  # as nearly all of a wipe is
        for number, inside, part in self._pieces(address, len(data)):
            page = bytearray(self.pages.pop(number, _EMPTY))
            page[inside] = data[part]
            if page != _EMPTY:
                self.pages[number] = bytes(page)


class Engine:
    """BAR2, which has the MSI-X table too."""

    def __init__(self, memory, ram):
        self._memory, self._ram = memory, ram
        self._registers = {0x2000: 0x1FC2_0006, 0x3000: 0x1FC3_0006}
        for channel in _CHANNELS:
            self._registers[channel] = 0x1FC0_0006 | (channel >> 12) << 16 | channel & 0xF00

    def read(self, offset):
        return self._registers.get(offset, 0)

    def write(self, offset, value):
        if offset - _CONTROL in _CHANNELS and value & _RUN:
            self._run(offset - _CONTROL)
        elif offset >= 0x8000 or offset & 0xF0 == 0x80:  # the table, and the channels' addresses
            self._registers[offset] = value & 0xFFFFFFFF

    def _address(self, offset):
        return self.read(offset) | self.read(offset + 4) << 32

    def _run(self, channel):
        reader, writer = (self._memory, self._ram) if channel >> 12 else (self._ram, self._memory)
        place, flags, count = self._address(channel + _FIRST_DESCRIPTOR), 0, 0
        while not flags & _LAST:
            descriptor = self._ram.read(place, _DESCRIPTOR.size)
            flags, size, source, destination, place = _DESCRIPTOR.unpack(descriptor)
            writer.write(destination, reader.read(source, size))
            count += 1
        self._registers[channel + _COMPLETED] = count
        self._ram.write(self._address(channel + _WRITE_BACK), struct.pack("<I", count))
