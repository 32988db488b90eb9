"""The DRA driver, with the real scheduler, kubelet and runtime."""

import json
import os
from pathlib import Path

import pytest
import yaml

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from tests.e2e.chart import DEPLOY, CommandError
from tests.e2e.cluster.kubernetes import RESTRICTED, eventually, kubectl
from tests.e2e.cluster.release import NAME
from tests.e2e.cluster.simulated import FUNCTION, usable_nodes

DRIVER = "fpga.fpgaplugin.io"
CLAIM_SPEC = Path("/var/run/cdi/fpgaplugin.io-claim.json")
RECORDS = Path(f"/var/lib/kubelet/plugins/{DRIVER}/claims")


def slices(cluster):
    return cluster.get("/apis/resource.k8s.io/v1/resourceslices")["items"]


def offered(cluster):
    """The function of each device in the slices, by its card."""
    described = (device["attributes"] for s in slices(cluster) for device in s["spec"]["devices"])
    return {each["card"]["string"]: each["function"]["string"] for each in described}


def example(name):
    """An example's claim template and its job, the job with an image that the rig has."""
    template, job = yaml.safe_load_all((DEPLOY / f"examples/dra/{name}.yaml").read_text())
    job["spec"]["template"]["spec"]["containers"][0]["image"] = os.environ["CLUSTER_IMAGE"]
    return template, job


def claiming_pod(cluster, name, template, container=(), spec=()):
    cluster.apply(template)
    claim = {"name": "fpga", "resourceClaimTemplateName": template["metadata"]["name"]}
    main = {"resources": {"claims": [{"name": "fpga"}]}, "securityContext": RESTRICTED}
    spec = {"resourceClaims": [claim], **dict(spec)}
    return cluster.create_pod(name, container=main | dict(container), spec=spec)


def output_of(cluster, name):
    cluster.apply(*example(name))
    (pod,) = eventually(lambda: [p for p in cluster.pods() if p.name.startswith(f"fpga-{name}")])
    return pod.wait("Succeeded").logs().strip()


def test_claims_select_align_and_follow_the_cards(cluster, node, plugin):
    lone, near, beside = (node.plug(slot=slot) for slot in (0, 4, 5))
    plugin.install(api="dra")
    eventually(lambda: offered(cluster), {lone: NLB0, near: NLB0, beside: NLB0})
    pod = claiming_pod(cluster, "tenant", example("selected")[0]).wait_unschedulable()

    assert output_of(cluster, "aligned") == f"{near},{beside} are mine"

    late = node.plug(slot=8, function=NLB3)
    assert usable_nodes(pod.wait()) == {"dfl-port.3"}
    assert pod.environment()["FPGA_PCI_ADDRESSES"] == late
    eventually(lambda: plugin.samples("fpgaplugin_device_holder", card=late, holder_pod="tenant"))
    assert "tenant" in plugin.run("list", "-o", "json")

    node.fault(lone, "fatal")
    eventually(lambda: offered(cluster).keys(), {near, beside, late})


def test_a_claim_programs_its_device(cluster, node, plugin):
    card = node.plug()
    store = node.root / "bitstreams"
    store.mkdir()
    (store / "nlb3.gbs").write_bytes(gbs(NLB3, "nlb3"))
    plugin.install(api="dra", mode="region", programming={"bitstreamDir": str(store)})

    mistyped, _ = example("programmed")
    mistyped["metadata"]["name"] = "mistyped"
    mistyped["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"] = {"funtion": "nlb3"}
    pod = claiming_pod(cluster, "mistyped", mistyped)
    eventually(lambda: "unknown parameter 'funtion' in the claim" in pod.events())
    pod.delete()

    assert output_of(cluster, "programmed") == f"/dev/dfl-port.0 has {NLB3}"
    assert node.find(card).functions == [NLB3]
    eventually(lambda: offered(cluster), {card: NLB3})


def test_a_prepared_claim_outlasts_restarts_and_leaves_nothing(cluster, node, plugin):
    own = node.plug(slot=0, function=NLB3)
    plugin.install(api="dra")
    pod = claiming_pod(cluster, "tenant", example("selected")[0]).wait()

    uid = slices(cluster)[0]["metadata"]["uid"]
    cluster.kubelet("restart", signal="KILL")
    eventually(lambda: [s["metadata"]["uid"] != uid for s in slices(cluster)], [True])

    # It comes back to a card that has been renumbered, and to no specs, as after a reboot.
    for spec in CLAIM_SPEC.parent.glob("fpgaplugin.io-*"):
        spec.unlink()
    plugin.pod.kill()
    node.unplug(own)
    stranger = node.plug(slot=1)
    node.plug(slot=0, function=NLB3)
    eventually(lambda: offered(cluster), {own: NLB3, stranger: NLB0})
    pod.crash()
    assert usable_nodes(pod) == {"dfl-port.1"}
    assert pod.environment()["FPGA_DEVICE_NODES"] == "/dev/dfl-port.1"

    def registrations():
        return plugin.samples("fpgaplugin_registrations_total", result="success")[0].value

    before = eventually(registrations)
    plugin.pod.exec("sh", "-c", "kill -HUP 1")
    eventually(lambda: registrations() > before)

    assert CLAIM_SPEC.exists()
    pod.delete()
    assert not CLAIM_SPEC.exists()
    assert not list(RECORDS.iterdir())


def test_a_change_of_api_hands_no_port_out_twice(cluster, node, plugin):
    counted, claimed = node.plug(), node.plug(function=NLB3)
    plugin.install()
    cluster.create_pod("counted", {FUNCTION: 1}).wait()

    plugin.install(api="dra")
    eventually(plugin.faults, {node.ports(counted)[0]: "held"})
    eventually(lambda: offered(cluster), {claimed: NLB3})
    claiming_pod(cluster, "claiming", example("selected")[0]).wait()

    # With its pod's token, the driver may write only its own node's slices.
    bound = "--bound-object-kind=Pod", f"--bound-object-name={plugin.pod.name}"
    token = kubectl("create", "token", "-n", NAME, NAME, *bound).strip()

    def slice_of(node_name, pool):
        spec = slices(cluster)[0]["spec"] | {"nodeName": node_name}
        spec["pool"]["name"] = pool
        body = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "spec": spec}
        return body | {"metadata": {"name": "trial"}}

    def attempt(verb, body):
        return kubectl(f"--token={token}", verb, "--dry-run=server", "-f-", stdin=json.dumps(body))

    own, foreign = cluster.node_name, slice_of("another-node", "another-node")
    assert "created" in attempt("create", slice_of(own, own))
    with pytest.raises(CommandError, match="only the pool that is named after its node"):
        attempt("create", slice_of(own, "another-node"))
    with pytest.raises(CommandError, match="only the slices of the node that its pod runs on"):
        attempt("create", foreign)
    cluster.apply(foreign)
    with pytest.raises(CommandError, match="only the slices of the node that its pod runs on"):
        attempt("delete", foreign)
    kubectl("delete", "resourceslice/trial")

    plugin.install(cdi=True)
    eventually(plugin.faults, {node.ports(claimed)[0]: "held"})
    plugin.install(api="dra")  # without which the claim's pod could not end


def test_an_init_containers_card_returns_under_dra_once_its_pod_has_gone(cluster, node, plugin):
    card = node.plug()
    plugin.install()
    setup = {"name": "setup", "image": os.environ["CLUSTER_IMAGE"]}
    setup["resources"] = {"limits": {FUNCTION: 1}}
    holder = cluster.create_pod("holder", spec={"initContainers": [setup]})
    eventually(lambda: holder.status().get("initContainerStatuses", [{}])[0].get("started"))
    plugin.install(api="dra")
    eventually(plugin.faults, {node.ports(card)[0]: "held"})

    holder.delete()
    eventually(lambda: [*offered(cluster)], [card])
