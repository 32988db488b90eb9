"""The plugin's life as a child of the agent: its socket, the handshake, and the ways it ends."""

import asyncio
import fcntl
import logging
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc

from fpgaplugin.frontends.nomad import NAME, agent_log
from fpgaplugin.frontends.nomad.provider import Provider
from fpgaplugin.frontends.nomad.service import Service
from fpgaplugin.tasks import background
from fpgaplugin.wire import rpc

log = logging.getLogger(__name__)

_SOCKET = "plugin.sock"
_PREFIX = f"{NAME}-"
_AGENT_CHECK_INTERVAL = 0.5
# For the reply to Shutdown to get out. The agent kills a plugin that takes two seconds.
_GRACE = 0.2


def _temporary_folder() -> Path:
    """TMPDIR, unless a socket there could not be bound, or named in the handshake."""
    folder = tempfile.gettempdir()
    longest = os.fsencode(f"{folder}/{_PREFIX}12345678/{_SOCKET}")
    fits = len(longest) <= rpc.SOCKET_PATH_LIMIT
    return Path(folder if fits and folder.isprintable() and "|" not in folder else "/tmp")


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    handle = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)


def _sweep(parent: Path) -> None:
    """Remove the sockets of plugins that were killed. A live one has its folder locked."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder, wait=False):
            if folder.stat().st_uid == os.geteuid() and (folder / _SOCKET).is_socket():
                (folder / _SOCKET).unlink()
                folder.rmdir()


@contextmanager
def _private_socket() -> Iterator[Path]:
    """The agent shows no credentials, so the folder's mode is all that keeps others out."""
    parent = _temporary_folder()
    _sweep(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder,
        _locked(Path(folder), wait=True),
    ):
        yield Path(folder, _SOCKET)


async def _outlive(agent: int, stop: asyncio.Event) -> None:
    # The kernel's parent-death signal follows a thread, and the agent's threads come and go.
    while os.getppid() == agent:  # noqa: ASYNC110
        await asyncio.sleep(_AGENT_CHECK_INTERVAL)
    stop.set()


async def _serve(agent: int) -> None:
    stop, provider = asyncio.Event(), Provider()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    server = grpc.aio.server(handlers=Service(provider, stop.set).handlers())
    with _private_socket() as socket:
        server.add_insecure_port(rpc.address(socket))
        await server.start()
        try:
            os.write(1, b"1|2|unix|%s|grpc\n" % os.fsencode(socket))
            async with background() as tasks:
                tasks.start("devices", provider.run())
                tasks.start("agent watch", _outlive(agent, stop))
                await stop.wait()
        finally:
            # The streams are cut, never ended: only then does the agent launch us again.
            await server.stop(_GRACE)


def run(agent: int) -> int:
    """Serve the process with this ID for as long as it wants. Return the exit status."""
    agent_log.configure()
    try:
        asyncio.run(_serve(agent))
    except Exception:
        log.critical("stopping, because a core task has failed", exc_info=True)
        return 1
    return 0
