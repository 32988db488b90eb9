"""Under DRA, a device plugin's pod that has ended must not keep its card."""

from fpgaplugin.sim.kubelet import StandInKubelet
from tests.dra.cluster import NODE_NAME
from tests.support.api_server import ApiServer
from tests.support.metrics import until_metric
from tests.support.names import AF0


async def test_the_kubelet_is_made_to_drop_an_init_containers_pod(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        async with serve():
            await kubelet.until(lambda: AF0 in kubelet.view)
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant", init=True)
        kubelet.pods.others = {("default", "bystander")}
        with ApiServer.running(root) as api:
            flags = f"--node-name={NODE_NAME}", f"--kubeconfig={api.kubeconfig}"
            async with serve("--api=dra", f"--cdi-dir={root}/cdi", *flags) as daemon:
                await until_metric(daemon, "device_healthy", 0, reason="held")
                kubelet.containers.clear()
                await until_metric(daemon, "device_healthy", 1)
