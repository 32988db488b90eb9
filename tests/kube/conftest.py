from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from attrs import evolve, frozen
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import DeviceCache
from fpgaplugin.config import Config
from fpgaplugin.kube import publisher
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.kube.courier import Pace
from fpgaplugin.kube.retry import Backoff
from fpgaplugin.node.service import NodeService
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import Latest, background
from tests.support.api_server import ApiServer
from tests.support.service import service


@pytest.fixture
def server(root):
    with ApiServer.running(root) as running:
        running.put("nodes", {"metadata": {"name": "node-1", "labels": {"zone": "a"}}})
        yield running


@pytest.fixture
async def api(server):
    async with ApiClient(Config(kubeconfig=server.kubeconfig)) as client:
        yield client


@frozen
class Publishing:
    config: Latest
    cache: DeviceCache
    node: NodeService
    kubelet: StandInKubelet
    registry: CollectorRegistry

    def attempts(self, target, result="success"):
        labels = {"target": target, "result": result}
        return self.registry.get_sample_value("fpgaplugin_publications_total", labels)

    async def hold(self, pod, resource, *ids):
        self.kubelet.containers["default", pod, "main"] = resource, ids
        await self.node.tenancy.hearing.ask(30)


@pytest.fixture
def publishing(root, node, api, monkeypatch):
    """``async with publishing(**settings)`` runs a publisher in this process, with short waits."""

    @asynccontextmanager
    async def running(repeat=None, **settings):
        pace = Pace(settle=0.01, spacing=0, repeat=repeat, backoff=Backoff(0.01, 0.02))
        monkeypatch.setattr(publisher, "PACES", dict.fromkeys(publisher.PACES, pace))
        config = Config(sysfs_root=node.sysfs, dev_root=node.dev, node_name="node-1")
        config = evolve(config, plugin_dir=root / "device-plugins", **settings)
        async with AsyncExitStack() as stack:
            kubelet = await stack.enter_async_context(StandInKubelet.running(root))
            config = evolve(config, poll_interval=0.02, hold_down=0)
            served = await stack.enter_async_context(service(config))
            await served.tenancy.hearing.ask(30)
            tasks, registry = await stack.enter_async_context(background()), CollectorRegistry()
            tasks.start("publisher", publisher.Publisher(served, api, registry).run())
            yield Publishing(served.config, served.cache, served, kubelet, registry)

    return running
