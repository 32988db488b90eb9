"""Keeps gRPC services on one socket, whatever happens to the socket or its folder."""

import logging
from collections.abc import Callable
from pathlib import Path

import grpc

from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.tasks import Latest, Nudge, background
from fpgaplugin.wire.sockets import PluginSocket

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 1.0


class Endpoint:
    """It takes the socket from an instance that has it at the start, but never takes it back from
    one that is alive, or the two would fight.

    ``hang_up`` ends the streams of a server that is about to stop.
    """

    def __init__(
        self,
        path: Path,
        *handlers: grpc.GenericRpcHandler,
        hang_up: Callable[[], None] = lambda: None,
    ) -> None:
        self._socket = PluginSocket(path)
        self._handlers, self._hang_up = handlers, hang_up
        self._wake = Nudge()
        self._problem: str | None = None
        self.serving = Latest(False)

    def renew(self) -> None:
        """Serve on a new socket, which the kubelet takes for a new plugin."""
        self._socket.remove()
        self._wake()

    async def run(self) -> None:
        folder = self._socket.path.parent
        try:
            await self._start()
            async with background() as tasks:
                tasks.start(f"{folder.name} watch", FolderWatch(folder, self._changed).run())
                while True:
                    await self._wake.wait(None if self._socket.is_ours() else _RETRY_INTERVAL)
                    if not self._socket.is_ours() and not self._socket.has_live_rival():
                        await self._start()
        finally:
            await self._stop()

    def _changed(self, name: str | None) -> None:
        if name in (None, self._socket.path.name):
            self._wake()

    async def _start(self) -> None:
        await self._stop()
        try:
            self._socket.path.parent.mkdir(parents=True, exist_ok=True)
            await self._socket.serve(*self._handlers)
        except OSError as error:
            problem = f"cannot serve on {self._socket.path}: {error.strerror or error}"
            if problem != self._problem:
                log.warning("%s", problem)
            self._problem = problem
        else:
            self._problem = None
            self.serving.set(True)

    async def _stop(self) -> None:
        self.serving.set(False)
        self._hang_up()
        await self._socket.stop()
