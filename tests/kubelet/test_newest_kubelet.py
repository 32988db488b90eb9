"""On a model of the kubelets that lock a socket path out once they have refused it."""

import signal

import grpc
import pytest

from fpgaplugin.frontends.kubelet.registrar import REGISTRATION
from fpgaplugin.sim import NLB0
from fpgaplugin.sim.newest_kubelet import NewestKubelet
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc
from tests.support.names import AF0
from tests.support.waiting import eventually

SOCKET = f"intel-fpga-{NLB0}.sock"


async def follows(kubelet, daemon, node):
    """The kubelet sees a card come and go, and can reach the daemon, which says it is ready."""

    async def is_ready():
        return (await daemon.get("/readyz"))[0] == 200

    await eventually(is_ready)
    card = node.plug()
    await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
    node.unplug(card)
    await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Healthy"}})
    assert (await kubelet.allocate(AF0, "dfl-port.0")).nodes


async def test_no_repeat_of_ours_locks_a_path(root, node, serve):
    node.plug()
    async with NewestKubelet.running(root) as kubelet:
        kubelet.replies_to_lose = 1
        async with serve() as old:
            await follows(kubelet, old, node)

            before = kubelet.registrations
            old.process.send_signal(signal.SIGHUP)
            await kubelet.until(lambda: kubelet.registrations > before)
            await follows(kubelet, old, node)

            async with serve() as new:
                await old.logged("standing by")
                await follows(kubelet, new, node)
                before = kubelet.registrations
            await kubelet.until(lambda: kubelet.registrations > before)
            await follows(kubelet, old, node)

        await kubelet.until(lambda: not kubelet.lists)
        assert not kubelet.locked
        assert [path.name for path in kubelet.plugin_dir.iterdir()] == ["kubelet.sock"]


async def test_a_path_that_somebody_else_had_locked(root, node, serve):
    node.plug()
    repeat = api.Introduction(version="v1beta1", socket_name=SOCKET, resource=AF0)
    async with NewestKubelet.running(root) as kubelet:
        async with serve(), rpc.channel(kubelet.plugin_dir / "kubelet.sock") as channel:
            await kubelet.until(lambda: kubelet.view)
            with pytest.raises(grpc.aio.AioRpcError, match="already connected"):
                await rpc.caller(channel, REGISTRATION, "Register")(repeat)
        assert (kubelet.locked, [*kubelet.view]) == ({SOCKET}, [AF0])

        async with serve() as daemon:
            await follows(kubelet, daemon, node)
        await kubelet.until(lambda: not kubelet.view)
