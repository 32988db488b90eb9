"""The node's service, in the test's own process."""

from contextlib import asynccontextmanager

from fpgaplugin.config import Sources
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.control.desk import Desk
from fpgaplugin.kube.witness import KubeletWitness
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.service import NodeService
from fpgaplugin.workshops import workshop_for


@asynccontextmanager
async def service(
    config, serving=Scheduler.KUBELET, patience=30, workshop=workshop_for, registry=None
):
    """On entry it has read every card."""
    live = LiveConfig(Sources())
    live.set(config)
    node = NodeService(
        live,
        serving=serving,
        witness=KubeletWitness.of(config),
        workshop=workshop,
        registry=registry,
    )
    async with node.running():
        await node.cache.settle(patience)
        yield node


async def status_of(config):
    """What a command sees where there is no daemon."""
    async with service(config, serving=None, patience=2) as node:
        return await Desk(node).status()
