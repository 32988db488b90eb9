"""The machine's two emulated cards, and the kernel's own controls for them."""

import ctypes
import errno
import fcntl
import json
import mmap
import os
import struct
import subprocess
from pathlib import Path

from fpgaplugin.sim import INTERFACE, NLB0

PCI = Path("/sys/bus/pci")
# From Linux's include/uapi/linux/fpga-dfl.h.
FME_PORT_PR, FME_PORT_RELEASE = 0xB680, 0x4004B681

_SOUND_CARD = {"temperature": 45, "power": 25, "interface_id": INTERFACE, "clear_delay_ms": 20}
_SOUND_CARD |= dict.fromkeys(
    (
        *("dead", "latency_ms", "pr_error", "pr_delay_ms", "memory_revision", "memory_cal_fail"),
        *("fme_errors", "pcie0_errors", "pcie1_errors", "nonfatal_errors", "catfatal_errors"),
    ),
    0,
)
_SOUND_PORT = {"afu_id": NLB0, "errors": 0, "power_state": 0, "pll": 0, "pll_broken": 0}
#: The values of a port's `pll`.
ARRIA_10, STRATIX_10, AGILEX_7, NO_PLL = 0, 1, 2, 9
#: What a `Workload` can leave in a card's memory.
PATTERN, ZEROS = [0x5EC2E7_0000 + n for n in range(4)], [0] * 4


def dfl_card(target, **settings):
    """Change an emulated card ("0") or port ("0.1"), and return its state."""
    words = [f"{key}={value}" for key, value in settings.items()]
    return json.loads(subprocess.check_output(["dfl-card", target, *words]))


class Card:
    """Ports are given by their number on the card. The keys are in rigs/dfl-vm/README.md."""

    PORTS = (0, 1)

    def __init__(self, number):
        self.number = number
        self.address = f"0000:{number + 1:02x}:00.0"
        self.path = PCI / "devices" / self.address
        self._bus = Path(f"/sys/class/pci_bus/0000:{number + 1:02x}")

    def set(self, **settings):
        return dfl_card(str(self.number), **settings)

    def port(self, index, **settings):
        """The emulator's state of a port, after any changes."""
        return dfl_card(f"{self.number}.{index}", **settings)

    def resets(self):
        """Of each port, since boot. The kernel causes one at each bind and each programming."""
        return [self.port(index)["resets"] for index in self.PORTS]

    @property
    def fme(self):
        """The kernel's name for its FME at this moment."""
        (folder,) = self.path.glob("fpga_region/*/dfl-fme.*")
        return folder.name

    @property
    def ports(self):
        """The kernel's names for its ports at this moment."""
        return sorted(folder.name for folder in self.path.glob("fpga_region/*/dfl-port.*"))

    def is_busy(self, index):
        """Whether the kernel refuses to read the port's function, as it does during programming."""
        try:
            Path(f"/sys/bus/platform/devices/{self.ports[index]}/afu_id").read_text()
        except OSError as error:
            return error.errno == errno.EBUSY
        return False

    def remove(self):
        (self.path / "remove").write_text("1")

    def rescan(self):
        """Find this card only, so that a test chooses the order in which cards come back."""
        (self._bus / "rescan").write_text("1")

    def unbind(self):
        (PCI / "drivers/dfl-pci/unbind").write_text(self.address)

    def bind(self):
        (PCI / "drivers/dfl-pci/bind").write_text(self.address)

    def program(self, index, function):
        """Load a function as another program would. It blocks, and raises OSError on failure."""
        payload = ctypes.create_string_buffer(bytes.fromhex(function), 16)
        request = struct.pack("=IIIIQ", 24, 0, index, len(payload), ctypes.addressof(payload))
        self._ask_fme(FME_PORT_PR, request)

    def release(self, index):
        """Take a port from the card, as is done before giving it to a virtual function."""
        self._ask_fme(FME_PORT_RELEASE, struct.pack("=i", index))

    def _ask_fme(self, request, argument):
        fme = os.open(f"/dev/{self.fme}", os.O_RDWR)
        try:
            fcntl.ioctl(fme, request, bytearray(argument))
        finally:
            os.close(fme)


class Workload:
    """Has a port open, and reaches the first and last word of each memory interface through it."""

    _WORDS = (0x2000, 0x3FFF, 0x4000, 0x5FFF)

    def __init__(self, port):
        node = os.open(f"/dev/{os.path.basename(port)}", os.O_RDWR)
        self._region = mmap.mmap(node, 0x30000)  # which keeps the port open
        os.close(node)
        self._words = memoryview(self._region).cast("Q")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._words.release()
        self._region.close()

    def write(self, values):
        for word, value in zip(self._WORDS, values, strict=True):
            self._words[word] = value

    def read(self):
        return [self._words[word] for word in self._WORDS]

    @classmethod
    def finds(cls, port):
        with cls(port) as workload:
            return workload.read()


def withdraw(cards):
    """Heal the cards and take them off the bus. No port may be open: the kernel would oops."""
    for card in cards:
        card.set(**_SOUND_CARD)
        for index in card.PORTS:
            card.port(index, **_SOUND_PORT)
        if card.path.exists():
            card.remove()


def restore(cards):
    """Make the cards as they were at boot."""
    withdraw(cards)
    for card in cards:
        card.rescan()
