import asyncio

import pytest

from fpgaplugin.kube import uninstall
from fpgaplugin.kube.uninstall import ClaimsInUse, Uninstaller
from tests.support.waiting import eventually

LABELS = {"zone": "a", "fpgaplugin.io/group": "next"}
OURS = {"fpgaplugin.io/present": "true", "fpgaplugin.io/model.U55C": "true"}


@pytest.fixture
def uninstaller(server, api, monkeypatch):
    monkeypatch.setattr(uninstall, "_STOP_INTERVAL", 0.01)
    server.put("daemonsets", {"metadata": {"name": "fpgaplugin", "namespace": "ours"}})
    for name in ("node-1", "node-2"):
        metadata = {"labels": LABELS | OURS, "annotations": {"fpgaplugin.io/topology": "{}"}}
        server.put("nodes", {"metadata": {"name": name, **metadata}})
    return Uninstaller(api, "ours", ["fpgaplugin", "fpgaplugin-gone"], say=lambda text: None)


def put_daemon(server, namespace, node, app="fpgaplugin"):
    metadata = {"name": app, "namespace": namespace, "labels": {"app.kubernetes.io/name": app}}
    metadata["ownerReferences"] = [{"name": app}]
    server.put("pods", {"metadata": metadata, "spec": {"nodeName": node}})


def put_claim(server, name, driver="fpga.fpgaplugin.io", pods=()):
    status = {"allocation": {"devices": {"results": [{"driver": driver}]}}}
    status["reservedFor"] = [{"name": pod} for pod in pods]
    server.put("resourceclaims", {"metadata": {"name": name, "namespace": "a"}, "status": status})


def labels(server, node):
    return server.get("nodes", node)["metadata"]["labels"]


async def test_only_pods_with_our_claims_stop_it_and_then_nothing_changes(server, uninstaller):
    server.put("resourceclaims", {"metadata": {"name": "pending", "namespace": "a"}})
    put_claim(server, "gpu", "gpu.example.com", ["trainer"])
    put_claim(server, "idle")
    put_claim(server, "fpga", pods=["one", "two"])
    with pytest.raises(ClaimsInUse, match=": a/one, a/two; nothing was removed"):
        await uninstaller.run(claims=True)
    assert {request.verb for request in server.requests} == {"list"}

    server.remove("resourceclaims", "fpga", "a")
    await uninstaller.run(claims=True)
    assert server.all("daemonsets") == []


async def test_labels_go_after_the_daemons_and_a_late_claim_is_reported(server, uninstaller):
    put_daemon(server, "ours", "node-1")
    put_daemon(server, "theirs", "node-2")
    put_daemon(server, "theirs", "node-1", app="exporter")
    running = asyncio.create_task(uninstaller.run(claims=True))
    await eventually(lambda: len(server.seen("list", "pods")) > 2)
    assert labels(server, "node-1") == LABELS | OURS

    put_claim(server, "late", pods=["one"])
    server.remove("pods", "fpgaplugin", "ours")
    with pytest.raises(ClaimsInUse, match="a/one; they began as the driver stopped"):
        await running
    assert (labels(server, "node-1"), labels(server, "node-2")) == (LABELS, LABELS | OURS)
    assert server.get("nodes", "node-1")["metadata"]["annotations"] == {}


async def test_a_node_that_is_down_does_not_hold_it_up(server, uninstaller, monkeypatch):
    monkeypatch.setattr(uninstall, "_STOP_PATIENCE", 0.05)
    put_daemon(server, "ours", "node-1")
    await uninstaller.run(claims=False)
    assert labels(server, "node-1") == LABELS
    assert server.seen("list", "resourceclaims") == []
