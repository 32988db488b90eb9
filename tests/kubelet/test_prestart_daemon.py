"""Programming, through the real daemon's sockets."""

import asyncio
import fcntl
from contextlib import contextmanager

import grpc
import pytest

from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.node import MARKER
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.bitstreams.files import fill
from tests.support.api_server import ApiServer
from tests.support.names import REGION

FME = "dfl-fme.0"


@contextmanager
def frozen(node):
    """No simulated card can change, so a programming never ends."""
    with open(node.sysfs / MARKER) as simulation:
        fcntl.flock(simulation, fcntl.LOCK_EX)
        yield


async def test_without_a_store_the_kubelet_is_not_asked_to_call(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve("--mode=region"):
        await kubelet.until(lambda: kubelet.view)
        assert not kubelet.options[REGION].wants_pre_start


async def test_a_daemon_that_is_stopped_midway_leaves_the_work_to_the_next(root, node, serve):
    card = node.plug()
    with ApiServer.running(root) as server:
        metadata = {"namespace": "default", "name": "tenant"}
        metadata["annotations"] = {"fpgaplugin.io/function": "nlb3"}
        server.put("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})
        flags = "--mode=region", f"--kubeconfig={server.kubeconfig}", f"--state-dir={root}/state"
        flags += (f"--bitstream-dir={fill(root / 'store')}",)

        async with StandInKubelet.running(root) as kubelet:
            with frozen(node):
                async with serve(*flags) as daemon:
                    await kubelet.until(lambda: kubelet.view)
                    assert kubelet.options[REGION].wants_pre_start
                    await kubelet.allocate(REGION, FME, pod="tenant")
                    call = kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=[FME]))
                    await daemon.logged("programming dfl-port.0")
                    assert await daemon.stop() == 0
                    with pytest.raises((grpc.aio.AioRpcError, asyncio.CancelledError)):
                        await call
            assert node.find(card).functions == [NLB0]

            await kubelet.until(lambda: not kubelet.view)
            async with serve(*flags):
                await kubelet.until(lambda: kubelet.view)
                await kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=[FME]))
    assert node.find(card).functions == [NLB3]
