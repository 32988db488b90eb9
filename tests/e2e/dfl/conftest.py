"""Fixtures for tests on Linux's own DFL drivers. `tests/e2e/run dfl` boots their machine."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio

from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.e2e.dfl.cards import Card, restore, withdraw
from tests.e2e.dfl.plugin import SOUND, Plugin

THIS_NODE = SimpleNamespace(sysfs=Path("/sys"), dev=Path("/dev"))


@pytest.fixture(scope="session", autouse=True)
def _in_the_rig():
    # These tests remove and reprogram whatever is at the cards' PCI addresses.
    if not os.environ.get("DFL_VM"):
        pytest.exit("these tests run only in their own machine: use `tests/e2e/run dfl`", 2)


@pytest.fixture
def cards():
    """Two sound cards: dfl-fme.0 with dfl-port.0 and .1, and dfl-fme.1 with .2 and .3."""
    both = Card(0), Card(1)
    yield both
    restore(both)


@pytest.fixture
def node():
    """In place of the simulated node, so that ``serve`` and ``cli`` see the real sysfs."""
    return THIS_NODE


@pytest.fixture
def serve(root):
    """``async with serve(*flags) as daemon`` runs the real daemon, with its default timings.

    It talks to the kubelet of ``async with StandInKubelet.running(root)``.
    """

    def running(*flags, **options):
        return DaemonProcess.running(
            THIS_NODE, root / "device-plugins", [*map(str, flags)], **options
        )

    return running


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _shared_plugin():
    with tempfile.TemporaryDirectory(prefix="fp-", dir="/tmp") as folder:
        root = Path(folder)
        async with (
            StandInKubelet.running(root) as kubelet,
            DaemonProcess.running(THIS_NODE, kubelet.plugin_dir, Plugin.flags(root)) as daemon,
        ):
            yield Plugin(root, kubelet, daemon)


@pytest_asyncio.fixture(loop_scope="module")
async def plugin(_shared_plugin, cards):
    """The module's daemon, offering ``cards`` in af mode.

    Mark its tests with ``pytest.mark.asyncio(loop_scope="module")``.
    """
    plugin, logged = _shared_plugin, len(_shared_plugin.daemon.log)
    await plugin.offers(SOUND)
    yield plugin
    print(*plugin.daemon.log[logged:], sep="\n")  # shown if the test failed
    # Seen empty first, so that the next test cannot take an old list for its own.
    withdraw(cards)
    plugin.configure()
    plugin.kubelet.containers.clear()
    await plugin.offers({})
