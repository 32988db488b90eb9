"""Keeps the socket on which users and Slurm ask for devices, and says when it is ready."""

import asyncio
import grp
import logging
import os
import socket
from contextlib import suppress
from functools import partial

from fpgaplugin.config import ConfigError
from fpgaplugin.control.server import Door
from fpgaplugin.frontends.host.desk import HostDesk
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import background, in_thread
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)

_LOOK_INTERVAL = 0.05
# For what withholds every device while the daemon starts. `doctor` explains one that lasts.
_EMBARGO_PATIENCE = 3.0


def group_id(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise ConfigError(f"run-group: this machine has no group {quoted(name)}") from None


def _tell_systemd(news: str) -> None:
    """See sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            try:
                sender.sendto(news.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
            except OSError as error:
                log.warning("cannot notify systemd at %s: %s", address, error)


class Reception:
    def __init__(self, node: NodeService) -> None:
        self._node = node
        self._door: Door | None = None

    @property
    def ready(self) -> bool:
        return self._door is not None and self._door.is_open

    def register_again(self) -> None:
        """Its clients come to it, so there is nobody to register with."""

    async def run(self) -> None:
        node, config = self._node, self._node.config.value
        group = await in_thread(partial(group_id, config.run_group)) if config.run_group else None
        await node.cache.settle()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EMBARGO_PATIENCE):
                while node.cache.restrictions.embargo:  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_INTERVAL)
        async with background() as tasks:
            self._door = Door(config.run_socket, partial(HostDesk, node), tasks, group)
            tasks.start("run socket", self._door.keep())
            await self._door.open(first=True)
            while not self.ready:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_INTERVAL)
            log.info("serving this host's users on %s", config.run_socket)
            _tell_systemd("READY=1")
            async for _ in node.snapshots():  # which keeps the CDI spec in step with the cards
                pass
