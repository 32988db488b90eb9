import os
import tempfile

import pytest

from fpgaplugin.sim import SimulatedNode
from tests.e2e.chart import output
from tests.e2e.cluster.kubernetes import Cluster, eventually
from tests.e2e.cluster.release import Release
from tests.e2e.cluster.simulated import MAJOR


@pytest.fixture(scope="session")
def image():
    if not {"CLUSTER_NODE", "E2E_IMAGE_ARCHIVE"} <= os.environ.keys():
        pytest.exit("these tests need their rig: use `tests/e2e/run cluster`", returncode=2)
    output("cluster-import", os.environ["E2E_IMAGE_ARCHIVE"])


@pytest.fixture
def cluster(image):
    cluster = Cluster()
    yield cluster
    cluster.kubelet("start")
    cluster.delete_applied()
    eventually(lambda: [p["metadata"]["name"] for p in cluster.get("/api/v1/pods")["items"]], [])
    eventually(cluster.allocatable, {})


@pytest.fixture
def node(image):
    # The rig's /run is its own, and goes when the rig does.
    return SimulatedNode.create(tempfile.mkdtemp(prefix="node-", dir="/run"), char_major=MAJOR)


@pytest.fixture
def plugin(cluster, node):
    release = Release(cluster, node.root)
    yield release
    # A pod with a DRA claim cannot finish terminating once its driver has gone.
    if (cluster.get("/apis/resource.k8s.io/v1/resourceclaims") or {}).get("items"):
        cluster.kubelet("start")
        cluster.delete_applied()
        eventually(cluster.pods, [])
    release.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "CLUSTER_NODE" in os.environ:
        for command in (
            "kubectl get pods -A",
            "kubectl get events -A --sort-by=.lastTimestamp | tail -n 25",
            "kubectl logs -n fpgaplugin daemonset/fpgaplugin --all-containers --tail=60",
        ):
            report.sections.append((command, output("sh", "-c", f"({command}) 2>&1 || true")))
    return report
