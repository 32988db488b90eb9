import asyncio
import socket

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


async def test_the_spare_names_of_a_killed_instance_are_removed(root):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(root / "ours.sock"))
    (root / "spare.sock").hardlink_to(root / "ours.sock")
    (root / "other.sock").touch()
    ours = PluginSocket(root / "ours.sock")
    await ours.serve(grpc.method_handlers_generic_handler("none", {}))
    await ours.stop()
    assert [path.name for path in root.glob("*.sock")] == ["other.sock"]
