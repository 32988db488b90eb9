import functools
import tempfile
from pathlib import Path

import pytest

from fpgaplugin.sim import SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from tests.support import commands


@pytest.fixture
def root():
    """A private folder with a short name, since a socket's path is limited to 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="fp-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def node(root):
    """A simulated node with no cards yet."""
    return SimulatedNode.create(root)


@pytest.fixture
def serve(root, node):
    """``async with serve(*flags) as daemon`` runs the real daemon on ``node``.

    It talks to the kubelet of ``async with StandInKubelet.running(root)``.
    """

    def running(*flags, **options):
        flags = ["--poll-interval=50ms", "--hold-down=0", *map(str, flags)]
        return DaemonProcess.running(node, root / "device-plugins", flags, **options)

    return running


@pytest.fixture
def cli(root, node):
    """``cli("list", "-o", "json")`` runs the real command on ``node``."""
    environ = {
        "FPGAPLUGIN_SYSFS_ROOT": str(node.sysfs),
        "FPGAPLUGIN_DEV_ROOT": str(node.dev),
        "FPGAPLUGIN_PLUGIN_DIR": str(root / "device-plugins"),
        "FPGAPLUGIN_METRICS_ADDRESS": "off",
    }
    return functools.partial(commands.run, environ=environ)
