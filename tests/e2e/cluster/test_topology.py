"""Close cards for a pod, and what the plugin tells the cluster."""

import json

import pytest

from tests.e2e.chart import CommandError
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.release import NAME
from tests.e2e.cluster.simulated import FUNCTION, REGION

EVERYTHING = {"labels": True, "topology": True, "events": True}
ANNOTATION = "fpgaplugin.io/topology"
MODE = "fpga.intel.com/device-plugin-mode"


@pytest.fixture
def ours(cluster):
    """Reads the Node's labels or annotations under our prefix, and removes them afterwards."""

    def read(part="labels"):
        found = cluster.node()["metadata"].get(part, {})
        return {key: value for key, value in found.items() if key.startswith("fpgaplugin.io/")}

    yield read
    left = {"labels": dict.fromkeys(read()), "annotations": dict.fromkeys([ANNOTATION, MODE])}
    kubectl(
        "patch", "node", cluster.node_name, "--type=merge", "-p", json.dumps({"metadata": left})
    )


def test_a_pod_gets_the_two_cards_under_one_switch(cluster, node, plugin):
    cards = {slot: node.plug(slot=slot) for slot in (0, 2, 4, 5, 7)}
    plugin.install()
    eventually(cluster.allocatable, {FUNCTION: 5})
    pod = cluster.create_pod("pair", {FUNCTION: 2}).wait()
    assert set(pod.environment()["FPGA_PCI_ADDRESSES"].split(",")) == {cards[4], cards[5]}
    assert json.loads(plugin.run("topology", "-ojson"))["distances"][cards[4]][cards[5]] == "switch"


def test_labels_follow_a_hot_plug_and_a_fault_reaches_the_pod(ours, cluster, node, plugin):
    plugin.install(publish=EVERYTHING)
    selector = {"nodeSelector": {"fpgaplugin.io/vendor.intel": "true"}}
    selective = cluster.create_pod("selective", spec=selector).wait_unschedulable()

    card = node.plug()
    selective.wait()
    assert ours()["fpgaplugin.io/count"] == "1"
    assert card in ours("annotations")[ANNOTATION]

    cluster.create_pod("holder", {FUNCTION: 1}).wait()
    eventually(lambda: plugin.samples("fpgaplugin_device_holder", holder_pod="holder"))
    node.fault(card, "fatal")
    failed = f"dfl-port.0 on {card} has failed (fatal-error"
    eventually(lambda: failed in kubectl("describe", "pod", "holder"))
    assert failed in kubectl("describe", "node", cluster.node_name)
    assert "FPGAFailed" not in kubectl("describe", "pod", "selective")
    node.heal(card)
    eventually(lambda: "FPGARecovered" in kubectl("describe", "pod", "holder"))

    node.unplug(card)
    eventually(lambda: ours() | ours("annotations"), {})
    cluster.create_pod("too-late", spec=selector).wait_unschedulable()


def test_the_policy_keeps_a_pod_to_its_own_node_and_keys(ours, cluster, plugin):
    plugin.install(publish=EVERYTHING)
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}})
    own = cluster.node_name
    # Like the token that the kubelet mounts in the plugin's pod, and like one made for no pod.
    mint = ["create", "token", NAME, "-n", NAME, "--duration=10m"]
    bound = kubectl(*mint, "--bound-object-kind=Pod", f"--bound-object-name={plugin.pod.name}")
    unbound = kubectl(*mint)

    def refusal(*command, stdin=None, token=bound):
        try:
            kubectl(f"--token={token.strip()}", *command, "--dry-run=server", stdin=stdin)
        except CommandError as error:
            return str(error)
        return ""

    def patch(name, change, **options):
        return refusal("patch", "node", name, "--type=merge", "-p", json.dumps(change), **options)

    label = {"metadata": {"labels": {"fpgaplugin.io/count": "9"}}}
    eventually(lambda: "only the Node that it runs on" in patch("other", label))
    assert patch(own, label) == ""
    assert "only the Node that it runs on" in patch(own, label, token=unbound)
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "0"}
    for change in (
        {"metadata": {"labels": {"fpgaplugin.io/enabled": "true"}}},
        {"metadata": {"labels": {"kubernetes.io/os": None}}},
        {"metadata": {"labels": {"kubernetes.io/os": "plan9"}}},
        {"metadata": {"annotations": {MODE: "region"}}},
        {"metadata": {"finalizers": ["example.com/keep"]}},
        {"metadata": {"ownerReferences": [owner]}},
        {"spec": {"unschedulable": True}},
    ):
        assert "only its own labels and annotation" in patch(own, change), change

    def event(about, host):
        body = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "probe"}}
        body["involvedObject"] = {"kind": "Node", "name": about}
        body["source"] = {"component": "fpgaplugin", "host": host}
        return refusal("create", "-f-", stdin=json.dumps(body))

    eventually(lambda: "only in its own name" in event("other", own))
    assert "only in its own name" in event(own, "other")
    assert event(own, own) == ""


def test_the_nodes_annotation_outranks_the_mode(ours, cluster, node, plugin):
    node.plug()
    kubectl("annotate", "node", cluster.node_name, f"{MODE}=region")
    plugin.install(mode="af", nodeModeAnnotation=True)
    eventually(cluster.allocatable, {REGION: 1})
