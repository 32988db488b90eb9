"""The node's service, run by a command for itself where no daemon answers."""

import asyncio
import socket
from contextlib import AsyncExitStack

from fpgaplugin.config import Api, ConfigError
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.control.client import CommandError
from fpgaplugin.control.desk import Desk
from fpgaplugin.control.server import attend
from fpgaplugin.frontends.dra.prepared import recorded_claims
from fpgaplugin.kube.node_mode import with_node_mode
from fpgaplugin.kube.witness import KubeletWitness
from fpgaplugin.node.service import NodeService
from fpgaplugin.state.lock import FolderLock
from fpgaplugin.workshops import workshop_for

# Less than the daemon gives a card, since somebody is waiting.
_PATIENCE = 2.0


async def _serve(live: LiveConfig, peer: socket.socket, *, keeping: bool, replay: bool) -> None:
    config = live.value
    config.require_sysfs()
    if not replay and (mode := (await with_node_mode(config)).mode) is not config.mode:
        live.override(mode=mode)
    async with AsyncExitStack() as stack:
        if keeping and config.state_dir is None:
            raise ConfigError("with no daemon this needs --state-dir, where the leases are kept")
        if keeping and config.state_dir:
            stack.callback((lock := FolderLock(config.state_dir)).release)
            if not await lock.try_to_take():
                raise CommandError(f"a daemon that does not answer has {config.state_dir}")
        # Under the other API nothing would ever remove a claim's record.
        dra = config.api is Api.DRA and not replay
        claims = recorded_claims(config.kubelet_dir) if dra else []
        node = NodeService(
            live, serving=None, witness=KubeletWitness.of(config), workshop=workshop_for
        )
        await stack.enter_async_context(node.running([claim.as_evidence() for claim in claims]))
        await node.cache.settle(_PATIENCE)
        await node.tenancy.hearing.hear_out(timeout=3)
        await attend(Desk(node), *await asyncio.open_unix_connection(sock=peer.dup()))


def serve_one_client(live: LiveConfig, peer: socket.socket, *, keeping: bool, replay: bool) -> None:
    """Return once the client has hung up. In a ``replay`` nothing of this machine is consulted."""
    asyncio.run(_serve(live, peer, keeping=keeping, replay=replay))
