"""One port, one holder, whatever the port comes to be called."""

from fpgaplugin.sim import NLB3
from tests.e2e.cluster.kubernetes import eventually
from tests.e2e.cluster.simulated import (
    FUNCTION,
    INTEL_FUNCTION,
    OTHER_FUNCTION,
    REGION,
    usable_nodes,
)


def test_a_held_port_is_not_free_under_its_new_function(cluster, node, plugin):
    node.plug()
    plugin.install()
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    labels = {"holder_namespace": "default", "holder_pod": "holder", "holder_container": "main"}
    eventually(lambda: plugin.samples("fpgaplugin_device_holder", device="dfl-port.0", **labels))
    # This pod would take the port if it showed as free for a moment.
    rival = cluster.create_pod("rival", {OTHER_FUNCTION: 1}).wait_unschedulable()

    node.program("dfl-port.0", NLB3)
    eventually(plugin.faults, {"dfl-port.0": "held"})
    eventually(cluster.allocatable, {})

    cluster.kubelet("restart")
    node.plug()  # once this one shows, the Node is up to date
    eventually(cluster.allocatable, {FUNCTION: 1})
    assert plugin.faults() == {"dfl-port.0": "held"}
    assert rival.condition("PodScheduled")["status"] == "False"

    holder.delete()
    assert usable_nodes(rival.wait()) == {"dfl-port.0"}


def test_a_swap_of_naming_or_mode_hands_nothing_out_twice(cluster, node, plugin):
    node.plug()
    plugin.install(stateDir="")  # so each new instance has only the kubelet's word
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    rivals = [
        cluster.create_pod("rival-by-name", {INTEL_FUNCTION: 2}),
        cluster.create_pod("rival-by-mode", {REGION: 2}),
    ]
    node.plug()

    plugin.install(stateDir="", naming="intel")
    eventually(cluster.allocatable, {INTEL_FUNCTION: 1})
    assert plugin.faults() == {"dfl-port.0": "held"}

    plugin.install(stateDir="", mode="region")
    eventually(cluster.allocatable, {REGION: 1})
    assert plugin.faults() == {"dfl-fme.0": "held"}

    assert [rival.condition("PodScheduled")["status"] for rival in rivals] == ["False"] * 2
    assert usable_nodes(cluster.create_pod("newcomer", {REGION: 1}).wait()) == {"dfl-port.1"}
    assert usable_nodes(holder) == {"dfl-port.0"}


def test_a_container_restarts_although_its_resource_is_no_longer_offered(cluster, node, plugin):
    # With programming on, the kubelet needs the plugin at once, and not only after five minutes.
    values = {"programming": {"bitstreamDir": str(node.root / "store")}}
    node.plug()
    plugin.install(**values)
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()

    plugin.install(naming="intel", **values)
    eventually(plugin.faults, {"dfl-port.0": "held"})
    holder.crash()
    assert usable_nodes(holder) == {"dfl-port.0"}
    assert cluster.allocatable() == {}

    holder.delete()
    eventually(cluster.allocatable, {INTEL_FUNCTION: 1})
