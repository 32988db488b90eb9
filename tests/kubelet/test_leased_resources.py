"""A resource stays registered while a pod has it, or that pod's containers could not restart."""

from contextlib import asynccontextmanager

import pytest
from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Mode
from fpgaplugin.config import Config
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.manager import Manager
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background
from tests.support.names import AF0, REGION
from tests.support.service import service
from tests.support.waiting import eventually

PORT = "dfl-port.0"


@pytest.fixture
async def kubelet(root):
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        yield kubelet


@pytest.fixture
def config(root, node, kubelet):
    node.plug()
    folders = {"state_dir": root / "state", "plugin_dir": kubelet.plugin_dir}
    return Config(sysfs_root=root / "sys", dev_root=root / "dev", **folders)


@asynccontextmanager
async def managing(config, run=Manager.run):
    async with service(config) as node, background() as tasks:
        manager = Manager(config.plugin_dir, Allocator(node=node), CollectorRegistry())
        tasks.start("manager", run(manager))
        yield node, manager


async def grant(kubelet):
    await kubelet.until(lambda: kubelet.view == {AF0: {PORT: "Healthy"}})
    await kubelet.allocate(AF0, PORT, pod="tenant")


async def stays_until_the_pod_ends(kubelet, node):
    await kubelet.until(lambda: AF0 in kubelet.lists and AF0 not in kubelet.view)
    await kubelet.restart()
    await kubelet.until(lambda: AF0 in kubelet.lists and AF0 not in kubelet.view)
    kubelet.containers.clear()
    await eventually(lambda: node.tenancy.hearing.soon() or AF0 not in kubelet.lists)


@pytest.mark.parametrize("by_us", [True, False], ids=["our grant", "an earlier plugin's"])
async def test_a_resource_that_loses_its_last_device(config, kubelet, by_us):
    async with managing(config) as (node, _):
        await grant(kubelet)
        if not by_us:
            node.tenancy.end(node.tenancy.leases)
            await node.tenancy.hearing.ask()
        node.config.set(evolve(config, mode=Mode.REGION))
        await stays_until_the_pod_ends(kubelet, node)


@pytest.mark.parametrize("run", [Manager.run, Manager.see_pods_out])
async def test_a_resource_that_an_earlier_daemon_granted(config, kubelet, run):
    async with managing(config):
        await grant(kubelet)
    await kubelet.until(lambda: not kubelet.lists)
    async with managing(evolve(config, mode=Mode.REGION), run) as (node, _):
        await stays_until_the_pod_ends(kubelet, node)


async def test_another_plugins_resource_is_left_to_it(config, kubelet):
    kubelet.containers["default", "tenant", "main"] = "example.com/fpga", [PORT]
    async with managing(config) as (_, manager):
        await eventually(lambda: manager.ready and kubelet.view)
        assert (kubelet.view, [*kubelet.lists]) == ({AF0: {PORT: "Unhealthy"}}, [AF0])


async def test_an_instance_that_offers_the_resource_keeps_it(config, kubelet):
    async with managing(config):
        await grant(kubelet)
    async with managing(evolve(config, state_dir=None)) as (_, offering):
        await eventually(lambda: offering.ready)
        before = kubelet.registrations
        async with managing(evolve(config, mode=Mode.REGION)) as (_, manager):
            await eventually(lambda: manager.ready and REGION in kubelet.view)
            assert (kubelet.registrations, kubelet.view[AF0]) == (before + 1, {PORT: "Healthy"})
