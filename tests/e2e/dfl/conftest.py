"""Fixtures for tests on Linux's own DFL drivers. `tests/e2e/run dfl` boots their machine."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from fpgaplugin.sim.daemon import DaemonProcess
from tests.e2e.dfl.cards import Card, restore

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
