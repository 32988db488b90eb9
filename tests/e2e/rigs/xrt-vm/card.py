"""An emulated AMD Alveo card, just deep enough for XRT's xclmgmt and xocl drivers.

    BAR0  the shell's blocks, at the addresses in shell.py
    BAR2  the DMA engine, in dma.py

Both drivers are real, so the mailbox between them is only a pair of queues.
There is no fabric: a bitstream is counted, hashed and thrown away.
"""

import struct
import time
from collections import deque

import dma
import shell

from tests.e2e.rigs.vm import pci

# PCI capabilities. extcfg.c moves the last two to 0x100 and 0x130.
POWER, MSIX, EXPRESS, AER, VENDOR = 0x40, 0x60, 0x70, 0xC0, 0xF0
WRITABLE = {0x04, 0x05, 0x0C, 0x0D, 0x3C, MSIX + 3, EXPRESS + 8, EXPRESS + 9}
WRITABLE |= set(range(AER + 8, AER + 16))
PACKET_WORDS = 16
# In the card's controller, the XMC.
XMC_STATUS, XMC_CONTROL, XMC_MESSAGE = shell.XMC + 0x08, shell.XMC + 0x18, shell.XMC + 0x1000
XMC_STOP, XMC_REQUEST = 1 << 3, 1 << 5
DIE_TEMPERATURE, SLOT_CURRENT, SLOT_MILLIVOLTS = 0xF8, 0xC8, 12_000
STEADY_SENSORS = {0x20: SLOT_MILLIVOLTS, 0x2C: 3300, 0xE0: 850, 0x140: 35, 0x14C: 33, 0x260: 41}


def words(start, data):
    data += bytes(-len(data) % 4)
    return {start + 4 * n: word for n, (word,) in enumerate(struct.iter_unpack("<I", data))}


class Function(pci.Function):
    """One PCI function: its configuration space, and the blocks that both functions have."""

    BAR0_SIZE = 32 << 20  # xocl takes nothing smaller for a shell with a feature ROM

    def __init__(self, card, device_id, mailbox):
        super().__init__({0: self.BAR0_SIZE, 2: 128 << 10}, WRITABLE)
        self.card = card
        self.peer = self
        self._device_id = device_id
        self._mailbox = mailbox
        self.power_on()

    @property
    def dead(self):
        return self.card.dead

    def power_on(self):
        model = self.card._model
        self.inbox = deque()
        self.regs = {}
        self._identify(model.vendor_id, self._device_id)
        config = self._config
        config[0x06] = 0x10  # it has capabilities
        config[0x0E] = 0x80 if model.management_id and model.user_id else 0
        struct.pack_into("<H4xB", config, 0x2E, 0x000E, POWER)
        struct.pack_into("<BBHH", config, POWER, 0x01, MSIX, 3, 8)
        struct.pack_into("<BBHII", config, MSIX, 0x11, EXPRESS, 31, 0x8000 | 2, 0x8FE0 | 2)
        link = 16 << 4 | 3  # x16 at 8 GT/s
        struct.pack_into("<BBHIH2xI2xH", config, EXPRESS, 0x10, 0, 2, 0x8022, 0x2100, link, link)
        struct.pack_into("<I", config, EXPRESS + 0x2C, 0xE)
        struct.pack_into("<I", config, AER, 0x1_0001 | (0x130 << 20 if model.logic_uuid else 0))
        if model.logic_uuid:
            struct.pack_into("<III", config, VENDOR, 0x1_000B, 16 << 20 | 0x20, shell.TABLE)
            entries = b"".join(
                struct.pack("<BxIxx8x", kind, offset) for kind, offset in self.listed().items()
            )
            self.regs |= words(shell.TABLE, struct.pack("<4xII4x", 16 + len(entries), 16) + entries)
            self.regs |= words(shell.LOGIC_UUID, bytes.fromhex(model.logic_uuid)[::-1])
            self.regs[shell.PLATFORM] = model.stages
        elif model.timestamp:
            unified, has_controller = 1, 4
            rom = struct.pack("<4sBB10xQ", b"xlnx", 10, 1, model.timestamp)
            rom += struct.pack("<64s64s", b"xcu250-figd2104-2L-e", model.name.encode())
            rom += struct.pack("<BB14xQ", 4, 16, unified | has_controller)  # 4 banks of 16 GiB
            self.regs |= words(shell.FEATURE_ROM, rom)
        self._dma = dma.Engine(self.card._memory, self.ram)

    def listed(self):
        """The blocks that a driver must find before it has the device tree."""
        return {0x52: shell.PLATFORM, 0x53: self._mailbox}

    def mmio_read(self, address, size):
        if size == 8:
            return self.mmio_read(address, 4) | self.mmio_read(address + 4, 4) << 32
        bar, offset = self._decode(address)
        if bar is None:
            return (1 << 8 * size) - 1
        value = self._dma.read(offset & ~3) if bar else self.read(offset & ~3)
        return value >> 8 * (offset & 3) & (1 << 8 * size) - 1

    def mmio_write(self, address, size, value):
        bar, offset = self._decode(address)
        if bar == 0 and size == 4:
            self.write(offset, value)
        elif bar == 2:
            self._dma.write(offset, value)

    def read(self, offset):
        if offset == self._mailbox + 0x10:  # status: empty, may send, has a packet
            waiting = len(self.inbox)
            sent = len(self.peer.inbox) < PACKET_WORDS
            return (not waiting) | sent << 2 | (waiting >= PACKET_WORDS) << 3
        if offset == self._mailbox + 0x08:
            return self.inbox.popleft() if self.inbox else 0
        return self.regs.get(offset, 0)

    def write(self, offset, value):
        if offset == self._mailbox:
            self.peer.inbox.append(value)
        elif offset == self._mailbox + 0x2C:
            if value & 1:
                self.peer.inbox.clear()
            if value & 2:
                self.inbox.clear()
        else:
            self.regs[offset] = value

    def reset(self):
        self.power_on()


class Management(Function):
    """Adds the blocks that only xclmgmt drives."""

    BAR0_SIZE = 4 << 20  # all BARs have to fit in the 1 GiB below 4 GiB

    def power_on(self):
        super().power_on()
        self._spi_out, self._spi_in = [], deque()
        self._bitstream, self._loading = bytearray(), False
        self.regs |= {
            shell.ICAP + 0x104: 0x04B5_7093,  # the chip's ID code
            shell.ICAP + 0x110: 5,  # done
            shell.ICAP + 0x114: 0x3F,  # room in the write queue
            shell.GATE + 8: 3,  # open
            shell.CALIBRATION: 1,
            shell.GOLDEN_VERSION: 5,
            shell.XMC: 0x7473_6574,
            shell.XMC + 0x004: 0x0C01_0002,  # its version
            shell.XMC + 0x300: XMC_MESSAGE - shell.XMC,
            shell.XMC + 0x30C: 1,  # the sensors have values
            shell.XMC + 0xC4C: 0x0C01_0002,
            XMC_STATUS: 1 << 28 | 1,  # the satellite controller is well, and this one has started
            shell.XMC_RESET: 1,
            shell.XMC_MUTEX + 8: 2,
        }
        for clock in shell.CLOCKS:  # locked, at 100 MHz * 12 / 4
            self.regs |= {clock + 4: 1, clock + 0x200: 12 << 8 | 1, clock + 0x208: 4}

    def listed(self):
        return super().listed() | {0x50: shell.LOGIC_UUID, 0x51: shell.FLASH}

    def reset(self):
        self.card.resets += self.config_read(0x10, 4) != 0  # not the one at power-on
        super().reset()
        if not self.card.firewall_sticks:
            self.card.firewall = 0

    def read(self, offset):
        card = self.card
        if shell.XMC + 0x20 <= offset < shell.XMC + 0x2FC:  # highest, average and present value
            sensors = STEADY_SENSORS | {DIE_TEMPERATURE: card.temperature}
            sensors[SLOT_CURRENT] = card.power * 1_000_000 // SLOT_MILLIVOLTS
            place = offset - shell.XMC
            return next((v for at, v in sensors.items() if at <= place < at + 12), 0) & 0xFFFFFFFF
        if offset == shell.PROCESSOR + 0xC:  # a heartbeat, four healthy services, and "ready"
            return (int(time.monotonic()) % 255 + 1) << 24 | 0xF << 16 | 0xC
        if offset == shell.FIREWALLS[1]:
            return card.firewall & 0xFFFFFFFF
        if offset == shell.FLASH + 0x64:
            return (not self._spi_in) | (not self._spi_out) << 2 | (len(self._spi_out) >= 256) << 3
        if offset == shell.FLASH + 0x6C:
            return self._spi_in.popleft() if self._spi_in else 0
        return super().read(offset)

    def write(self, offset, value):
        if offset == shell.ICAP + 0x100:
            self._bitstream += struct.pack(">I", value)
        elif offset == shell.ICAP + 0x10C:
            pass  # each command is done at once
        elif offset == shell.GATE:
            self._move_gate(value)
        elif offset == shell.FLASH + 0x60:
            self._control_flash(value)
        elif offset == shell.FLASH + 0x68:
            self._spi_out.append(value)
        elif offset == shell.FLASH + 0x70:  # one chip
            self.regs[offset] = value & 1
        elif offset == XMC_CONTROL:
            self._control_xmc(value)
        elif offset == shell.XMC_RESET:
            self.regs[offset] = value
            self.regs[XMC_STATUS] &= ~2
        elif offset == shell.XMC_MUTEX:
            self.regs[offset + 8] = 2 | value & 1
        else:
            super().write(offset, value)

    def _move_gate(self, value):
        """The driver shuts the gate to the user's logic while it loads a bitstream."""
        self.regs[shell.GATE + 8] = value
        if value and self._bitstream and self._loading:
            self.card.programmed += 1
            self.card.receive(self._bitstream)
        self._bitstream, self._loading = bytearray(), not value

    def _control_flash(self, value):
        """A flash chip that tells its make and size, is never busy, and holds zeros."""
        self.regs[shell.FLASH + 0x60] = value & ~0x60
        if value & 0x60:
            self._spi_out, self._spi_in = [], deque()
        elif value & 0x106 == 6 and self._spi_out and not self.regs.get(shell.FLASH + 0x70, 1):
            answer = b"\0\x20\xbb\x21" if self._spi_out[0] == 0x9F else b""
            self._spi_in += answer.ljust(len(self._spi_out), b"\0")
            self._spi_out = []

    def _control_xmc(self, value):
        if value & XMC_STOP:
            self.regs[XMC_STATUS] |= 2
        if value & XMC_REQUEST and self.regs.get(XMC_MESSAGE, 0) >> 24 == 4:  # for board data
            texts = {
                0x21: self.card.serial,
                0x26: "A",
                0x27: self.card._model.board,
                0x28: "7.1.22",
            }
            fields = {key: text.encode() + b"\0" for key, text in texts.items()}
            fields |= {0x29: b"\2", 0x2A: b"P", 0x2B: b"\7"}  # power class, fan, flash mode
            data = b"".join(bytes([key, len(field)]) + field for key, field in fields.items())
            self.regs |= words(XMC_MESSAGE, struct.pack("<I", 4 << 24 | len(data)) + data)


class Card(pci.Fabric):
    """One card, or one chip of a U30. Its public attributes are the `xrt-card` keys."""

    SETTABLE = ("dead", "temperature", "power", "firewall", "firewall_sticks")

    def __init__(self, model, number):
        super().__init__()
        self.model = model
        self.serial = f"XFL1EMU{number:05}"
        self.dead = 0
        self.temperature = 45
        self.power = 24
        self.firewall = 0
        self.firewall_sticks = 0

        self._memory = dma.Memory()
        self._model = model = shell.MODELS[model]
        management = Management(self, model.management_id or 0, shell.MANAGEMENT_MAILBOX)
        user = Function(self, model.user_id or 0, shell.USER_MAILBOX)
        management.peer, user.peer = user, management
        self._functions = [management] * bool(model.management_id) + [user] * bool(model.user_id)

    def functions(self):
        return self._functions


def control(cards, name, settings):
    """Change the target `CARD`, and return its state."""
    card = cards[int(name)]
    for key, text in settings.items():
        pci.change(card, key, int(text, 0), bits=32)
    return pci.state(card) | {"pages_with_data": len(card._memory.pages)}
