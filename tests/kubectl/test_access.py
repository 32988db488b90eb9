"""Kubeconfigs and credentials, and that the plugin loads where there is no Linux."""

import base64
import json
import os
import subprocess
import sys

import pytest

from tests.kubectl.samples import card, routes
from tests.support.fleet import Fleet, make_certificate

V1 = "client.authentication.k8s.io/v1"


def write(file, *, current=None, encoding="utf-8", **kinds):
    document = {"current-context": current} | {
        f"{kind}s": [{"name": name, kind: body} for name, body in entries.items()]
        for kind, entries in kinds.items()
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
    return file


def configure(fleet, user, **cluster):
    context = {"c": {"cluster": "k", "user": "u"}}
    clusters = {"k": {"server": fleet.url, **cluster}}
    write(fleet.kubeconfig, current="c", context=context, cluster=clusters, user={"u": user})
    fleet.add_node("a", routes(card("01")))


def plugin(folder, script):
    (folder / "login").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "login").chmod(0o755)
    return {"apiVersion": V1, "command": "./login"}


def test_files_merge_as_in_kubectl(fleet, fpga, tmp_path, monkeypatch):
    fleet.add_node("a", routes(card("01")))
    contexts = {"good": {"cluster": "k", "user": "u"}, "bad": {"cluster": "k", "user": "other"}}
    first = write(
        tmp_path / "1", current="good", user={"u": {"tokenFile": "token"}}, encoding="utf-8-sig"
    )
    second = write(
        tmp_path / "more/2",
        current="bad",
        context=contexts,
        cluster={"k": {"server": fleet.url}},
        user={"u": {"token": "stale"}, "other": {"token": "stale"}},
    )
    (tmp_path / "token").write_text("\ufeffsynthetic-token\r\n")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "none", first, second])))

    assert fpga("get cards").rows
    assert "Unauthorized" in fpga("--context bad get cards", status=1).err
    assert "Unauthorized" in fpga("get cards --context good --kubeconfig", second, status=1).err
    assert "did you mean good?" in fpga("get cards --context godo", status=2).err


def test_an_exec_plugin_is_run_once_and_again_when_its_token_expires(fleet, fpga, tmp_path):
    script = """echo "$KUBERNETES_EXEC_INFO" >>$LOG
printf '{"status": {"token": "%s"}}' "$1$(grep -c . $LOG)" """
    log = tmp_path / "log"
    settings = {
        "args": ["t"],
        "env": [{"name": "LOG", "value": str(log)}],
        "provideClusterInfo": True,
    }
    configure(fleet, {"exec": plugin(tmp_path, script) | settings})
    fleet.tokens = {"t2"}

    assert fpga("get cards").rows
    asked = [json.loads(line) for line in log.read_text().splitlines()]
    spec = {"interactive": False, "cluster": {"server": fleet.url}}
    assert asked == [{"apiVersion": V1, "kind": "ExecCredential", "spec": spec}] * 2


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("exit 3", "failed with status 3"),
        ("echo hello", "printed no ExecCredential"),
        (None, "get it"),
    ],
)
def test_an_exec_plugin_that_fails_is_named(fleet, fpga, tmp_path, script, said):
    absent = {"apiVersion": V1, "command": "./absent", "installHint": "get it"}
    configure(fleet, {"exec": plugin(tmp_path, script) if script else absent})
    assert said in fpga("get cards", status=1).err


def test_tls_is_verified_and_a_client_certificate_is_presented(fpga, tmp_path):
    certificate, key = make_certificate(tmp_path)
    trust = {"certificate-authority-data": base64.b64encode(certificate.read_bytes()).decode()}
    named = trust | {"tls-server-name": "api.test"}
    in_files = {"client-certificate": certificate.name, "client-key": key.name}
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    (tmp_path / "credential").write_text(json.dumps({"status": status}))
    by_plugin = {"exec": plugin(tmp_path, f"cat {tmp_path}/credential")}
    with Fleet.running(tmp_path, (certificate, key), verify_clients=True) as fleet:
        for user, cluster, code in (
            (in_files, named, 0),
            (by_plugin, named, 0),
            (in_files, {"insecure-skip-tls-verify": True}, 0),
            (in_files, trust, 1),
            (in_files, {"tls-server-name": "api.test"}, 1),
            ({}, named, 1),
        ):
            configure(fleet, user, **cluster)
            assert ("cannot reach" in fpga("get cards", status=code).err) == bool(code)


def test_impersonation_goes_with_every_request(fleet, fpga):
    fleet.add_node("a", routes(card("01")))
    fpga("--as ann get cards --as-group x --as-group y")
    sent = {(h["Impersonate-User"], *h.get_all("Impersonate-Group")) for *_, h in fleet.requests}
    assert sent == {("ann", "x", "y")}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "there is no kubeconfig at"),
        ("", "has no current context"),
        ("users:\n- token: secret: [", "is not valid YAML at line 2"),
        ("[secret]", "does not have clusters, contexts and users"),
        (
            "current-context: c\ncontexts: [{name: c, context: {cluster: k}}]\n"
            "clusters: [{name: k}]",
            "has no server",
        ),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(fpga, tmp_path, content, said):
    if content is not None:
        (tmp_path / "kubeconfig").write_text(content)
    error = fpga("get cards", status=2).err
    assert (said in error, "secret" in error) == (True, False)


def test_a_broken_token_is_not_shown(fleet, fpga):
    configure(fleet, {"token": "sec\nret"})
    assert "ret" not in fpga("get cards", status=2).err


def test_it_runs_without_linux(fleet):
    fleet.add_node("a", routes(card("01")))
    absent = "fcntl", "termios", "resource", "grp", "pyudev", "watchdog", "grpc", "ctypes"
    program = f"""
import os, select, socket, sys
sys.modules.update(dict.fromkeys({absent}))
del os.O_PATH, select.epoll, socket.AF_NETLINK
from fpgaplugin.kubectl.commands import main
main()
"""
    shown = subprocess.check_output([sys.executable, "-c", program, "get", "cards"], text=True)
    assert "0000:01:00.1" in shown
