"""The machine's emulated cards, one of each model, and the kernel's own controls for them.

As a program, it prints the rig's flags for that machine.
"""

import ctypes
import fcntl
import importlib
import json
import os
import re
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

MODELS = importlib.import_module("tests.e2e.rigs.xrt-vm.shell").MODELS
PCI = Path("/sys/bus/pci")
# From XRT 2.25's xocl_ioctl.h.
HOT_RESET, CONTEXT, READ_MEMORY, WRITE_MEMORY = 0x6455, 0xC0206448, 0xC020644E, 0xC020644F


class Chip:
    """A card, or one chip of a U30. The keys of `set` are in rigs/xrt-vm/README.md."""

    def __init__(self, number, model):
        self.number, self._bus = number, f"0000:{number + 1:02x}"
        self.management = f"{self._bus}:00.0" if model.management_id else None
        self.user = f"{self._bus}:00.{int(bool(self.management))}" if model.user_id else None
        self.id = self.user or self.management

    def set(self, **settings):
        words = [f"{key}={value}" for key, value in settings.items()]
        return json.loads(subprocess.check_output(["xrt-card", str(self.number), *words]))

    def plug(self):
        Path(f"/sys/class/pci_bus/{self._bus}/rescan").write_text("1")
        for function in filter(None, (self.management, self.user)):
            self.bind(function)

    def unplug(self):
        self.set(temperature=45, firewall=0, firewall_sticks=0)
        for function in filter(None, (self.user, self.management)):
            with suppress(FileNotFoundError):
                (PCI / "devices" / function / "remove").write_text("1")

    def bind(self, function):
        (PCI / "drivers_probe").write_text(function)

    def unbind(self, function):
        (PCI / "devices" / function / "driver/unbind").write_text(function)

    def shutdown(self, value):
        (PCI / "devices" / self.user / "shutdown").write_text(str(value))

    def is_shut_down(self):
        """Whether xocl has gone offline, and xclmgmt has then finished resetting the card."""
        flags = f"{self.user}/shutdown", f"{self.management}/dev_offline"
        return [(PCI / "devices" / flag).read_text() for flag in flags] == ["1\n", "0\n"]

    def failed_resets(self):
        log = subprocess.check_output(["/run/vm/busybox", "dmesg"], text=True)
        return len(re.findall(f"{self.management}: .* not able to recover", log))

    @property
    def render_node(self):
        (folder,) = (PCI / "devices" / self.user).glob("drm/renderD*")
        return f"/dev/dri/{folder.name}"

    def reset(self):
        """As any holder of the render node can. It returns at once, and starts 2 s later."""
        node = os.open(self.render_node, os.O_RDWR)
        try:
            fcntl.ioctl(node, HOT_RESET)
        finally:
            os.close(node)

    @property
    def xclbin_uuid(self):
        return (PCI / "devices" / self.user / "xclbinuuid").read_text().strip().replace("-", "")

    def load(self, xclbin):
        command = ["xrt-smi", "program", "--device", self.id, "--user", xclbin.path]
        subprocess.run(command, check=True)

    @contextmanager
    def context(self):
        """Lock its xclbin, as a workload does whose process we cannot see."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            with open(self.render_node, "r+b", buffering=0) as node:
                request = struct.pack("<I16s12x", 0, bytes.fromhex(self.xclbin_uuid))
                fcntl.ioctl(node, CONTEXT, request)
                socket.send_fds(ours, [b"!"], [node.fileno()])  # in flight, it is in no process
            yield
            os.close(*socket.recv_fds(theirs, 1, 1)[1])

    def _transfer(self, request, address, buffer):
        with open(self.render_node, "r+b", buffering=0) as node:
            place = struct.pack("<8xQQQ", address, len(buffer), ctypes.addressof(buffer))
            fcntl.ioctl(node, request, place)
        return buffer.raw

    def write(self, address, data):
        """To the card's memory, as any holder of the render node can."""
        self._transfer(WRITE_MEMORY, address, ctypes.create_string_buffer(data, len(data)))

    def read(self, address, size):
        return self._transfer(READ_MEMORY, address, ctypes.create_string_buffer(size))

    def greetings(self):
        """How often xocl has introduced itself to xclmgmt, which is the last step of a reset."""
        (counts,) = (PCI / "devices" / self.management).glob("mailbox.*/recv_metrics")
        return int(re.search(r"req\[11\] received: (\d+)", counts.read_text())[1])


def _machine():
    chips, number = {}, 0
    for name, model in MODELS.items():
        chips[name] = [Chip(number + n, model) for n in range(model.chips)]
        number += model.chips
    return chips


#: Each model's chips.
CHIPS = _machine()


def plug(*models):
    """Side by side, since xocl waits 20 s for each peer that does not answer."""
    chips = [chip for model in models for chip in CHIPS[model]]
    with ThreadPoolExecutor(len(chips)) as pool:
        list(pool.map(Chip.plug, chips))


def unplug_all():
    for chips in CHIPS.values():
        for chip in chips:
            chip.unplug()


def load_drivers():
    """They then take only the cards that a test plugs in."""
    (PCI / "drivers_autoprobe").write_text("0")
    for module in (["xclmgmt.ko"], ["xocl.ko", "poll_mode=1"]):
        subprocess.run(["/run/vm/busybox", "insmod", *module], cwd="/run/vm/modules", check=True)
    unplug_all()


if __name__ == "__main__":
    print("--no-drivers", *(f"--model={name}" for name in MODELS))
