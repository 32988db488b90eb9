"""A device plugin's pod can still restart after its node has moved to DRA."""

from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire.device_plugin_pb2 import DeviceIds
from tests.dra.cluster import NODE_NAME
from tests.support.api_server import ApiServer
from tests.support.names import AF0


async def test_its_resource_stays_registered_until_it_has_ended(root, node, serve):
    node.plug()
    usual = f"--state-dir={root}/state", "--clean=reset"
    async with StandInKubelet.running(root) as kubelet:
        async with serve(*usual):
            await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Healthy"}})
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
        await kubelet.until(lambda: not kubelet.lists)
        with ApiServer.running(root) as api:
            flags = f"--node-name={NODE_NAME}", f"--kubeconfig={api.kubeconfig}"
            async with serve("--api=dra", f"--cdi-dir={root}/cdi", *usual, *flags):
                await kubelet.until(lambda: AF0 in kubelet.lists and not kubelet.view)
                assert kubelet.options[AF0].wants_pre_start  # or it could start on a dirty card
                await kubelet.call(AF0, "PreStartContainer", DeviceIds(ids=["dfl-port.0"]))
                kubelet.containers.clear()
                await kubelet.until(lambda: not kubelet.lists)
