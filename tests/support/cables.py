"""Synthetic USB cables, in the shape that Linux gives an Alveo's FT4232H."""

import shutil

from tests.support.pci_trees import link
from tests.support.trees import write

HUB = "sys/devices/pci0000:00/0000:00:14.0/usb1"


def plug_cable(root, port, serial, number, tty, *, vendor="0403", channels=4):
    """Its channels take the ttys from ``tty`` up. Return the nodes that a grant should gain."""
    name, own = f"1-{port}", f"bus/usb/001/{number:03}"
    ttys = [f"ttyUSB{tty + n}" for n in range(channels)]
    files = {"idVendor": vendor, "idProduct": 6011, "serial": serial, "busnum": 1, "devnum": number}
    write(root / HUB / name, {key: f"{value}\n" for key, value in files.items()})
    write(root / HUB / name, {f"{name}:1.{n}/{t}/tty/{t}": None for n, t in enumerate(ttys)})
    write(root / "dev", dict.fromkeys([own, *ttys], ""))
    link(root / "sys/bus/usb/devices" / name, root / HUB / name)
    return [own, *ttys[channels > 1 :]]


def unplug_cable(root, port):
    device = root / HUB / f"1-{port}"
    (root / "sys/bus/usb/devices" / device.name).unlink()
    (root / f"dev/bus/usb/001/{int((device / 'devnum').read_text()):03}").unlink()
    for tty in device.glob("*/ttyUSB*"):
        (root / "dev" / tty.name).unlink()
    shutil.rmtree(device)
