"""Handing out devices, and carrying on through restarts of the kubelet and the plugin."""

import pytest

from tests.e2e.cluster.kubernetes import eventually
from tests.e2e.cluster.simulated import FUNCTION, REGION, can_open, usable_nodes


@pytest.mark.oldest_kubernetes
def test_allocatable_follows_hot_plug_and_a_pod_waits_for_a_card(cluster, node, plugin):
    plugin.install()
    first = node.plug()
    eventually(cluster.allocatable, {FUNCTION: 1})
    running = cluster.create_pod("running", {FUNCTION: 1}).wait()
    assert running.environment()["FPGA_DEVICE_NODES"] == "/dev/dfl-port.0"
    waiting = cluster.create_pod("waiting", {FUNCTION: 1}).wait_unschedulable()

    plugin.pod.exec("sh", "-c", "kill -HUP 1")  # the rest goes through the socket's spare name
    eventually(lambda: f"registered {FUNCTION} on fpga-" in plugin.pod.logs())
    second = node.plug()
    assert usable_nodes(waiting.wait()) == {"dfl-port.1"}

    node.unplug(second)
    eventually(cluster.allocatable, {FUNCTION: 1})
    node.unplug(first)
    eventually(cluster.allocatable, {})


@pytest.mark.parametrize(
    ("mode", "limits", "grants"),
    [
        ("af", {FUNCTION: 2}, [{"port.0", "port.1"}, {"port.2", "port.3"}]),
        ("region", {REGION: 1}, [{"port.0", "port.1"}, {"port.2", "port.3"}]),
        (
            "region-devel",
            {REGION: 1},
            [{"port.0", "port.1", "fme.0"}, {"port.2", "port.3", "fme.1"}],
        ),
    ],
    ids=["af", "region", "region-devel"],
)
def test_a_pod_opens_its_own_nodes_and_no_others(cluster, node, plugin, mode, limits, grants):
    node.plug(ports=2)
    node.plug(ports=2)
    plugin.install(mode=mode)
    pods = [cluster.create_pod(name, limits) for name in ("one", "two")]

    own = [usable_nodes(pod.wait()) for pod in pods]
    assert sorted(own, key=min) == [{f"dfl-{name}" for name in grant} for grant in grants]
    everything = list(node.dev.glob("dfl-*"))
    assert len(everything) == 6
    assert [can_open(pod, everything) for pod in pods] == own


@pytest.mark.oldest_kubernetes
def test_kubelet_restart_and_crash(cluster, node, plugin):
    node.plug()
    plugin.install()
    pods = [cluster.create_pod("before", {FUNCTION: 1}).wait()]

    for signal in ("TERM", "KILL"):
        cluster.kubelet("restart", signal)
        node.plug()  # the Node may still show the old count; only a new stream can raise it
        eventually(cluster.allocatable, {FUNCTION: len(pods) + 1})
        pods.append(cluster.create_pod(f"after-{signal.lower()}", {FUNCTION: 1}).wait())

    assert [usable_nodes(pod) for pod in pods] == [{f"dfl-port.{n}"} for n in range(3)]
    assert [pod.container()["restartCount"] for pod in (*pods, plugin.pod)] == [0] * 4


@pytest.mark.oldest_kubernetes
def test_plugin_kill_and_rolling_update(cluster, node, plugin):
    node.plug()
    plugin.install()
    pods = [cluster.create_pod("before", {FUNCTION: 1}).wait()]
    original = plugin.pod

    def update():
        plugin.install(podAnnotations={"example.com/revision": "2"})

    for name, disturb in (("after-kill", original.crash), ("after-update", update)):
        disturb()
        node.plug()
        eventually(cluster.allocatable, {FUNCTION: len(pods) + 1})
        pods.append(cluster.create_pod(name, {FUNCTION: 1}).wait())

    assert plugin.pod.name != original.name
    assert [usable_nodes(pod) for pod in pods] == [{f"dfl-port.{n}"} for n in range(3)]
    assert [pod.container()["restartCount"] for pod in pods] == [0] * 3
