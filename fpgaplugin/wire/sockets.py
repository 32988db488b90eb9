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


def is_listened_on(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0


class PluginSocket:
    """gRPC unlinks the path it bound when it stops, even if a successor has it by then.

    So the server binds a name of its own, which is renamed into place, and the final name is
    removed only while it is still ours.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._server: grpc.aio.Server | None = None
        self._ours: Fingerprint | None = None
        self._links: list[Path] = []

    async def serve(self, *handlers: grpc.GenericRpcHandler) -> None:
        """Start a server here, in place of whatever has the name. Raises OSError."""
        await self.stop()
        draft = self.path.with_name(f".fpga-{os.urandom(6).hex()}")
        # gRPC would not say why it cannot bind, and leaks every server that it fails to start.
        with socket.socket(socket.AF_UNIX) as trial:
            trial.bind(str(draft))
        self._server = grpc.aio.server(handlers=handlers)
        try:
            self._server.add_insecure_port(rpc.address(draft))
        except RuntimeError as error:
            raise OSError(f"cannot listen on {draft}") from error
        await self._server.start()
        self._ours = fingerprint(draft)
        self._remove_orphaned_links()
        os.rename(draft, self.path)

    def _remove_orphaned_links(self) -> None:
        """An instance that was killed leaves its socket behind under all of its names."""
        with suppress(OSError):
            if self.path.stat().st_nlink > 1 and not is_listened_on(self.path):
                dead = fingerprint(self.path)
                for path in self.path.parent.iterdir():
                    if path != self.path and fingerprint(path) == dead:
                        path.unlink()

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
        return not self.is_ours() and is_listened_on(self.path)

    def link(self, name: str) -> str:
        """Serve under this name too, which must be one that nobody else uses. Raises OSError."""
        os.link(self.path, link := self.path.with_name(name))
        self._links.append(link)
        if fingerprint(link) != self._ours:
            raise OSError(f"another instance has taken {self.path.name}")
        return name

    def remove_links(self) -> None:
        while self._links:
            with suppress(OSError):
                self._links.pop().unlink()

    def remove(self) -> None:
        self.remove_links()
        if self.is_ours():
            with suppress(OSError):
                self.path.unlink()
        self._ours = None
