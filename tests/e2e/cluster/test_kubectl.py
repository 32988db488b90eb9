"""`kubectl fpga` under real RBAC, run by the real kubectl."""

import asyncio
import json
import os
import socket
import tempfile

import pytest

from fpgaplugin.config import Config
from fpgaplugin.kube.api import ApiClient, ApiError
from fpgaplugin.kube.kinds import CONFIG_MAP
from fpgaplugin.sim import INTERFACE, SimulatedNode
from tests.bitstreams.files import fill
from tests.e2e.cluster.fleet import Person, add_node, further_node, node_address, with_no_routes
from tests.e2e.cluster.kubernetes import Pod, eventually, kubectl
from tests.e2e.cluster.simulated import REGION

DRIVER = "fpga.fpgaplugin.io"
U55C = "example.com/u55c"
# Nothing that the tenant is shown may have this in it.
RIVAL = "rival"


def make(kind, name, namespace=None, version="v1", **more):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": metadata | more.pop("meta", {}),
        **more,
    }


def pod_spec(limits=None, **more):
    main = {"name": "main", "image": os.environ["CLUSTER_IMAGE"]}
    containers = [main | {"resources": {"limits": limits or {}}}]
    return {"containers": containers, "terminationGracePeriodSeconds": 1, **more}


def pod(name, namespace, limits=None, meta=None, **more):
    return make("Pod", name, namespace, spec=pod_spec(limits, **more), meta=meta or {})


@pytest.fixture
def install(cluster, plugin, request):
    """Returns the namespaces of a tenant with the `edit` role and of its rival, and the people."""
    own, other = (f"{team}-{request.node.name[-3:]}" for team in ("team", RIVAL))
    roles = "tenants", "viewers", "operators"
    subjects = {
        role: [{"kind": "ServiceAccount", "name": role, "namespace": own}] for role in roles
    }
    rbac = "rbac.authorization.k8s.io"
    edit = {"apiGroup": rbac, "kind": "ClusterRole", "name": "edit"}
    cluster.apply(
        *(make("Namespace", name) for name in (own, other)),
        *(make("ServiceAccount", name, own) for name in roles),
        make("RoleBinding", "edit", own, f"{rbac}/v1", roleRef=edit, subjects=subjects["tenants"]),
    )

    def installed(**values):
        plugin.install(kubectl=subjects, publish={"events": True}, **values)
        return own, other, *(Person(role, own) for role in roles)

    yield installed
    # A pod with a claim cannot finish terminating once its driver has gone.
    cluster.delete_applied()
    eventually(lambda: cluster.pods(own) + cluster.pods(other), [])


def until_published(cluster, node, *states):
    def published():
        found = cluster.get(f"/api/v1/namespaces/fpgaplugin-catalog/configmaps/{node}")
        catalog = json.loads(found["data"]["catalog"]) if found else {"functions": None}
        return catalog["functions"] is not None and sorted(d["state"] for d in catalog["devices"])

    eventually(published, sorted(states))


async def overwrite_catalog(node, kubeconfig):
    async with ApiClient(Config(kubeconfig=kubeconfig)) as api:
        await api.patch(CONFIG_MAP, node, {"data": {"catalog": ""}}, "fpgaplugin-catalog")


def test_the_fleet_through_the_device_plugin_api(cluster, node, install):
    here, region = cluster.node_name, node.plug()
    alveo = node.plug("xrt")
    config = {
        "aliases": [{"name": U55C, "match": [alveo]}],
        "functions": [{"function": "nlb3", "namespaces": [f"{RIVAL}-api"]}],
    }
    store = {"bitstreamDir": str(fill(node.root / "store"))}
    own, other, tenant, viewer, operator = install(mode="region", config=config, programming=store)
    eventually(cluster.allocatable, {REGION: 1, U55C: 1})
    guarded = {"matchLabels": {"guarded": "yes"}}
    quota = {"hard": {f"requests.{REGION}": "1"}}
    job = {"template": {"spec": pod_spec({REGION: 1}, restartPolicy="Never")}}
    cluster.apply(
        pod(f"{RIVAL}-job", other, {U55C: 1}, {"labels": guarded["matchLabels"]}),
        make(
            "PodDisruptionBudget",
            "b",
            other,
            "policy/v1",
            spec={"minAvailable": 1, "selector": guarded},
        ),
        pod("barred", own, {REGION: 1}, {"annotations": {"fpgaplugin.io/function": "nlb3"}}),
        make("ResourceQuota", "fpgas", own, spec=quota),
    )
    holder = Pod(cluster, f"{RIVAL}-job", other).wait()
    cluster.apply(
        pod("busy", own, {U55C: 1}),
        pod("typo", own, {"example.com/u55": 1}),
        make("Job", "over", own, "batch/v1", spec=job),
    )
    far = SimulatedNode.create(tempfile.mkdtemp(prefix="far-", dir="/run"))
    hot = far.plug(fault="hot")

    with further_node(cluster, "far", 19464, far) as daemons_kubeconfig:
        until_published(cluster, here, "in-use", "in-use")
        until_published(cluster, "far", "overheated")

        # A tenant.
        resources = {each["name"]: each for each in tenant.read("get", "resources")["items"]}
        assert (resources[U55C]["total"], resources[U55C]["in_use"]) == (1, 1)
        assert [each["unusable"] for each in resources.values() if each["nodes"] == ["far"]] == [
            {"overheated": 1}
        ]
        functions = {
            each["name"]: each["fits"] for each in tenant.read("get", "functions")["items"]
        }
        assert (functions["nlb0"], "nlb3" in functions) == ([REGION], False)
        assert tenant.causes("busy") == {"busy": f"1 of 1 {U55C} is in use"}
        assert f"did you mean {U55C}?" in tenant.fpga("why", "typo")
        assert [*tenant.causes("barred")] == ["function-barred"]
        eventually(lambda: "exceeded quota" in kubectl("get", "events", "-n", own))
        assert "exceeded quota: fpgas" in tenant.causes("job/over")["quota"]
        for refused in (("get", "cards"), ("cordon", f"{here}/{alveo}")):
            assert "forbidden" in tenant.fpga(*refused, status=1)
        direct = "/api/v1/namespaces/fpgaplugin/pods/far:19464/proxy/metrics"
        assert "Forbidden" in tenant.kubectl("get", "--raw", direct).stderr
        assert U55C in tenant.kubectl("get", "cm", "-n", "fpgaplugin-catalog", "-oyaml").stdout
        assert RIVAL not in tenant.seen
        assert "forbidden" in tenant.fpga("why", holder.name, "-n", other, status=1)

        # A daemon writes no other node's catalog.
        with pytest.raises(ApiError, match="only the catalog of the node that it runs on"):
            asyncio.run(overwrite_catalog(here, daemons_kubeconfig))

        # A viewer, of a fleet in which one node refuses, one never answers and one has no routes.
        address = node_address(cluster)
        with socket.create_server((address, 19465)), with_no_routes(address, 19467):
            add_node(cluster, "older", 19467)
            add_node(cluster, "slow", 19465)
            add_node(cluster, "down", 19466)
            fleet = viewer.read("get", "cards")
            kubectl("delete", "pod", "-n", "fpgaplugin", "slow", "down", "older")
        marks = {each["node"]: each["reason"] for each in fleet["unanswered"]}
        assert marks == {"slow": "node-slow", "down": "node-down", "older": "older-release"}
        cards = {(card["node"], card["id"]): card for card in fleet["items"]}
        assert cards.keys() == {(here, region), (here, alveo), ("far", hot)}
        assert cards[here, alveo]["holds"][0]["pods"][0]["name"] == holder.name
        _, row = viewer.fpga("get", "cards", "-l", "rack=far").splitlines()
        assert (row.split()[:2], "overheated" in row) == (["far", hot], True)
        assert f"on:  far/{hot}" in viewer.fpga("doctor", status=1)
        serial = cards[here, alveo]["serial"]
        assert f"held by {other}/{holder.name}" in viewer.fpga("describe", "card", serial)
        assert "pods/exec" in viewer.fpga("cordon", serial, status=1)

        # An operator.
        drain = "drain", serial, "--evict", "--reason=new shell"
        assert "disruption budget" in operator.fpga(*drain, "--timeout=1s", status=1)
        eventually(lambda: "is being drained (cordoned: new shell)" in holder.events())
        assert "deletionTimestamp" not in holder.get()["metadata"]
        kubectl("delete", "pdb", "b", "-n", other)
        with viewer.watching("get", "cards", serial, "--no-headers") as shown:
            eventually(shown)
            assert f"{alveo} is drained" in operator.fpga(*drain, "--timeout=90s")
            eventually(holder.get, None)
            until_published(cluster, here, "cordoned", "in-use")
            assert [*tenant.causes("busy")] == ["cordoned"]
            eventually(lambda: holder.name not in shown()[-1])
            assert (holder.name in shown()[0], "cordoned" in shown()[-1]) == (True, True)
        operator.fpga("uncordon", f"{here}/{alveo}")
        Pod(cluster, "busy", own).wait()

    kubectl("delete", "node", "far")
    eventually(lambda: cluster.get("/api/v1/namespaces/fpgaplugin-catalog/configmaps/far"), None)


def test_a_tenant_learns_why_a_claim_waits_under_dra(cluster, node, install):
    node.plug()
    store = {"bitstreamDir": str(fill(node.root / "store"))}
    own, other, tenant, *_ = install(api="dra", mode="region", programming=store)

    def claiming(name, namespace, device_class=DRIVER, selector="true", function="nlb0"):
        exactly = {
            "deviceClassName": device_class,
            "selectors": [{"cel": {"expression": selector}}],
        }
        config = [{"opaque": {"driver": DRIVER, "parameters": {"function": function}}}]
        devices = {"requests": [{"name": "fpga", "exactly": exactly}], "config": config}
        template = {"spec": {"devices": devices}}
        made = pod(
            name, namespace, resourceClaims=[{"name": "c", "resourceClaimTemplateName": name}]
        )
        made["spec"]["containers"][0]["resources"]["claims"] = [{"name": "c"}]
        return make(
            "ResourceClaimTemplate", name, namespace, "resource.k8s.io/v1", spec=template
        ), made

    cluster.apply(*claiming(f"{RIVAL}-job", other, function="nlb3"))
    Pod(cluster, f"{RIVAL}-job", other).wait()
    interface = f'device.attributes["{DRIVER}"].interface == "{{}}"'
    quota = {"hard": {f"af.{DRIVER}.deviceclass.resource.k8s.io/devices": "0"}}
    cluster.apply(make("ResourceQuota", "fpgas", own, spec=quota))
    eventually(lambda: cluster.get(f"/api/v1/namespaces/{own}/resourcequotas/fpgas")["status"])
    cluster.apply(
        *claiming("busy", own, selector=interface.format(INTERFACE), function="nlb00"),
        *claiming("class", own, "fpga.fpgaplugin.com"),
        *claiming("selector", own, selector=interface.format(INTERFACE[:-1])),
        *claiming("over", own, f"af.{DRIVER}"),
    )
    until_published(cluster, cluster.node_name, "in-use")
    for name in ("busy", "class", "selector"):
        eventually(lambda name=name: Pod(cluster, name, own).status().get("resourceClaimStatuses"))
    eventually(lambda: "exceeded quota" in Pod(cluster, "over", own).events())

    totals = {each["name"]: each["total"] for each in tenant.read("get", "resources")["items"]}
    assert (totals[DRIVER], totals[f"region.{DRIVER}"], totals[f"af.{DRIVER}"]) == (1, 1, 0)
    busy = tenant.causes("busy")
    assert busy["busy"] == f"1 of 1 {DRIVER} is in use"
    assert busy["function-missing"].endswith("did you mean nlb0?")
    assert tenant.causes("class")["unknown-name"].endswith(f"did you mean {DRIVER}?")
    assert tenant.causes("selector")["no-match"].endswith(f"did you mean {INTERFACE}?")
    assert [*tenant.causes("over")] == ["quota"]
    assert INTERFACE in tenant.kubectl("get", "cm", "-n", "fpgaplugin-catalog", "-oyaml").stdout
    assert RIVAL not in tenant.seen
