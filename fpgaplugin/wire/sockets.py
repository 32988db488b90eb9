"""Serving on a Unix socket whose name other processes may delete or take."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

import grpc

from fpgaplugin.wire import rpc

_STOP_GRACE = 0.5

Fingerprint = tuple[int, int, int]


def fingerprint(path: Path) -> Fingerprint | None:
    """Tell a socket from another that later takes its name."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns  # inode numbers are used again


class PluginSocket:
    """gRPC unlinks the path it bound when it stops, even if a successor has it by then.

    So the server binds a name of its own, which is renamed into place, and the final name is
    removed only while it is still ours.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._server: grpc.aio.Server | None = None
        self._ours: Fingerprint | None = None

    async def serve(self, handler: grpc.GenericRpcHandler) -> None:
        """Start a server here, in place of whatever has the name. Raises OSError."""
        await self.stop()
        draft = self.path.with_name(f".fpga-{os.urandom(6).hex()}")
        # gRPC would not say why it cannot bind, and leaks every server that it fails to start.
        with socket.socket(socket.AF_UNIX) as trial:
            trial.bind(str(draft))
        self._server = grpc.aio.server(handlers=[handler])
        try:
            self._server.add_insecure_port(rpc.address(draft))
        except RuntimeError as error:
            raise OSError(f"cannot listen on {draft}") from error
        await self._server.start()
        self._ours = fingerprint(draft)
        os.rename(draft, self.path)

    async def stop(self) -> None:
        """End any streams first, or they use up the grace."""
        self.remove()
        if self._server:
            server, self._server = self._server, None
            # Under Python 3.11 it can swallow a cancellation, and the daemon would never exit.
            await asyncio.shield(server.stop(_STOP_GRACE))

    def is_ours(self) -> bool:
        return self._ours is not None and fingerprint(self.path) == self._ours

    def has_live_rival(self) -> bool:
        """Whether another instance is serving under our name."""
        if self.is_ours():
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(str(self.path)) == 0

    def remove(self) -> None:
        if self.is_ours():
            with suppress(OSError):
                self.path.unlink()
        self._ours = None
