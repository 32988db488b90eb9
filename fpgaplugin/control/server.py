"""Serves a desk on the control sockets, which only the daemon's own user can open."""

import asyncio
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import asdict, has

from fpgaplugin.config import ConfigError
from fpgaplugin.control import address
from fpgaplugin.node.service import NodeService
from fpgaplugin.state import places
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Background, background, in_thread
from fpgaplugin.wire.sockets import Fingerprint, fingerprint

if TYPE_CHECKING:
    from fpgaplugin.control.desk import Desk

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 10.0
_EXIT_PATIENCE = 0.5


def _plain(value: object) -> object:
    if has(type(value)):
        return asdict(value, recurse=False)  # type: ignore[arg-type]
    return sorted(value) if isinstance(value, frozenset) else dict(value)  # type: ignore[call-overload]


async def _send(writer: asyncio.StreamWriter, **reply: object) -> None:
    # On a thread, since the status of hundreds of cards would keep Allocate waiting.
    line = await in_thread(partial(json.dumps, reply, default=_plain))
    writer.write(f"{line}\n".encode())
    await writer.drain()


async def _answer(desk: "Desk", line: bytes, writer: asyncio.StreamWriter) -> None:
    from fpgaplugin.control.desk import Refusal

    try:
        request = json.loads(line)
        async for result in desk.handle(request["command"], request.get("arguments", {})):
            await _send(writer, result=result)
    except ConfigError as error:
        await _send(writer, error=str(error), mistake=True)
    except (Refusal, StateError) as error:
        await _send(writer, error=str(error))
    except ConnectionError:
        raise
    except Exception as error:  # a command that fails is no reason to stop serving devices
        log.exception("cannot answer a command")
        await _send(writer, error=f"the daemon could not answer: {error!r}")


async def attend(desk: "Desk", reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer one client until it hangs up, even in the middle of an answer."""
    answering: asyncio.Task[None] | None = None
    try:
        with suppress(OSError, ValueError):  # the latter is a line past the reader's limit
            while line := await reader.readline():
                if answering:
                    await answering
                answering = asyncio.create_task(_answer(desk, line, writer), name="command")
    finally:
        desk.close()
        writer.transport.abort()
        if answering:
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)


def _is_live(path: Path) -> bool:
    try:
        address.connect(path, timeout=1).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError | FileNotFoundError)
    return True


class Door:
    """One socket, which is put back if it goes. All of its work with files is on threads.

    ``desk_for`` is given each client's connection. The members of ``group`` may connect too.
    """

    def __init__(
        self,
        path: Path,
        desk_for: Callable[[socket.socket], "Desk"],
        tasks: Background,
        group: int | None = None,
    ) -> None:
        self._path, self._desk_for, self._tasks, self._group = path, desk_for, tasks, group
        self._server: asyncio.Server | None = None
        self._ours: Fingerprint | None = None
        self._problem: str | None = None

    @property
    def is_open(self) -> bool:
        return self._server is not None and self._problem is None

    async def open(self, *, first: bool = False) -> None:
        try:
            listener = await in_thread(partial(self._listen, first))
        except OSError as error:
            problem, self._problem = self._problem, f"{error.strerror or error}"
            if problem != self._problem:
                log.warning("commands cannot reach the daemon at %s: %s", self._path, self._problem)
            return
        if listener:
            self._problem = None
            if self._server:
                self._server.close()
            # From Python 3.13, start_unix_server looks up the name that was bound. That went
            # through a descriptor, which may be any other file by now.
            self._server = await asyncio.start_server(self._accept, sock=listener)

    async def keep(self) -> None:
        try:
            while True:
                await asyncio.sleep(_CHECK_INTERVAL)
                await self.open()
        finally:
            if self._server:
                self._server.close()
            with suppress(OSError):  # which a TimeoutError is
                async with asyncio.timeout(_EXIT_PATIENCE):
                    await in_thread(self._remove)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        desk = self._desk_for(writer.get_extra_info("socket"))
        self._tasks.start("control client", attend(desk, reader, writer))

    def _is_ours(self) -> bool:
        return self._ours is not None and fingerprint(self._path) == self._ours

    def _listen(self, first: bool) -> socket.socket | None:
        """It takes the name from an older instance, but never takes it back from a live one."""
        if self._is_ours() or (not first and _is_live(self._path)):
            return None
        if self._path.parent == places.runtime_folder():
            places.make_runtime_folder()
            for other in self._path.parent.glob("*.sock"):
                if not _is_live(other):  # left by a daemon that was killed
                    other.unlink(missing_ok=True)
        draft = self._path.with_name(f".{os.urandom(6).hex()}.tmp")
        listener = socket.socket(socket.AF_UNIX)
        try:
            os.fchmod(listener.fileno(), 0o600)  # before it has a name, so that nobody slips in
            with address.shortened(draft) as name:
                listener.bind(name)
            if self._group is not None:
                os.chown(draft, -1, self._group)
                draft.chmod(0o660)
            listener.listen()
            self._ours = fingerprint(draft)
            draft.rename(self._path)
        except OSError:
            listener.close()
            with suppress(OSError):
                draft.unlink()
            raise
        return listener

    def _remove(self) -> None:
        if self._is_ours():
            self._path.unlink()


@asynccontextmanager
async def serving_commands(node: NodeService) -> AsyncIterator[None]:
    """The sockets are open on entry, so that no command misses a daemon that has granted."""

    def desk_for(client: socket.socket) -> "Desk":
        from fpgaplugin.control.desk import Desk

        return Desk(node)

    config = node.config.value
    async with background() as tasks:
        for path in filter(None, (address.in_state_folder(config), address.by_sysfs(config))):
            door = Door(path, desk_for, tasks)
            tasks.start("control socket", door.keep())
            await door.open(first=True)
        yield
