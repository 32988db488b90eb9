import socket
import subprocess
import sys

import pytest

from fpgaplugin.config import Config, ConfigError
from fpgaplugin.kube import api as api_module
from fpgaplugin.kube.api import NODE, POD, ApiClient, ApiError, Kind, has_access
from tests.support.api_server import ApiServer, write_kubeconfig

SLICE = Kind("ResourceSlice", "resourceslices", namespaced=False, group="resource.k8s.io")


async def failure(call):
    with pytest.raises(ApiError) as raised:
        await call
    return raised.value


async def test_an_object_goes_through_its_whole_life(api, server):
    made = await api.create(SLICE, {"metadata": {"name": "s"}, "spec": {"nodeName": "node-1"}})
    assert (made["apiVersion"], made["kind"]) == ("resource.k8s.io/v1", "ResourceSlice")
    await api.create(SLICE, {"metadata": {"name": "t"}, "spec": {"nodeName": "node-2"}})
    assert await api.list(SLICE, fields={"spec.nodeName": "node-1"}) == [made]

    await api.update(SLICE, made | {"spec": {"a": 1, "b": 2}})
    assert (await failure(api.update(SLICE, made))).status == 409
    assert (await api.patch(SLICE, "s", {"spec": {"a": None}}))["spec"] == {"b": 2}
    await api.delete(SLICE, "s")
    assert (await failure(api.get(SLICE, "s"))).status == 404


async def test_namespaced_objects(api, server):
    pod = await api.create(POD, {"metadata": {"name": "p", "namespace": "team"}})
    assert await api.get(POD, "p", "team") == pod
    assert await api.list(POD, fields={"metadata.name": "p"}) == [pod]
    assert await api.list(POD, "other", fields={"metadata.name": "p"}) == []


async def test_a_403_names_the_missing_permission(api, server):
    server.fail(403)
    error = await failure(api.delete(SLICE, "s"))
    assert "needs the permission 'delete' on 'resourceslices.resource.k8s.io'" in str(error)
    assert not error.transient


async def test_a_policys_403_is_not_blamed_on_a_permission(api, server):
    server.fail(403, body="ValidatingAdmissionPolicy 'p' denied request: not yours")
    message = str(await failure(api.patch(NODE, "node-1", {})))
    assert "not yours" in message
    assert "permission" not in message


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None)]
)
async def test_a_429_carries_its_retry_after(api, server, header, seconds):
    server.fail(429, headers={"Retry-After": header})
    error = await failure(api.get(NODE, "node-1"))
    assert (error.status, error.retry_after, error.transient) == (429, seconds, True)


async def test_silence_times_out(api, server):
    server.fail(None)
    error = await failure(api.get(NODE, "node-1", timeout=0.05))
    assert str(error) == "cannot get nodes/node-1: the API server did not answer in 0.05 s"


async def test_a_server_that_is_down_is_a_transient_error(root):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        write_kubeconfig(root / "config", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        async with ApiClient(Config(kubeconfig=root / "config")) as api:
            error = await failure(api.get(NODE, "node-1"))
    assert str(error).startswith("cannot get nodes/node-1: cannot reach the API server: ")
    assert error.transient


@pytest.mark.parametrize("status", [200, 302, 502])
@pytest.mark.parametrize("page", [b"<html>\x1b[2J\n" * 999, b"[1]"], ids=["html", "list"])
async def test_a_proxys_page_is_one_short_line(api, server, status, page):
    server.fail(status, body=page)
    message = str(await failure(api.get(NODE, "node-1")))
    assert message.isprintable()
    assert len(message) < 1000


@pytest.mark.parametrize(("name", "namespace"), [("../x", "a"), ("a?b", "a"), ("a", "../..")])
async def test_a_name_cannot_change_the_url(api, server, name, namespace):
    assert "is not a name" in str(await failure(api.get(POD, name, namespace)))
    assert server.requests == []


async def test_master_replaces_the_kubeconfigs_server(server, tmp_path):
    with ApiServer.running(tmp_path) as other:
        async with ApiClient(Config(kubeconfig=other.kubeconfig, master=server.url)) as api:
            assert (await api.get(NODE, "node-1"))["metadata"]["labels"] == {"zone": "a"}
        assert other.requests == []


def test_no_credentials_are_looked_for(server, root, monkeypatch):
    (root / ".kube").mkdir()
    write_kubeconfig(root / ".kube/config", server.url)
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server.url.rpartition(":")[2])
    monkeypatch.setattr(api_module, "SERVICE_ACCOUNT", str(root))
    with pytest.raises(ConfigError, match="no access to the API server"):
        ApiClient(Config(master=server.url))
    (root / "token").write_text("synthetic")
    assert has_access(Config())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "not found"),
        ("", "expected clusters, contexts and users"),
        ("a: b\ntoken: secret: x", "not valid YAML at line 2$"),
        ("kind: Config", "'clusters' is missing"),
        ("{clusters: [], contexts: []}", "No current context"),
        (
            "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n"
            "clusters: [{name: a, cluster: {}}]",
            "'server' is missing",
        ),
    ],
)
def test_a_bad_kubeconfig_is_named(root, text, said):
    if text is not None:
        (root / "config").write_text(text)
    with pytest.raises(ConfigError, match=f"^kubeconfig: {root}/config: .*{said}"):
        ApiClient(Config(kubeconfig=root / "config"))


def test_the_daemon_does_not_load_lightkube_unasked():
    code = "import sys, fpgaplugin.daemon, fpgaplugin.kube.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lightkube", "httpx2"} & set(loaded)
