"""The synthetic N6001 and D5005 of testdata/sysfs, laid out so that a test can change them."""

import asyncio
from pathlib import Path

from fpgaplugin.cache import Policy, scan
from fpgaplugin.sim import manifest
from fpgaplugin.sim.daemon import DaemonProcess
from tests.support import commands
from tests.support.pci_trees import link
from tests.support.trees import discovery, write

CARD = "0000:31:00.0"


def address(number):
    return f"{CARD[:-1]}{number}"


class Tree:
    def __init__(self, root, model):
        manifest.load(Path(__file__).parents[2] / f"testdata/sysfs/synthetic-{model}.txt", root)
        self.root, self.sysfs, self.dev = root, root / "sys", root / "dev"

    def path(self, pattern):
        (path,) = (self.sysfs / "devices").glob(f"**/{pattern}")
        return path

    def set(self, pattern, value):
        """At a stroke, since a daemon may be reading."""
        (draft := self.root / "draft").write_text(f"{value}\n")
        draft.replace(self.path(pattern))

    def bind(self, number, group=None):
        """Put a function under VFIO, in its own IOMMU group unless another is given."""
        function = self.path(address(number))
        if group:
            groups = self.sysfs / "kernel/iommu_groups"
            (groups / f"{70 + number}/devices/{address(number)}").unlink()
            link(groups / f"{group}/devices/{address(number)}", function)
            link(function / "iommu_group", groups / str(group))
        write(self.dev, {"vfio/vfio": "", f"vfio/{group or 70 + number}": ""})
        link(function / "driver", self.sysfs / "bus/pci/drivers/vfio-pci")

    def unbind(self, number):
        (self.path(address(number)) / "driver").unlink()
        (self.dev / f"vfio/{70 + number}").unlink()

    def look(self, custom_cards=(), sensors=(), **policy):
        rules = discovery(self.root, custom_cards=custom_cards, sensors=sensors)
        return asyncio.run(scan(rules, Policy(**policy)))

    def run(self, *arguments):
        """The real command."""
        folders = {"SYSFS_ROOT": "sys", "DEV_ROOT": "dev", "PLUGIN_DIR": "device-plugins"}
        environ = {f"FPGAPLUGIN_{name}": str(self.root / path) for name, path in folders.items()}
        return commands.run(*arguments, environ=environ)

    def serve(self, *flags):
        flags = ["--poll-interval=50ms", "--hold-down=0", *flags]
        return DaemonProcess.running(self, self.root / "device-plugins", flags)
