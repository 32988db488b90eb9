"""The HTTP of one connection."""

import asyncio
import socket
from http import HTTPStatus
from typing import NoReturn

import h11

REQUEST_LIMIT = 16 * 1024
_GONE_CHECK_INTERVAL = 0.05
_OPENING = b"HTTP/1.1 "
# Prometheus's text format, which is plain text to anyone else.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exchange:
    """One request and its response. ``turn`` spreads a crowd's work over many turns of the loop."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, turn: asyncio.Lock
    ) -> None:
        self._reader, self._writer, self._turn = reader, writer, turn
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=REQUEST_LIMIT)
        self._sent = b""

    async def request(self) -> tuple[bytes, str] | HTTPStatus:
        """Its method and path, or what is wrong with it. Raises OSError if none comes."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(REQUEST_LIMIT // 4))
                await self._wait_for_turn()
        except h11.RemoteProtocolError as error:
            return HTTPStatus(error.error_status_hint)
        if not isinstance(event, h11.Request):
            raise ConnectionResetError
        return event.method, event.target.partition(b"?")[0].decode("latin-1")

    async def watch_client(self) -> NoReturn:
        """Raise OSError once it has gone."""
        while await self._reader.read(REQUEST_LIMIT):
            pass
        # It may have closed only its own half, as nc does. If not, what we send gets a reset.
        self._writer.write(_OPENING)
        self._sent = _OPENING
        connection = self._writer.get_extra_info("socket")
        while True:  # asyncio listens no more after the end of input
            if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, "the client has gone")
            await asyncio.sleep(_GONE_CHECK_INTERVAL)

    async def respond(self, status: HTTPStatus, body: bytes, *, head: bool = False) -> None:
        await self._wait_for_turn()
        headers = [
            ("Content-Type", _CONTENT_TYPE),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
            ("Allow", "GET, HEAD"),
        ]
        response = h11.Response(status_code=status, reason=status.phrase, headers=headers)
        start = self._http.send(response).removeprefix(self._sent)
        self._writer.transport.set_write_buffer_limits(0)  # so that drain waits for all of it
        self._writer.write(start if head else start + body)
        await self._writer.drain()
        self._writer.close()

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            await asyncio.sleep(0)
