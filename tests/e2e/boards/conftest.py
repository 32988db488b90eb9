"""Fixtures for tests on Linux's USB, VFIO and UIO drivers. `tests/e2e/run boards` boots them."""

import os
import subprocess
from functools import partial

import pytest

from tests.e2e.boards import machine
from tests.e2e.xrt.conftest import running


@pytest.fixture(scope="session", autouse=True)
def _drivers():
    # These tests rebind whatever is at the machine's PCI addresses.
    if "XRT_VM" not in os.environ:
        pytest.exit("use `tests/e2e/run boards`, which gives these tests a machine of their own", 2)
    (machine.PCI / "drivers_autoprobe").write_text("0")
    modules = "vfio-pci", "vfio_iommu_type1", "uio_pci_generic", "xhci-pci", "ftdi_sio"
    subprocess.run(["modprobe", "-a", *modules], check=True)


@pytest.fixture(scope="session")
def serving():
    """``async with serving(*flags) as plugin`` runs the real daemon and a stand-in kubelet.

    It never polls, so whatever it learns has come by an event.
    """
    return partial(running, "--poll-interval=1h")
