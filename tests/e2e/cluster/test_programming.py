"""Programming under the real kubelet. The cards, and so the ioctl, are simulated."""

import hashlib
import os
from pathlib import Path

import pytest
import yaml

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from tests.bitstreams.files import fill
from tests.e2e.chart import CommandError
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.manual import blocks, follow
from tests.e2e.cluster.simulated import REGION

FUNCTION = "fpgaplugin.io/function"
# What a container saw when it started, which is all that counts.
REPORT = "cat $(find /node/sys/devices -name afu_id)"


@pytest.fixture
def tenant(cluster, node, plugin):
    """Creates pods that want the node's one region, and print its function as they start."""
    node.plug()
    plugin.install(mode="region", programming={"bitstreamDir": str(fill(node.root / "store"))})
    eventually(cluster.allocatable, {REGION: 1})
    mounts = {"volumeMounts": [{"name": "node", "mountPath": "/node", "readOnly": True}]}
    volumes = [{"name": "node", "hostPath": {"path": str(node.root)}}]
    init = {"name": "init", "image": os.environ["CLUSTER_IMAGE"], **mounts}
    init |= {"resources": {"limits": {REGION: 1}}}
    init |= {"command": ["sh", "-c", f"{REPORT} >/dev/termination-log"]}

    def create(name, annotations, *, regions=1, with_init=False):
        return cluster.create_pod(
            name,
            {REGION: regions} if regions else {},
            annotations=annotations,
            container={"command": ["sh", "-c", f"{REPORT}; exec sleep 3600"], **mounts},
            spec={"volumes": volumes, "initContainers": [init] * with_init},
        )

    return create


def started_on(pod):
    return eventually(pod.wait().logs).strip()


def is_kept_waiting(pod, reason):
    eventually(lambda: reason in pod.events())
    return pod.status()["phase"] == "Pending"


def test_pods_in_turn_each_start_on_their_own_function(tenant, node, plugin):
    first = tenant("first", {FUNCTION: "nlb3"}, with_init=True)
    assert started_on(first) == NLB3
    (init,) = first.status()["initContainerStatuses"]
    assert init["state"]["terminated"]["message"].strip() == NLB3
    second = tenant("second", {f"{FUNCTION}.main": NLB0}).wait_unschedulable()
    first.delete()
    assert started_on(second) == NLB0

    node.program("dfl-port.0", NLB3)  # as a reset of the card might
    second.crash()
    assert started_on(second) == NLB0
    (programmings,) = plugin.samples("fpgaplugin_programmings_total", result="success")
    assert programmings.value == 3


def test_a_pod_that_cannot_have_its_function_waits_and_says_why(tenant):
    unlisted = tenant("unlisted", {FUNCTION: "nlb3"}, regions=0, with_init=True)
    assert is_kept_waiting(unlisted, "the kubelet names no pod that has dfl-fme.0")
    unlisted.delete()
    assert is_kept_waiting(tenant("rejected", {FUNCTION: "bad"}), "reconfig CRC error")


@pytest.fixture
def shared_volume(cluster, node):
    """What a storage class would provide. The rig has none, so a folder stands behind it."""
    spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "10Gi"}}
    spec["hostPath"] = {"path": str(node.root / "volume"), "type": "DirectoryOrCreate"}
    metadata = {"name": "shared"}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
    )
    yield
    kubectl("delete", "-n", "fpgaplugin", "pvc/bitstreams", "serviceaccount/ci", "--wait=false")


def test_ci_publishes_a_rebuild_as_the_manual_says(cluster, node, plugin, shared_volume, tmp_path):
    set_up, ship = blocks("docs/publishing.md")
    node.plug()
    plugin.install()
    follow(set_up)

    kubeconfig = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    token = kubectl("-n", "fpgaplugin", "create", "token", "ci").strip()
    kubeconfig["users"][0]["user"] = {"token": token}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))

    def as_ci(script):
        return follow(script, tmp_path, KUBECONFIG=tmp_path / "kubeconfig")

    def publish(body):
        build = gbs(NLB3, "nlb_400", body=body)
        (tmp_path / "compress.gbs").write_bytes(build)
        payload = hashlib.sha256(bytes.fromhex(NLB3) + body).hexdigest()
        assert f"compress@sha256:{payload[:12]} is installed" in as_ci(ship)
        return f"dfl-port.0 has compress@sha256:{payload}"

    def start(name):
        return cluster.create_pod(name, {REGION: 1}, annotations={FUNCTION: "compress"}).wait()

    first_build = publish(b"first")
    first = start("first")
    eventually(lambda: first.events("FPGAFunctionLoaded"), first_build)

    second_build = publish(b"second")
    with pytest.raises(CommandError, match="so it was not installed"):
        as_ci("head -c -1 compress.gbs >cut\n" + ship.replace("< compress.gbs", "< cut"))
    first.delete()
    second = start("second")
    eventually(lambda: second.events("FPGAFunctionLoaded"), second_build)
    (programmings,) = plugin.samples("fpgaplugin_programmings_total", result="success")
    assert programmings.value == 2

    for command in (f"exec {plugin.pod.name} -- true", "run intruder --image=any"):
        with pytest.raises(CommandError, match="Forbidden"):
            as_ci(f"kubectl -n fpgaplugin {command}")


def test_an_annotation_that_nothing_acts_on_is_reported(cluster, node, plugin):
    node.plug()
    plugin.install(mode="region", publish={"events": True})
    pod = cluster.create_pod("tenant", {REGION: 1}, annotations={FUNCTION: "nlb3"}).wait()
    eventually(lambda: "programming is off on this node" in pod.events("FPGAFunctionIgnored"))
