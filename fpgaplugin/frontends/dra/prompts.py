"""Has the kubelet write its device plugins' checkpoint, for leases from before a change to DRA.

A pod that has ended stays in that file until a device plugin sends a list. Under DRA none may be
left to, so for a moment we are one, with no devices.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from fpgaplugin.kube.plugin_sockets import KUBELET_SOCKET, spare_socket_name
from fpgaplugin.node.service import NodeService
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc
from fpgaplugin.wire.sockets import PluginSocket

log = logging.getLogger(__name__)

RESOURCE = "fpgaplugin.io/none"
_DEADLINE = 5.0
# For the kubelet to take the list in, and afterwards to notice that we have gone.
_PAUSE = 0.2


async def keep_prompting(node: NodeService) -> None:
    await node.cache.settle()
    async for _ in node.tenancy.hearing.prompts.follow():
        if any(x.ports and x.pods and x.waiting and not x.claim_uid for x in node.tenancy.leases):
            try:
                await _send_empty_list(node.config.value.plugin_dir)
            except (OSError, grpc.aio.AioRpcError) as error:
                log.debug("cannot have the kubelet write its checkpoint: %s", error)
            await asyncio.sleep(_PAUSE)


async def _send_empty_list(folder: Path) -> None:
    sent = asyncio.Event()

    async def options(request: api.Nothing, context: rpc.Context) -> api.Options:
        return api.Options()

    async def listing(request: api.Nothing, context: rpc.Context) -> AsyncIterator[api.DeviceList]:
        yield api.DeviceList()
        await asyncio.sleep(_PAUSE)
        sent.set()

    services = api.DESCRIPTOR.services_by_name
    socket = PluginSocket(folder / spare_socket_name())
    us = api.Introduction(version="v1beta1", socket_name=socket.path.name, resource=RESOURCE)
    try:
        await socket.serve(
            rpc.handler(
                services["DevicePlugin"], GetDevicePluginOptions=options, ListAndWatch=listing
            )
        )
        async with asyncio.timeout(_DEADLINE), rpc.channel(folder / KUBELET_SOCKET) as channel:
            await rpc.caller(channel, services["Registration"], "Register")(us)
            await sent.wait()
    finally:
        await socket.stop()
