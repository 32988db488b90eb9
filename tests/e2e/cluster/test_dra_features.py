"""Health, status, taints, extended resources and quotas, with their feature gates on and off."""

import hashlib
import json
import uuid
from pathlib import Path

import pytest
import yaml

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from tests.e2e.chart import DEPLOY, CommandError
from tests.e2e.cluster.kubernetes import Cluster, eventually, kubectl
from tests.e2e.cluster.release import NAME
from tests.e2e.cluster.simulated import INTEL_REGION, usable_nodes
from tests.e2e.cluster.test_dra import DRIVER, claiming_pod, example, offered, output_of, slices

GATES = "ResourceHealthStatus", "DRADeviceTaints", "DRAExtendedResource"
API = "/apis/resource.k8s.io/v1"
CLAIMS = f"{API}/namespaces/default/resourceclaims"
ALIAS, ALIAS_CLASS = "example.com/u55c", f"u55c.example.com.{DRIVER}"
EVERYTHING = {"claimStatus": True, "taints": "evict", "repairNamespaces": ["default"]}


@pytest.fixture(scope="module", autouse=True)
def gates(image):
    Cluster().set_gates(**dict.fromkeys(GATES, True))
    yield
    Cluster().set_gates()


def claim_for(name, *requests, **more):
    devices = {"requests": [{"name": f"r{n}", **r} for n, r in enumerate(requests)], **more}
    header = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return header | {"metadata": {"name": name}, "spec": {"devices": devices}}


def of_class(name=DRIVER, **more):
    return {"exactly": {"deviceClassName": name, **more}}


def on_card(card):
    return of_class(
        selectors=[{"cel": {"expression": f'device.attributes["{DRIVER}"].card == "{card}"'}}]
    )


def pod_with(cluster, claim):
    """Before 1.35, health shows only where the pod calls a claim by the claim's own name."""
    cluster.apply(claim)
    name = claim["metadata"]["name"]
    spec = {"resourceClaims": [{"name": name, "resourceClaimName": name}]}
    return cluster.create_pod(
        name, container={"resources": {"claims": [{"name": name}]}}, spec=spec
    )


def health(pod):
    """Of each device, in the order of the claim."""
    entries = (
        r for s in pod.container().get("allocatedResourcesStatus", ()) for r in s["resources"]
    )
    return [r["health"] for r in entries if r["resourceID"].startswith("fpgaplugin.io/fpga=")]


def shown(cluster, name):
    return cluster.get(f"{CLAIMS}/{name}")["status"].get("devices", [])


def reasons(cluster, name):
    return [device["conditions"][0]["reason"] for device in shown(cluster, name)]


def taints(cluster):
    """Of each listed device, by its card."""
    return {
        d["attributes"]["card"]["string"]: [(t["value"], t["effect"]) for t in d.get("taints", ())]
        for each in slices(cluster)
        for d in each["spec"]["devices"]
    }


def as_plugin(plugin, method, path, body):
    """The answer to a dry run with the token of the plugin's pod."""
    bound = "--bound-object-kind=Pod", f"--bound-object-name={plugin.pod.name}"
    token = kubectl("create", "token", "-n", NAME, NAME, *bound).strip()
    return plugin.cluster.try_as(token, method, path, body)


def patch_status(plugin, claim, status):
    return as_plugin(plugin, "PATCH", f"{CLAIMS}/{claim}/status", {"status": status})


def forget_resources(cluster, names):
    """A 1.34 node takes no such pod through DRA while its status lists the name, even at 0."""
    cluster.kubelet("stop")
    Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").unlink()
    gone = dict.fromkeys(names)
    patch = json.dumps({"status": {"capacity": gone, "allocatable": gone}})
    kubectl("patch", "node", cluster.node_name, "--subresource=status", "--type=merge", "-p", patch)
    cluster.kubelet("start")


def editor_of_claims(cluster):
    """The flag that makes kubectl a tenant who may patch claims, but not their status."""
    rbac = "rbac.authorization.k8s.io"
    header = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "claims"}}
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"], "verbs": ["*"]}
    role = {"apiGroup": rbac, "kind": "Role", "name": "claims"}
    binding = {"roleRef": role, "subjects": [{"kind": "User", "name": "tenant"}]}
    cluster.apply(
        header | {"kind": "Role", "rules": [rule]}, header | {"kind": "RoleBinding", **binding}
    )
    return "--as=tenant"


def stocked(node, *builds):
    store = node.root / "bitstreams"
    store.mkdir()
    for number, build in enumerate(builds):
        (store / f"{number}.gbs").write_bytes(build)
    return {"bitstreamDir": str(store)}


def test_a_card_fails_under_its_pod_and_goes_for_repair(cluster, node, plugin):
    first, second = node.plug(), node.plug()
    builds = [gbs(NLB3, "compress", body=body) for body in (b"old", b"new")]
    plugin.install(api="dra", mode="region", programming=stocked(node, *builds), dra=EVERYTHING)

    pinned = {"function": f"compress@sha256:{hashlib.sha256(builds[0]).hexdigest()[:12]}"}
    claim = claim_for(
        "tenant",
        on_card(first),
        on_card(second),
        constraints=[{"matchAttribute": "resource.kubernetes.io/numaNode"}],
        config=[{"requests": ["r0"], "opaque": {"driver": DRIVER, "parameters": pinned}}],
    )
    pod = pod_with(cluster, claim).wait()
    assert pod.environment()["FPGA_PCI_ADDRESSES"] == f"{first},{second}"
    eventually(lambda: health(pod), ["Healthy", "Healthy"])
    eventually(lambda: reasons(cluster, "tenant"), ["Prepared", "Prepared"])
    payload = hashlib.sha256(uuid.UUID(NLB3).bytes + b"old").hexdigest()
    assert [device["data"] for device in shown(cluster, "tenant")] == [
        {"function": "compress", "functionID": NLB3, "sha256": payload},
        {"functionID": NLB0},
    ]
    assert "Failure" not in patch_status(plugin, "tenant", {"devices": None})
    refusal = patch_status(plugin, "tenant", {"reservedFor": None})
    assert "only the status of its own node's devices" in refusal

    node.fault(first, "hot")
    eventually(lambda: health(pod), ["Unhealthy", "Healthy"])
    eventually(lambda: reasons(cluster, "tenant"), ["Overheated", "Prepared"])
    eventually(lambda: taints(cluster), {first: [("overheated", "NoSchedule")], second: []})
    assert "deletionTimestamp" not in pod.get()["metadata"]

    node.fault(first, "dead")
    eventually(pod.get, None)
    waiting = pod_with(cluster, claim_for("waiting", on_card(first))).wait_unschedulable()

    # Before 1.35, no toleration keeps a pod from being evicted. A cordon does.
    plugin.run("cordon", first)
    eventually(lambda: taints(cluster), {first: [("cordoned", "NoSchedule")], second: []})
    assert output_of(cluster, "repair") == f"repairing {first}"
    assert waiting.condition("PodScheduled")["status"] == "False"
    node.heal(first)
    plugin.run("uncordon", first)
    waiting.wait()


def test_a_device_plugins_manifests_and_a_quota(cluster, node, plugin):
    node.plug("xrt"), node.plug("xrt")
    other = node.plug("xrt", shell="xilinx_u250_gen3x16_xdma_shell_4_1")
    hooked, mapped = node.plug(), node.plug()
    values = {
        "mode": "region",
        "naming": "intel",
        "programming": stocked(node, gbs(NLB3, "nlb3")),
        "config": {"aliases": [{"name": ALIAS, "shell": "xilinx_u55c_*"}]},
    }
    plugin.install(**values)
    eventually(lambda: len(cluster.allocatable()), 3)
    (xilinx,) = cluster.allocatable().keys() - {ALIAS, INTEL_REGION}
    orchestrated = "fpga.intel.com/arria10.dcp1.2-nlb3-orchestrated"
    classes = [{"name": xilinx}, {"name": INTEL_REGION}]
    classes += [{"name": orchestrated, "from": INTEL_REGION, "function": "nlb3"}]
    plugin.install(api="dra", dra={"aliasClasses": True, "resourceClasses": classes}, **values)
    forget_resources(cluster, [xilinx, ALIAS, INTEL_REGION])

    annotation = {"fpgaplugin.io/function": "nlb3"}
    pods = [
        cluster.create_pod("xilinx", {xilinx: 1}),
        cluster.create_pod("aliased", {ALIAS: 1}),
        cluster.create_pod("mapped", {orchestrated: 1}),
        cluster.create_pod("annotated", {INTEL_REGION: 1}, annotations=annotation),
    ]
    assert [len(usable_nodes(pod.wait())) for pod in pods] == [1, 1, 1, 1]
    assert pods[0].environment()["FPGA_PCI_ADDRESSES"] == other
    assert node.find(hooked).functions == node.find(mapped).functions == [NLB3]

    # One of the two U55Cs is free, and the namespace has its share.
    quota, *policy = yaml.safe_load_all((DEPLOY / "examples/dra/quota.yaml").read_text())
    by_class = f"{ALIAS_CLASS}.deviceclass.resource.k8s.io/devices"
    quota["spec"]["hard"] = {f"requests.{ALIAS}": 1, by_class: 1}
    cluster.apply(quota, *policy)
    as_tenant = editor_of_claims(cluster)
    path = "/api/v1/namespaces/default/resourcequotas/fpga"
    eventually(lambda: [*cluster.get(path)["status"].get("used", {}).values()], ["1", "1"])

    def trial(*command, stdin=None):
        try:
            return kubectl(*command, "--dry-run=server", stdin=stdin)
        except CommandError as error:
            return str(error)

    def verdict(request):
        return trial("create", "-f-", stdin=json.dumps(claim_for("more", request)))

    # The API server takes in new policies once a second, so each of the two is awaited.
    uncounted = "only the FPGA classes that its quota fpga counts"
    eventually(lambda: uncounted in verdict(of_class()))
    choices = [{"name": "a", "deviceClassName": "nic"}, {"name": "b", "deviceClassName": DRIVER}]
    assert uncounted in verdict({"firstAvailable": choices})
    assert uncounted in verdict(of_class(f"region.{DRIVER}"))
    assert "exceeded quota" in verdict(of_class(ALIAS_CLASS))
    assert "created" in verdict(of_class("nic"))
    with pytest.raises(CommandError, match=f"exceeded quota: fpga, requested: requests.{ALIAS}"):
        cluster.create_pod("second", {ALIAS: 1})
    claim = pods[1].status()["extendedResourceClaimStatus"]["resourceClaimName"]
    patch = "patch", "resourceclaim", claim, "--type=merge", "-p"
    unprotect = *patch, '{"metadata": {"finalizers": null}}'
    eventually(lambda: "keeps its finalizer while it has an FPGA" in trial(*unprotect, as_tenant))
    assert "patched" in trial(*unprotect, "--as=system:kube-scheduler")
    assert "patched" in trial(*patch, '{"metadata": {"labels": {"team": "a"}}}', as_tenant)
    pods[0].delete()
    again = cluster.create_pod("again", {xilinx: 1})
    eventually(lambda: uncounted in again.condition("PodScheduled").get("message", ""))


def test_with_the_gates_closed_a_bad_card_is_left_out(cluster, node, plugin):
    sick, well = node.plug(fault="fatal"), node.plug(function=NLB3)
    config = {"aliases": [{"name": ALIAS, "function": NLB3}]}
    plugin.install(api="dra", dra=EVERYTHING | {"aliasClasses": True}, config=config)
    eventually(lambda: [*taints(cluster)], [sick, well])
    tainted = slices(cluster)[0]["spec"]

    cluster.set_gates(**dict.fromkeys([*GATES, "DRAResourceClaimDeviceStatus"], False))
    eventually(lambda: offered(cluster), {well: NLB3})
    body = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "spec": tainted}
    refusal = as_plugin(plugin, "POST", f"{API}/resourceslices", body | {"metadata": {"name": "x"}})
    assert "a faulty device must have a taint" in refusal
    assert json.loads(refusal)["code"] == 422

    cluster.create_pod("extended", {ALIAS: 1}).wait_unschedulable()
    claiming_pod(cluster, "repair", example("repair")[0]).wait_unschedulable()
    pod = pod_with(cluster, claim_for("tenant", of_class(ALIAS_CLASS))).wait()
    assert (usable_nodes(pod), health(pod), shown(cluster, "tenant")) == ({"dfl-port.1"}, [], [])
    node.fault(well, "dead")
    eventually(lambda: slices(cluster), [])
    assert "deletionTimestamp" not in pod.get()["metadata"]
    assert "gate DRADeviceTaints" in plugin.pod.logs()
