"""A small HTTP endpoint on the event loop, which no client can hold up.

prometheus_client's own server takes a thread per connection and wakes twice a second.

Clients that ask for one route at the same time share one answer, and it is made only for as long
as one of them is waiting.
"""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

from fpgaplugin.tasks import Background, background

if TYPE_CHECKING:
    from fpgaplugin.metrics.exchange import Exchange

log = logging.getLogger(__name__)

Answer = tuple[HTTPStatus, bytes]
Route = Callable[[], Awaitable[Answer]]

CONNECTION_LIMIT = 64
#: For the whole of one exchange. Each connection carries one.
DEADLINE = 10.0
_REBIND_INTERVAL = 1.0


class ListenError(Exception):
    pass


def _plain(status: HTTPStatus) -> Answer:
    return status, f"{status.phrase}\n".encode()


class _SharedRoute:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._making: asyncio.Task[Answer] | None = None
        self._waiting = 0

    async def answer(self) -> Answer:
        if self._making is None or self._making.done() or self._making.cancelling():
            self._making = asyncio.create_task(self._make(), name="HTTP answer")
        self._waiting += 1
        try:
            return await asyncio.shield(self._making)
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._making.cancel()

    async def _make(self) -> Answer:
        try:
            return await self._route()
        except Exception:  # a scrape that fails is no reason to stop serving devices
            log.exception("cannot answer a request")
            return _plain(HTTPStatus.INTERNAL_SERVER_ERROR)


class Endpoint:
    def __init__(self, host: str, port: int, routes: Mapping[str, Route]) -> None:
        self._host, self._port = host, port
        self._routes = {path: _SharedRoute(route) for path, route in routes.items()}
        self._turn = asyncio.Lock()
        #: In order of arrival.
        self._clients: dict[asyncio.StreamWriter, None] = {}

    async def run(self) -> None:
        async with background() as tasks:
            server = await self._listen(tasks)
            try:
                host, port = server.sockets[0].getsockname()[:2]
                log.info("serving metrics on %s:%d", f"[{host}]" if ":" in host else host, port)
                await asyncio.Future()
            finally:
                server.close()

    async def _listen(self, tasks: Background) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            # The oldest makes way, so that idle clients cannot shut out a probe.
            if len(self._clients) >= CONNECTION_LIMIT:
                self._hang_up(next(iter(self._clients)))
            self._clients[writer] = None
            tasks.start("HTTP client", self._attend(reader, writer))

        waiting = False
        while True:
            try:
                return await asyncio.start_server(accept, self._host or None, self._port)
            except OSError as error:
                where = f"{self._host}:{self._port}"
                if error.errno != errno.EADDRINUSE:
                    raise ListenError(
                        f"cannot serve metrics on {where}: {error.strerror}"
                    ) from error
                if not waiting:  # most likely the instance that we are replacing has it
                    log.warning("%s is in use; metrics will be served once it is free", where)
                waiting = True
            await asyncio.sleep(_REBIND_INTERVAL)

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        self._clients.pop(writer, None)
        if not writer.transport.is_closing():
            writer.transport.abort()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from fpgaplugin.metrics.exchange import Exchange  # h11 need not delay the daemon's start

        try:
            with suppress(OSError, TimeoutError):
                async with asyncio.timeout(DEADLINE):
                    await self._answer(Exchange(reader, writer, self._turn))
        finally:
            self._hang_up(writer)

    async def _answer(self, exchange: "Exchange") -> None:
        request = await exchange.request()
        if isinstance(request, HTTPStatus):
            await exchange.respond(*_plain(request))
            return
        method, path = request
        if path not in self._routes:
            answer = _plain(HTTPStatus.NOT_FOUND)
        elif method not in (b"GET", b"HEAD"):
            answer = _plain(HTTPStatus.METHOD_NOT_ALLOWED)
        else:
            async with background() as tasks:
                tasks.start("HTTP client's end", exchange.watch_client())
                answer = await self._routes[path].answer()
        await exchange.respond(*answer, head=method == b"HEAD")
