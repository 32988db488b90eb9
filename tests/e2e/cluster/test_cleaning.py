"""A real kubelet starts no pod on a card that is dirty from another, and cleans none out."""

import os

from fpgaplugin.sim.upkeep import journal, memory
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.simulated import FUNCTION
from tests.e2e.cluster.test_leases import CGROUPS, STUBBORN, force_delete

# A cleaning lasts for as long as this file exists.
WAITING = "while [ -e /simulation/slow ]; do sleep 0.2; done"
SLOW = {"cleaning": [{"timeout": "5m", "commands": {"check": ["sh", "-c", WAITING]}}]}


def wipes(node):
    return sum(line.startswith("wipe") for line in journal(node))


def test_a_pod_is_wiped_out_for_its_namesake_and_never_for_itself(cluster, node, plugin):
    data = memory(node, node.plug())
    plugin.install(clean="wipe", cgroupDir=CGROUPS)
    setup = {"name": "setup", "image": os.environ["CLUSTER_IMAGE"], "command": ["true"]}
    with_init = {"initContainers": [setup | {"resources": {"limits": {FUNCTION: 1}}}]}
    pod = cluster.create_pod("tenant", {FUNCTION: 1}, spec=with_init).wait()
    data.write_bytes(b"secret")
    plugin.restart()
    pod.crash()
    assert (data.read_bytes(), wipes(node)) == (b"secret", 1)

    kubectl("delete", "pod", pod.name)
    pod = cluster.create_pod("tenant", spec=with_init).wait()
    assert (data.read_bytes(), wipes(node)) == (b"", 2)

    data.write_bytes(b"an init container's")
    kubectl("delete", "pod", pod.name)
    pod = cluster.create_pod("tenant", {FUNCTION: 1}).wait()
    assert (data.read_bytes(), wipes(node)) == (b"", 3)
    eventually(lambda: "was wiped" in pod.events("FPGAWiped"))


def test_a_pod_waits_out_a_force_deleted_one_a_long_cleaning_and_a_killed_plugin(
    cluster, node, plugin
):
    data, slow = memory(node, node.plug()), node.root / "slow"
    plugin.install(clean="wipe", cgroupDir=CGROUPS, config=SLOW)
    grace = {"terminationGracePeriodSeconds": 300}
    holder = cluster.create_pod("holder", {FUNCTION: 1}, container=STUBBORN, spec=grace).wait()
    task = holder.container()["containerID"].removeprefix("containerd://")
    data.write_bytes(b"secret")
    force_delete(holder)
    eventually(cluster.allocatable, {})
    successor = cluster.create_pod("successor", {FUNCTION: 1}).wait_unschedulable()
    assert (data.read_bytes(), wipes(node)) == (b"secret", 1)

    slow.touch()
    holder.kill(task)
    eventually(lambda: "the kubelet will try again" in successor.events(), timeout=120)
    assert (successor.status()["phase"], wipes(node)) == ("Pending", 2)

    plugin.pod.crash()
    eventually(lambda: wipes(node), 3)
    assert successor.status()["phase"] == "Pending"
    slow.unlink()
    successor.wait()
    assert (data.read_bytes(), wipes(node)) == (b"", 3)
