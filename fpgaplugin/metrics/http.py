"""A small HTTP endpoint on the event loop, which no client can hold up.

prometheus_client's own server takes a thread per connection and wakes twice a second.
"""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus

import h11

from fpgaplugin.tasks import Background, background

log = logging.getLogger(__name__)

Route = Callable[[], Awaitable[tuple[HTTPStatus, bytes]]]

REQUEST_LIMIT = 16 * 1024
CONNECTION_LIMIT = 64
#: For the whole of one exchange. Each connection carries one.
DEADLINE = 10.0
_REBIND_INTERVAL = 1.0
# Prometheus's text format, which is plain text to anyone else.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class ListenError(Exception):
    pass


class Endpoint:
    def __init__(self, host: str, port: int, routes: Mapping[str, Route]) -> None:
        self._host, self._port = host, port
        self._routes = routes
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
        try:
            with suppress(OSError, TimeoutError):
                async with asyncio.timeout(DEADLINE):
                    writer.transport.set_write_buffer_limits(0)  # so that drain waits for all of it
                    writer.write(await self._exchange(reader))
                    await writer.drain()
                    writer.close()
        finally:
            self._hang_up(writer)

    async def _exchange(self, reader: asyncio.StreamReader) -> bytes:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=REQUEST_LIMIT)
        try:
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(REQUEST_LIMIT // 4))
        except h11.RemoteProtocolError as error:
            return _response(http, HTTPStatus(error.error_status_hint))
        if not isinstance(request, h11.Request):
            return b""
        route = self._routes.get(request.target.partition(b"?")[0].decode("latin-1"))
        if route is None:
            return _response(http, HTTPStatus.NOT_FOUND)
        if request.method not in (b"GET", b"HEAD"):
            return _response(http, HTTPStatus.METHOD_NOT_ALLOWED)
        try:
            status, body = await route()
        except Exception:  # a scrape that fails is no reason to stop serving devices
            log.exception("cannot answer a request")
            return _response(http, HTTPStatus.INTERNAL_SERVER_ERROR)
        return _response(http, status, body, head=request.method == b"HEAD")


def _response(
    http: h11.Connection, status: HTTPStatus, body: bytes | None = None, *, head: bool = False
) -> bytes:
    body = f"{status.phrase}\n".encode() if body is None else body
    headers = [
        ("Content-Type", _CONTENT_TYPE),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
        ("Allow", "GET, HEAD"),
    ]
    start = http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    return start if head else start + body
