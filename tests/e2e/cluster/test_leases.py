"""Leases stand through all that makes a real kubelet leave a holder out, and end after it."""

import os
import signal
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from fpgaplugin.sim import NLB3
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.simulated import FUNCTION, OTHER_FUNCTION, usable_nodes
from tests.e2e.cluster.test_dra import claiming_pod, example, offered
from tests.support.metrics import Scrape

# It ignores SIGTERM, and so runs until it is killed.
STUBBORN = {"command": ["sh", "-c", "trap '' TERM; sleep inf & wait; wait"]}
CGROUPS = "/sys/fs/cgroup/pids" if os.path.isdir("/sys/fs/cgroup/pids") else "/sys/fs/cgroup"


@contextmanager
def api_server_away():
    pid = int(Path(os.environ["CLUSTER_DIR"], "kube-apiserver.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def watcher(plugin):
    """Reads the plugin's metrics with no help from the API server."""
    url = f"http://{plugin.pod.status()['podIP']}:9464/metrics"

    def scrape():
        with urllib.request.urlopen(url, timeout=60) as response:
            return Scrape(response.read().decode())

    return scrape


def reasons(scrape):
    return {s.labels["card"]: s.labels.get("reason") for s in scrape.series("device_healthy")}


def throughout(seconds, observe, expected):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert observe() == expected
        time.sleep(0.5)


def force_delete(pod):
    """As people do it: once it is stuck in Terminating. It keeps its whole grace period then."""
    kubectl("delete", "pod", pod.name, "--wait=false")
    eventually(lambda: "Stopping container" in pod.events())
    kubectl("delete", "pod", pod.name, "--force")


def swap_numbers(node, first, second):
    node.unplug(first), node.unplug(second)
    node.plug(slot=1), node.plug(slot=0)


def test_a_kubelet_that_restarts_without_its_api_server_frees_nothing(
    cluster, node, plugin, monkeypatch, tmp_path
):
    renumbered, reprogrammed = node.plug(slot=0), node.plug(slot=1, function=NLB3)
    plugin.install(cdi=True)
    holders = [
        cluster.create_pod(name, {resource: 1}).wait()
        for name, resource in (("one", FUNCTION), ("two", OTHER_FUNCTION))
    ]
    scrape, held = watcher(plugin), {renumbered: "held", reprogrammed: "held"}
    swap_numbers(node, renumbered, reprogrammed)
    eventually(lambda: reasons(scrape()), held)
    eventually(cluster.allocatable, {})  # or the scheduler keeps the old count through the outage
    rival = cluster.create_pod("rival", {FUNCTION: 1}).wait_unschedulable()

    # A static pod is listed all the same, and must not pass for a sign of the API server.
    container = {"name": "main", "image": os.environ["CLUSTER_IMAGE"]}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    static = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": spec}
    (tmp_path / "static.yaml").write_text(yaml.safe_dump(static))
    try:
        with api_server_away():
            monkeypatch.setenv("CLUSTER_KUBELET_ARGS", f"--pod-manifest-path={tmp_path}")
            cluster.kubelet("restart")
            eventually(lambda: scrape().value("pod_resources_up"), 1)
            throughout(45, lambda: reasons(scrape()), held)
        eventually(lambda: f"static-{cluster.node_name}" in [pod.name for pod in cluster.pods()])
        assert [pod.status()["phase"] for pod in (*holders, rival)] == ["Running"] * 2 + ["Pending"]
    finally:
        (tmp_path / "static.yaml").unlink()

    holders[0].delete()
    assert rival.wait().environment()["FPGA_PCI_ADDRESSES"] == renumbered
    assert reasons(scrape())[reprogrammed] == "held"


def test_a_pod_that_ends_while_the_kubelet_is_down_frees_its_card(cluster, node, plugin):
    node.plug()
    plugin.install()
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    node.program("dfl-port.0", NLB3)
    eventually(plugin.faults, {"dfl-port.0": "held"})

    cluster.kubelet("stop")
    kubectl("delete", "pod", holder.name, "--force")
    cluster.kubelet("start")

    eventually(cluster.allocatable, {OTHER_FUNCTION: 1})


def test_an_init_containers_card_is_held_even_by_a_plugin_that_did_not_grant_it(
    cluster, node, plugin
):
    card = node.plug()
    plugin.install(stateDir="")
    setup = {"name": "setup", "image": os.environ["CLUSTER_IMAGE"]}
    setup["resources"] = {"limits": {FUNCTION: 1}}
    holder = cluster.create_pod("holder", spec={"initContainers": [setup]})
    eventually(lambda: holder.status().get("initContainerStatuses", [{}])[0].get("started"))

    node.program("dfl-port.0", NLB3)
    plugin.restart()
    scrape = watcher(plugin)
    throughout(12, lambda: reasons(scrape()), {card: "held"})
    assert "does not name init containers" in plugin.run("list")

    holder.delete()
    eventually(cluster.allocatable, {OTHER_FUNCTION: 1})


def test_a_grant_by_path_from_before_cdi_keeps_its_path(cluster, node, plugin):
    own = node.plug(slot=0)
    plugin.install(stateDir="")
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    other = node.plug(slot=1)

    plugin.install(stateDir="", cdi=True)
    swap_numbers(node, own, other)

    eventually(lambda: reasons(watcher(plugin)()), {other: "stale-path", own: None})
    holder.delete()
    eventually(cluster.allocatable, {FUNCTION: 2})


def test_a_force_deleted_pod_keeps_its_card_for_as_long_as_it_runs(cluster, node, plugin):
    node.plug()
    plugin.install(cgroupDir=CGROUPS)
    grace = {"terminationGracePeriodSeconds": 300}
    holder = cluster.create_pod("holder", {FUNCTION: 1}, container=STUBBORN, spec=grace).wait()
    eventually(lambda: plugin.samples("fpgaplugin_device_holder", holder_pod="holder"))
    task = holder.container()["containerID"].removeprefix("containerd://")

    force_delete(holder)
    eventually(plugin.faults, {"dfl-port.0": "held"})
    eventually(cluster.allocatable, {})
    successor = cluster.create_pod("successor", {FUNCTION: 1}).wait_unschedulable()
    assert "force-deleted" in plugin.run("list")

    holder.kill(task)
    assert usable_nodes(successor.wait()) == {"dfl-port.0"}


def test_so_does_its_claim_although_the_kubelet_unprepares_it(cluster, node, plugin):
    card = node.plug(function=NLB3)
    plugin.install(api="dra", cgroupDir=CGROUPS)
    grace = {"terminationGracePeriodSeconds": 300}
    template = example("selected")[0]
    holder = claiming_pod(cluster, "holder", template, container=STUBBORN, spec=grace).wait()
    task = holder.container()["containerID"].removeprefix("containerd://")
    scrape = watcher(plugin)

    force_delete(holder)
    eventually(lambda: scrape().value("dra_prepared_claims"), 0, timeout=200)
    eventually(lambda: offered(cluster), {})
    successor = claiming_pod(cluster, "successor", template).wait_unschedulable()
    assert reasons(scrape()) == {card: "held"}

    holder.kill(task)
    assert usable_nodes(successor.wait()) == {"dfl-port.0"}
