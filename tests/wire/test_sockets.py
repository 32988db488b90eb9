import asyncio

import grpc

from fpgaplugin.wire.sockets import PluginSocket


async def test_a_task_that_is_cancelled_while_its_server_stops_does_end(root):
    socket, survived = PluginSocket(root / "plugin.sock"), []
    for attempt in range(600):
        await socket.serve(grpc.method_handlers_generic_handler("none", {}))
        stopping = asyncio.create_task(socket.stop())
        for _ in range(attempt % 60 + 1):  # so as to meet every step of the stop
            await asyncio.sleep(0)
        wanted = stopping.cancel()
        await asyncio.wait([stopping])
        if wanted:
            survived.append(not stopping.cancelled())

    assert set(survived) == {False}
