import asyncio

import grpc
import h2.config
import h2.connection
import h2.events
import h2.exceptions
import pytest

from fpgaplugin.frontends.kubelet.registrar import REGISTRATION
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc


async def test_grpc_does_not_retry_behind_our_backs(root):
    """A server that is stopping disowns its streams, and gRPC's own retries then know no bound."""
    attempts, hung_up = [], asyncio.Event()

    async def refuse(reader, writer):
        http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        http.initiate_connection()
        try:
            while data := await reader.read(4096):
                for event in http.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        attempts.append(event.stream_id)
                        http.close_connection(last_stream_id=0)
                writer.write(http.data_to_send())
        except (ConnectionError, h2.exceptions.ProtocolError):
            pass
        writer.close()
        hung_up.set()

    async with await asyncio.start_unix_server(refuse, root / "socket"):
        async with rpc.channel(root / "socket") as channel:
            with pytest.raises(grpc.aio.AioRpcError):
                await rpc.caller(channel, REGISTRATION, "Register")(api.Introduction(), timeout=30)
        await hung_up.wait()

    assert len(attempts) == 1
