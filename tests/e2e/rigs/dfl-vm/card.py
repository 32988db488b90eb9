"""An emulated Intel PAC Arria 10, just deep enough for Linux's DFL drivers.

Register layouts are those that the drivers in drivers/fpga/dfl*.c expect.

    BAR0  FME: header, thermal, power, global error, PR management, memory (4 KiB each)
    BAR2  one 512 KiB window per port: header, error, perhaps an IOPLL, and the AFU at
          +256 KiB, through which the card's memory is reached

A port-only card looks like a virtual function seen from inside a VM: it has a
single port in BAR0 and no FME.

There is no fabric. After a successful partial reconfiguration (PR) the port's
AFU id is the first 16 bytes of the payload, so that `afu_id` in sysfs reads
`payload[:16].hex()`. After a failed one it is all zeros.
"""

import struct
import time

from clocks import FractionalPll, Iopll
from memory import Memory

from tests.e2e.rigs.vm import pci

ALL_ONES = (1 << 64) - 1
INTERFACE_ID = 0x69528DB6EB31577A8C3668F9FAA081F6
BOOT_AFU_ID = 0xD8424DC4A4A3C413F89E433683F9040B

# Device feature header types.
AFU, PRIVATE, FIU = 1, 3, 4
# Where each feature starts, within BAR0 and within a port's window.
THERMAL, POWER, FME_ERR, PR, EMIF = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000
PORT_ERR, PORT_IOPLL, PORT_AFU, PORT_WINDOW = 0x1000, 0x2000, 0x40000, 0x80000
PORT_MEMORY = PORT_AFU + 0x10000
# A port's `pll`. The fractional one has its registers in the port's header.
ARRIA_10, STRATIX_10, AGILEX_7, NO_PLL = 0, 1, 2, 9
# Error registers, named after their sysfs files. Writing a 1 clears a bit.
FME_ERRORS = {
    "fme_errors": FME_ERR + 0x10,
    "pcie0_errors": FME_ERR + 0x20,
    "pcie1_errors": FME_ERR + 0x30,
    "nonfatal_errors": FME_ERR + 0x50,
    "catfatal_errors": FME_ERR + 0x60,
}
PR_CONTROL, PR_STATUS, PR_DATA, PR_ERROR = PR + 0x08, PR + 0x10, PR + 0x18, PR + 0x20
PR_RESET, PR_RESET_ACK, PR_START, PR_COMPLETE = 1, 1 << 4, 1 << 12, 1 << 13
TEMP_MAX, TEMP_CRIT, TEMP_EMERGENCY = 90, 95, 100  # degrees C


def header(kind, feature_id, next_offset=0x1000, last=False, revision=0):
    return kind << 60 | last << 40 | next_offset << 16 | revision << 12 | feature_id


class Port(pci.Fabric):
    """One reconfigurable slot. Its public attributes are the `dfl-card` keys."""

    SETTABLE = ("afu_id", "errors", "power_state", "pll", "pll_broken")

    def __init__(self, number, memory):
        super().__init__()
        self.afu_id = BOOT_AFU_ID
        self.errors = 0
        self.power_state = 0
        self.pll = ARRIA_10
        self.pll_broken = 0
        self.clocks = [312.5, 156.25]
        self.clocks_at_reset = self.clocks
        self._plls = FractionalPll(self), Iopll(self)
        self._memory = memory
        self._regs = {
            0x18: PORT_AFU,
            0x30: 256 << 8 | number,  # AFU window in KiB, port id
            0x38: 0,  # control
            PORT_AFU: header(AFU, 0, 0, last=True),
        }

    def _clock_register(self, offset):
        """Return the PLL that answers at an offset, if any, and which of its four it is."""
        pll, first = (0, 0x50) if self.pll == ARRIA_10 else (1, PORT_IOPLL + 8)
        number = (offset - first) // 8
        return self._plls[pll] if 0 <= number < 4 else None, number

    def read(self, offset):
        pll, number = self._clock_register(offset)
        if pll:
            return pll.read(number)
        if offset >= PORT_MEMORY:
            return self._memory.load(offset - PORT_MEMORY)
        if offset == 0:
            return header(FIU, 1, revision=self.pll != ARRIA_10)
        if offset == PORT_ERR:
            return header(PRIVATE, 0x10, last=self.pll in (ARRIA_10, NO_PLL))
        if offset == PORT_IOPLL:
            return header(PRIVATE, 0x14, last=True, revision=self.pll - STRATIX_10 & 0xF)
        if offset == 0x40:
            return self.power_state << 8
        if offset == PORT_ERR + 0x10:
            return self.errors
        if offset == PORT_ERR + 0x18:  # "first error": say it was the lowest bit
            return self.errors & -self.errors
        if offset == PORT_AFU + 0x08:
            return self.afu_id & ALL_ONES
        if offset == PORT_AFU + 0x10:
            return self.afu_id >> 64
        return self._regs.get(offset, 0)

    def write(self, offset, value):
        pll, number = self._clock_register(offset)
        if pll:
            pll.write(number, value)
        elif offset >= PORT_MEMORY:
            self._memory.store(offset - PORT_MEMORY, value)
        elif offset == 0x38:  # bit 0 requests a reset, bit 4 acknowledges it
            reset = value & 1
            self.clocks_at_reset = self.clocks
            self.resets += reset & ~self._regs[offset]
            self._regs[offset] = value & ~0x10 | reset << 4
        elif offset == PORT_ERR + 0x10:
            self.errors &= ~value
        elif offset >= PORT_AFU + 0x18:  # the rest of the AFU is scratch memory
            self._regs[offset] = value


class Card(pci.Function):
    """One PCI function. Its public attributes are the `dfl-card` keys."""

    SETTABLE = (
        "dead", "latency_ms", "temperature", "power", "interface_id",
        "pr_error", "pr_delay_ms", "memory_revision", "memory_cal_fail", "clear_delay_ms",
        *FME_ERRORS,
    )  # fmt: skip

    def __init__(self, ports=1, port_only=False):
        self.dead = 0
        self.latency_ms = 0
        self.temperature = 45
        self.power = 25
        self.interface_id = INTERFACE_ID
        self.pr_error = 0
        self.pr_delay_ms = 0
        for name in FME_ERRORS:
            setattr(self, name, 0)
        self.memory_revision = 0
        self.memory_cal_fail = 0
        self.clear_delay_ms = 20
        self.clears = 0
        self._memory = Memory(self)
        self.ports = [Port(n, self._memory) for n in range(1 if port_only else ports)]

        self._port_only = port_only
        bars = {0: PORT_WINDOW} if port_only else {0: 0x80000, 2: 4 * PORT_WINDOW}
        super().__init__(bars, writable={0x04, 0x05, 0x0C, 0x0D, 0x3C})
        self._identify(0x8086, 0x09C5 if port_only else 0x09C4)

        self._payload = bytearray()
        self._pr_due = None  # when the PR in progress will finish
        self._regs = {
            0x00: header(FIU, 0),
            0x30: len(self.ports) << 17,
            0x60: 0x0123000200000185,  # bitstream_id
            0x68: 0x1812060,  # bitstream_metadata
            THERMAL: header(PRIVATE, 1),
            POWER: header(PRIVATE, 2),
            POWER + 0x10: 66 << 8 | 60,  # thresholds in watts
            FME_ERR: header(PRIVATE, 4),
            PR: header(PRIVATE, 5),
            PR_CONTROL: 0,
            PR_ERROR: 0,
        }
        for n in range(len(self.ports)):  # implemented, in BAR2, at this offset
            self._regs[0x38 + 8 * n] = 1 << 60 | 2 << 32 | n * PORT_WINDOW

    # Memory-mapped registers, all 64 bits wide

    def _block(self, address):
        """Return the block (this card's FME, or a port) and the offset in it."""
        bar, offset = self._decode(address)
        if bar == 0 and not self._port_only:
            return self, offset
        if bar is not None and offset // PORT_WINDOW < len(self.ports):
            return self.ports[offset // PORT_WINDOW], offset % PORT_WINDOW
        return None, 0

    def mmio_read(self, address, size):
        if self.latency_ms:
            time.sleep(self.latency_ms / 1000)
        block, offset = self._block(address)
        value = ALL_ONES if block is None else block.read(offset & ~7)
        return value >> 8 * (offset & 7) & (1 << 8 * size) - 1

    def mmio_write(self, address, size, value):
        block, offset = self._block(address)
        if block is not None and size == 8:
            block.write(offset, value)

    def read(self, offset):
        if offset == EMIF:
            return header(PRIVATE, 9, last=True, revision=self.memory_revision)
        if offset > EMIF:
            return self._memory.read(offset - EMIF)
        if offset == THERMAL + 0x08:
            alarms = (self.temperature >= TEMP_MAX) | (self.temperature >= TEMP_CRIT) << 1
            return alarms << 32 | TEMP_EMERGENCY << 24 | (0x80 | TEMP_CRIT) << 8 | 0x80 | TEMP_MAX
        if offset == THERMAL + 0x10:
            return min(self.temperature, 127)
        if offset == POWER + 0x08:
            return min(self.power, 0x3FFFF)
        if offset == POWER + 0x10:
            limits = self._regs[offset] & 0x7F7F
            return limits | (self.power >= limits & 0x7F) << 16 | (self.power >= limits >> 8) << 17
        if offset == PR_CONTROL and self._pr_due is not None and time.monotonic() >= self._pr_due:
            self._finish_pr()
        if offset == PR_STATUS:  # error flag, and always a full allowance of credits
            return bool(self._regs[PR_ERROR]) << 16 | 0x1FF
        if offset == PR + 0xA8:
            return self.interface_id & ALL_ONES
        if offset == PR + 0xB0:
            return self.interface_id >> 64
        for name, register in FME_ERRORS.items():
            if offset == register:
                return getattr(self, name)
        return self._regs.get(offset, 0)

    def write(self, offset, value):
        if offset == PR_DATA:
            self._payload += struct.pack("<I", value & 0xFFFFFFFF)
        elif offset == PR_CONTROL and value & PR_RESET:
            self._payload, self._pr_due = bytearray(), None
            self._regs.update({PR_CONTROL: PR_RESET | PR_RESET_ACK, PR_ERROR: 0})
        elif offset == PR_CONTROL:
            self._regs[offset] = value & ~PR_RESET_ACK
            if value & PR_COMPLETE:
                self._pr_due = time.monotonic() + self.pr_delay_ms / 1000
        elif offset > EMIF:
            self._memory.write(offset - EMIF, value)
        elif offset == PR_ERROR:
            self._regs[offset] &= ~value
        elif offset in (POWER + 0x10, FME_ERR + 0x68):  # power limits, error injection
            self._regs[offset] = value
        for name, register in FME_ERRORS.items():
            if offset == register:
                setattr(self, name, getattr(self, name) & ~value)

    def _finish_pr(self):
        port = self.ports[self._regs[PR_CONTROL] >> 7 & 7]
        port.receive(self._payload)
        if self.pr_error:
            port.afu_id = 0
        else:
            port.afu_id = int.from_bytes(self._payload[:16].ljust(16, b"\0"), "big")
            port.programmed += 1
        self._regs[PR_ERROR] = self.pr_error
        self._regs[PR_CONTROL] &= ~(PR_START | PR_COMPLETE)
        self._pr_due = None


def control(cards, name, settings):
    """Change the target `CARD[.PORT]`, and return its state."""
    card, _, port = name.partition(".")
    target = cards[int(card)].ports[int(port)] if port else cards[int(card)]
    for key, text in settings.items():
        if key.endswith("_id"):
            pci.change(target, key, int(text.replace("-", ""), 16), bits=128)
        else:
            pci.change(target, key, int(text, 0), bits=64)
    return {
        key: f"{value:032x}" if key.endswith("_id") else value
        for key, value in pci.state(target).items()
        if key not in ("ports", "ram")
    }
