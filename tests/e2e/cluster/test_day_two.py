"""Non-root pods, renumbered nodes, cleaning, maintenance, reboots and cards that go missing."""

import os

import pytest

from fpgaplugin.sim.upkeep import journal
from tests.e2e.chart import CommandError, output
from tests.e2e.cluster.kubernetes import RESTRICTED, eventually
from tests.e2e.cluster.simulated import FUNCTION, usable_nodes

NON_ROOT = {"securityContext": RESTRICTED}


@pytest.mark.oldest_kubernetes
def test_with_cdi_a_non_root_container_restarts_on_its_own_card(cluster, node, plugin):
    own = node.plug(slot=0)
    plugin.install(cdi=True)
    pod = cluster.create_pod("tenant", {FUNCTION: 1}, container=NON_ROOT).wait()
    assert usable_nodes(pod) == {"dfl-port.0"}

    node.unplug(own)
    stranger = node.plug(slot=1)
    eventually(lambda: plugin.samples("fpgaplugin_device_info", card=stranger, device="dfl-port.0"))
    pod.kill()
    eventually(lambda: "unresolvable CDI devices" in pod.events())

    node.plug(slot=0)
    eventually(lambda: (c := pod.container())["restartCount"] and c["ready"])
    assert usable_nodes(pod) == {"dfl-port.1"}
    assert plugin.faults() == {"dfl-port.1": "held"}


def test_without_cdi_the_card_on_a_stale_path_is_withheld(cluster, node, plugin):
    own = node.plug(slot=0)
    plugin.install()
    pod = cluster.create_pod("tenant", {FUNCTION: 1}, container=NON_ROOT).wait()
    with pytest.raises(CommandError, match="Permission denied"):
        pod.exec("cat", "/dev/dfl-port.0")

    node.unplug(own)
    stranger = node.plug(slot=1)
    eventually(
        lambda: plugin.samples("fpgaplugin_device_healthy", card=stranger, reason="stale-path")
    )
    eventually(cluster.allocatable, {})

    pod.delete()
    eventually(cluster.allocatable, {FUNCTION: 1})


def test_the_next_pod_starts_only_after_a_reset(cluster, node, plugin):
    def tenant(name):
        """It prints what had been done to the card when it started."""
        main = {"command": ["sh", "-c", "cat /node/sys/simulated/journal; exec sleep 3600"]}
        main["volumeMounts"] = [{"name": "node", "mountPath": "/node", "readOnly": True}]
        spec = {"volumes": [{"name": "node", "hostPath": {"path": str(node.root)}}]}
        return cluster.create_pod(name, {FUNCTION: 1}, container=main, spec=spec)

    reset = "reset dfl-port.0"
    node.plug()
    plugin.install(clean="reset")
    first = tenant("first").wait()
    assert eventually(first.logs).splitlines() == [reset]
    first.crash()
    assert journal(node) == [reset]

    second = tenant("second").wait_unschedulable()
    first.delete()
    assert eventually(second.wait().logs).splitlines() == [reset, reset]
    eventually(lambda: "dfl-port.0 was reset" in second.events("FPGAReset"))


def test_cordon_drain_and_uncordon(cluster, node, plugin):
    card = node.plug()
    plugin.install()
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    node.plug()
    eventually(cluster.allocatable, {FUNCTION: 2})

    plugin.run("cordon", card, "--reason", "new shell")
    eventually(cluster.allocatable, {FUNCTION: 1})
    with pytest.raises(CommandError, match="not drained: held by default/holder/main"):
        plugin.run("drain", card, "--timeout", "1s")

    holder.delete()
    plugin.restart()
    assert plugin.faults() == {"dfl-port.0": "cordoned"}
    assert "new shell" in plugin.run("list", "-o", "json")
    assert f"{card} is drained" in plugin.run("drain", card, "--timeout", "90s")

    plugin.run("uncordon", card)
    eventually(cluster.allocatable, {FUNCTION: 2})


def test_reboot_with_a_late_driver_and_a_card_that_stays_away(cluster, node, plugin):
    def presence():
        return {s.labels["card"]: s.value for s in plugin.samples("fpgaplugin_card_present")}

    def running():
        return [pod for pod in cluster.pods() if pod.status().get("phase") == "Running"]

    late, lost = node.plug(slot=0), node.plug(slot=1)
    plugin.install()
    cluster.apply(deployment({FUNCTION: 1}))
    (before,) = eventually(running)

    cluster.kubelet("stop", "KILL")
    for task in output("ctr", "tasks", "list", "--quiet").split():
        # Killing a sandbox can take its containers along before their turn.
        output("sh", "-c", f"ctr tasks kill --signal=KILL {task} || true")
    eventually(lambda: "RUNNING" not in output("ctr", "tasks", "list"))
    node.unplug(late)
    node.unplug(lost)
    cluster.kubelet("start")

    eventually(lambda: before.status().get("reason"), "UnexpectedAdmissionError")
    eventually(lambda: (c := plugin.pod.container())["restartCount"] and c["ready"])
    assert presence() == {late: 0, lost: 0}

    node.plug(slot=0)
    (after,) = eventually(running)
    assert usable_nodes(after) == {"dfl-port.0"}
    assert presence() == {late: 1, lost: 0}
    assert lost in plugin.run("list", "-o", "json")

    plugin.run("forget", lost)
    eventually(presence, {late: 1})


def deployment(limits):
    main = {"name": "main", "image": os.environ["CLUSTER_IMAGE"], "resources": {"limits": limits}}
    labels = {"app": "tenant"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [main]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "tenant"},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }
