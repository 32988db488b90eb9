import os

import pytest

from fpgaplugin.config import Config
from tests.support.trees import write


@pytest.fixture
def config(root, node):
    """``config(mode=...)`` has the settings of a daemon on ``node``."""

    def config(**settings):
        places = {"sysfs_root": node.sysfs, "dev_root": node.dev, "cdi_dir": root / "cdi"}
        return Config(**places | {"plugin_dir": root / "device-plugins"} | settings)

    return config


@pytest.fixture
def pci_function(node):
    """Put a synthetic PCI function on ``node``, and return its folder."""

    def add(address, vendor, device, *, kind=0x120000, driver=None, files=()):
        folder = node.sysfs / "devices/pci0000:00" / address
        ids = {"vendor": f"{vendor:#06x}\n", "device": f"{device:#06x}\n", "class": f"{kind:#x}\n"}
        write(folder, ids | dict(files))
        write(node.sysfs, {"bus/pci/devices": None})
        os.symlink(folder, node.sysfs / "bus/pci/devices" / address)
        if driver:
            os.symlink(f"../../../bus/pci/drivers/{driver}", folder / "driver")
        return folder

    return add
