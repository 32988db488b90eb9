"""Fixtures for tests on XRT's own drivers. `tests/e2e/run xrt` boots their machine."""

import os
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.e2e.dfl.conftest import THIS_NODE
from tests.e2e.dfl.plugin import PATIENCE, Plugin
from tests.e2e.xrt import cards


@pytest.fixture(scope="session", autouse=True)
def _drivers():
    # These tests remove and reset whatever is at the cards' PCI addresses.
    if "XRT_VM" not in os.environ:
        pytest.exit("use `tests/e2e/run xrt`, which gives these tests a machine of their own", 2)
    cards.load_drivers()


@asynccontextmanager
async def running(*more_flags):
    with tempfile.TemporaryDirectory(prefix="fp-") as folder:
        flags = [*Plugin.flags(root := Path(folder)), *more_flags]
        async with (
            StandInKubelet.running(root) as kubelet,
            DaemonProcess.running(THIS_NODE, kubelet.plugin_dir, flags) as daemon,
        ):
            await daemon.logged("serving metrics", PATIENCE)
            yield Plugin(root, kubelet, daemon)


@pytest.fixture(scope="session")
def serving():
    """``async with serving() as plugin`` runs the real daemon and a stand-in kubelet."""
    return running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "XRT_VM" in os.environ:
        lines = subprocess.check_output(["/run/vm/busybox", "dmesg"], text=True).splitlines()
        report.sections.append(("dmesg", "\n".join(lines[-40:])))
    return report
