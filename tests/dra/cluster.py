"""Stand-ins for the scheduler's, the kubelet's and the runtime's parts in DRA."""

import json
import socket
from contextlib import asynccontextmanager

import grpc

from fpgaplugin.frontends.dra.service import REGISTRATION, SERVICE
from fpgaplugin.kube.pod_resources import SERVICE as POD_RESOURCES
from fpgaplugin.wire import dra_pb2, plugin_registry_pb2, pod_resources_pb2, rpc
from tests.support.waiting import eventually

DRIVER = "fpga.fpgaplugin.io"
NODE_NAME = "node-1"
# The devices of the cards in the first two slots.
CARD0, CARD1 = "fpga-0000-12-00-0", "fpga-0000-13-00-0"
PORT0, PORT1 = f"{CARD0}-port0", f"{CARD1}-port0"


def result(device, request="fpga", **more):
    return {"driver": DRIVER, "pool": NODE_NAME, "device": device, "request": request, **more}


def config(source="FromClaim", requests=(), driver=DRIVER, **parameters):
    opaque = {"driver": driver, "parameters": parameters}
    return {"source": source, "requests": [*requests], "opaque": opaque}


def allocated(name, *results, configs=(), namespace="default", tolerations=()):
    """A claim as the scheduler leaves it. A result can be just a device's name."""
    results = [result(each) if isinstance(each, str) else each for each in results]
    request = {"name": "fpga", "exactly": {"tolerations": [*tolerations]}}
    return {
        "metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}"},
        "spec": {"devices": {"requests": [request]}},
        "status": {"allocation": {"devices": {"results": results, "config": [*configs]}}},
    }


class StandInCluster:
    def __init__(self, root, api):
        self.root, self.api = root, api
        self.socket = root / f"plugins/{DRIVER}/dra.sock"
        self.registration_socket = root / f"plugins_registry/{DRIVER}.sock"
        #: What the pod-resources API reports.
        self.pods = pod_resources_pb2.Pods()

    @classmethod
    @asynccontextmanager
    async def running(cls, root, api):
        cluster = cls(root, api)

        async def list_pods(request, context):
            return cluster.pods

        server = grpc.aio.server(handlers=[rpc.handler(POD_RESOURCES, List=list_pods)])
        (root / "pod-resources").mkdir()
        server.add_insecure_port(rpc.address(root / "pod-resources/kubelet.sock"))
        await server.start()
        try:
            yield cluster
        finally:
            await server.stop(None)

    def offered(self):
        """Each device's attributes, by its name."""
        return {
            device["name"]: {
                name: value
                for name, typed in device["attributes"].items()
                for value in typed.values()
            }
            for published in self.api.all("resourceslices")
            for device in published["spec"]["devices"]
        }

    def taints(self):
        """The value and effect of each taint, by the name of a device that has any."""
        return {
            device["name"]: [(taint["value"], taint["effect"]) for taint in device["taints"]]
            for published in self.api.all("resourceslices")
            for device in published["spec"]["devices"]
            if "taints" in device
        }

    async def until_offered(self, *names):
        await eventually(lambda: self.offered().keys() == {*names})

    def claim(self, *arguments, **options):
        return self.api.put("resourceclaims", allocated(*arguments, **options))

    def run_pod(self, name, claim):
        """Have the pod-resources API report a pod with this claim."""
        namespace = claim["metadata"]["namespace"]
        container = self.pods.pods.add(namespace=namespace, name=name).containers.add(name="main")
        used = container.claims.add(namespace=namespace, name=claim["metadata"]["name"])
        for each in claim["status"]["allocation"]["devices"]["results"]:
            used.devices.add(driver=each["driver"], name=each["device"])

    async def register(self, **verdict):
        path, messages = self.registration_socket, plugin_registry_pb2
        identity = await _call(path, REGISTRATION, "GetInfo", messages.Question())
        await _call(path, REGISTRATION, "NotifyRegistrationStatus", messages.Verdict(**verdict))
        return identity

    async def prepare(self, *claims, timeout=None):
        """The outcome for each claim, or for a single one just that."""
        return await self._ask("NodePrepareResources", claims, timeout)

    async def unprepare(self, *claims):
        return await self._ask("NodeUnprepareResources", claims, None)

    async def _ask(self, method, claims, timeout):
        named = [{k: c["metadata"][k] for k in ("namespace", "name", "uid")} for c in claims]
        answer = await _call(self.socket, SERVICE, method, dra_pb2.Claims(claims=named), timeout)
        assert set(answer.by_uid) == {each["uid"] for each in named}
        outcomes = [answer.by_uid[each["uid"]] for each in named]
        return outcomes if len(outcomes) > 1 else outcomes[0]

    def container(self, preparation, request=None):
        """The nodes and variables that a container would start with, or None if it could not."""
        assert not preparation.error, preparation.error
        known = {}
        for path in (self.root / "cdi").glob("*.json"):
            try:
                spec = json.loads(path.read_bytes())
            except FileNotFoundError:
                continue
            known |= {f"{spec['kind']}={d['name']}": d["containerEdits"] for d in spec["devices"]}
        its = [device for device in preparation.devices if request in (None, *device.requests)]
        names = dict.fromkeys(name for device in its for name in device.cdi_devices)
        if not names.keys() <= known.keys():
            return None
        nodes = {node["path"] for name in names for node in known[name].get("deviceNodes", ())}
        variables = dict(v.split("=", 1) for name in names for v in known[name].get("env", ()))
        return {"nodes": nodes, **variables}


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


async def _call(path, service, method, request, timeout=30):
    await eventually(lambda: _accepts(path))
    async with rpc.channel(path) as channel:
        return await rpc.caller(channel, service, method)(request, timeout=timeout)
