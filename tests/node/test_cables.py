"""Under CDI, a running container keeps the cable nodes that it began with."""

import json
from contextlib import asynccontextmanager

import pytest
from attrs import evolve

from fpgaplugin.cache import CableRule
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.config import Config
from fpgaplugin.node.evidence import Prepared
from fpgaplugin.node.lease import Name
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.cables import plug_cable, unplug_cable
from tests.support.pci_trees import U55C, user
from tests.support.service import service
from tests.support.waiting import eventually

A, B = "0000:3b:00.1", "0000:5e:00.1"
STALE = {B: "stale-path"}


@pytest.fixture
async def kubelet(root):
    async with StandInKubelet.running(root) as kubelet:
        yield kubelet


@pytest.fixture
def config(root, kubelet):
    for number, address in enumerate((A, B)):
        user(root, address, 128 + number, files={"xmc.u.9/serial_num": f"XFL{number}\n"})
    folders = {
        "state_dir": root / "state",
        "cdi_dir": root / "cdi",
        "plugin_dir": kubelet.plugin_dir,
    }
    return Config(sysfs_root=root / "sys", dev_root=root / "dev", jtag=True, cdi=True, **folders)


@asynccontextmanager
async def holding_a(config, kubelet):
    async with service(config) as node:
        node.acquire([[d for d in node.snapshot().offer.devices() if d.id == A]])
        kubelet.containers["default", "tenant", "main"] = U55C, [A]
        yield node


async def faults(node):
    await node.cache.reread([A, B])
    return {d.id: d.fault.reason for d in node.snapshot().offer.devices() if d.fault}


def ttys_in_spec(root):
    devices = json.loads((root / "cdi/fpgaplugin.io-fpga.json").read_text())["devices"]
    nodes = ([node["path"] for node in d["containerEdits"]["deviceNodes"]] for d in devices)
    return [[path.removeprefix("/dev/ttyUSB") for path in each if "tty" in path] for each in nodes]


def plug(root, card, number, tty):
    plug_cable(root, 1 + card, f"XFL{card}", number, tty, channels=1)


async def test_a_card_whose_cable_takes_a_holders_tty_waits_for_that_holder(root, config, kubelet):
    plug(root, 0, 2, tty=0)
    async with holding_a(config, kubelet) as node:
        unplug_cable(root, 1), plug(root, 1, 3, tty=0), plug(root, 0, 4, tty=1)
        assert await faults(node) == STALE
        assert ttys_in_spec(root) == [["1"], []]
        kubelet.containers.clear()
        await node.tenancy.hearing.hear_out()
        assert await faults(node) == {}
        assert ttys_in_spec(root) == [["1"], ["0"]]


async def test_a_tty_gained_after_the_grant_counts_and_outlasts_the_daemon(root, config, kubelet):
    async with holding_a(config, kubelet) as node:
        plug(root, 0, 2, tty=0)
        assert await faults(node) == {}
    unplug_cable(root, 1), plug(root, 1, 3, tty=0)
    async with service(config) as node:
        assert await faults(node) == STALE


async def test_a_cable_that_the_config_moves_stays_its_holders(root, config, kubelet):
    plug_cable(root, 1, "LOOSE", 2, 0, channels=1)
    before, after = ((CableRule(card=card, serial="LOOSE"),) for card in (A, B))
    async with holding_a(evolve(config, cables=before), kubelet) as node:
        node.config.set(evolve(config, cables=after))
        await eventually(lambda: node.cache.discovery.cables == after)
        assert await faults(node) == STALE
        assert ttys_in_spec(root) == [[], []]


async def test_a_claim_keeps_its_ttys_too(root, config):
    plug(root, 0, 2, tty=0)
    async with service(config) as node:
        name = Name(CLAIMED, "fpga-0000-3b-00-1", "team/claim")
        node.observe(Prepared(uid="1", exclusive=(name,)))
        unplug_cable(root, 1), plug(root, 1, 3, tty=0)
        assert (await faults(node))[B] == "stale-path"
