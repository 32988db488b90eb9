"""Programming under the real kubelet. The cards, and so the ioctl, are simulated."""

import os

import pytest

from fpgaplugin.sim import NLB0, NLB3
from tests.bitstreams.files import fill
from tests.e2e.cluster.kubernetes import eventually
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
