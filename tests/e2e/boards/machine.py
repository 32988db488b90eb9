"""Two Alveos, their cables, five plain PCI functions and an IOMMU, and the kernel's controls.

As a program, it prints the rig's flags for that machine, one to a line.
"""

import os
from pathlib import Path

PCI = Path("/sys/bus/pci")
ALVEOS = A, B = "0000:01:00.1", "0000:02:00.1"
SERIALS = {A: "XFL1EMU00000", B: "XFL1EMU00001"}
#: Each cable has a USB controller of its own, which the guest can unbind. Its bus number then goes
#: to the next controller that is bound, so the path of one cable's node can become another's.
CABLE_A, CABLE_B, TWIN_OF_A = "0000:00:0a.0", "0000:00:0b.0", "0000:00:0c.0"
_CABLES = {CABLE_A: SERIALS[A], CABLE_B: SERIALS[B], TWIN_OF_A: SERIALS[A]}
#: QEMU's `edu` device. The first two are one slot, and so one IOMMU group.
FIRST, SECOND, SINGLE = "0000:00:08.0", "0000:00:08.1", "0000:00:09.0"
#: A card of two functions that have a function-level reset: QEMU's virtio random number generator.
RESETTABLE = "0000:03:00.0", "0000:03:00.1"


def bind(function, driver):
    """With None, it is left with no driver."""
    folder = PCI / "devices" / function
    if (folder / "driver").exists():
        (folder / "driver/unbind").write_text(function)
    if driver:
        (folder / "driver_override").write_text(driver)
        (PCI / "drivers_probe").write_text(function)


def plug_in(cable):
    bind(cable, "xhci_hcd")


def pull_out(*cables):
    for cable in cables or _CABLES:
        bind(cable, None)


def cable_behind(node):
    """The cable that the kernel opens for a path, None if it is no cable's, or "gone"."""
    try:
        number = os.stat(node).st_rdev
    except FileNotFoundError:
        return "gone"
    parts = Path(f"/sys/dev/char/{os.major(number)}:{os.minor(number)}").resolve().parts
    return next((cable for cable in _CABLES if cable in parts), None)


def _flags():
    devices = ["intel-iommu", "edu,addr=8.0,multifunction=on", "edu,addr=8.1", "edu,addr=9"]
    devices.append("pcie-root-port,id=resettable,chassis=9,addr=18,hotplug=off")
    devices += [f"virtio-rng-pci,bus=resettable,addr=0.{n},multifunction=on" for n in (0, 1)]
    yield from ("--cards=2", "--kernel=intel_iommu=on")
    for n, (controller, serial) in enumerate(_CABLES.items()):
        yield f"--qemu=-chardev null,id=line{n}"
        devices.append(f"qemu-xhci,id=usb{n},addr={controller[-4:]}")
        devices.append(f"usb-serial,bus=usb{n}.0,chardev=line{n},serial={serial},always-plugged=on")
    yield from (f"--qemu=-device {device}" for device in devices)


if __name__ == "__main__":
    print(*_flags(), sep="\n")
