"""What a pod is told, through the real daemon."""

import pytest

from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.bitstreams.files import fill
from tests.support.api_server import ApiServer
from tests.support.names import REGION
from tests.support.waiting import eventually

FME = "dfl-fme.0"


@pytest.fixture
def server(root, node):
    node.plug()
    with ApiServer.running(root) as server:
        server.put("nodes", {"metadata": {"name": "here"}})
        metadata = {"namespace": "default", "name": "tenant", "uid": "its-uid"}
        metadata["annotations"] = {"fpgaplugin.io/function": "nlb3"}
        spec = {"nodeName": "here", "containers": [{"name": "main"}]}
        server.put("pods", {"metadata": metadata, "spec": spec})
        yield server


@pytest.fixture
def flags(root, server):
    kube = f"--kubeconfig={server.kubeconfig}", "--node-name=here"
    return "--mode=region", f"--state-dir={root}/state", *kube


def told(server):
    return [e for e in server.all("events") if e["involvedObject"].get("uid") == "its-uid"]


async def test_the_loaded_build_is_in_an_event_and_a_metric(root, serve, server, flags):
    store = f"--bitstream-dir={fill(root / 'store')}"
    async with StandInKubelet.running(root) as kubelet, serve(*flags, store) as daemon:
        await kubelet.until(lambda: kubelet.view)
        await kubelet.allocate(REGION, FME, pod="tenant")
        await kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=[FME]))
        (event,) = await eventually(lambda: told(server))
        _, metrics = await daemon.get("/metrics")
    name, _, sha256 = event["message"].split()[-1].partition("@sha256:")
    assert (event["reason"], name, len(sha256)) == ("FPGAFunctionLoaded", "nlb3", 64)
    (line,) = (x for x in metrics.splitlines() if x.startswith("fpgaplugin_device_loaded_info"))
    assert 'name="nlb3"' in line
    assert sha256 in line


async def test_an_annotation_that_nothing_acts_on_is_reported(root, serve, server, flags):
    async with StandInKubelet.running(root) as kubelet, serve(*flags, "--publish=events"):
        await kubelet.until(lambda: kubelet.view)
        await kubelet.allocate(REGION, FME, pod="tenant")
        (event,) = await eventually(lambda: told(server))
    assert (event["type"], event["reason"]) == ("Warning", "FPGAFunctionIgnored")
    assert "programming is off" in event["message"]
