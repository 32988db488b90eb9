"""Turns a kubeconfig's cluster and user into a TLS context and an Authorization header."""

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.kubectl.errors import Failure, Mistake
from fpgaplugin.kubectl.kubeconfig import Access, Section

_SHOWN_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")


@frozen
class Credentials:
    tls: ssl.SSLContext
    authorization: str | None = field(repr=False)


def _pem(section: Section, key: str) -> str | None:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(data).decode()
    return Path(section[key]).read_text("utf-8-sig") if section.get(key) else None


def _cluster_info(cluster: Section) -> Section:
    info = {key: cluster[key] for key in _SHOWN_TO_PLUGINS if key in cluster}
    if authority := _pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in cluster.get("extensions") or ():
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def _run_plugin(plugin: Section, cluster: Section) -> Section:
    """The status of its ExecCredential. It keeps the terminal, on which it may ask for a login."""
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin.isatty()
    spec: Section = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environ = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    name = f"the credential plugin {plugin['command']}"
    try:
        done = subprocess.run(
            [plugin["command"], *map(str, plugin.get("args") or ())],
            env=os.environ | environ | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = f"; {plugin['installHint']}" if plugin.get("installHint") else ""
        raise Failure(f"cannot run {name}: {error.strerror}{hint}") from None
    if done.returncode:
        raise Failure(f"{name} failed with status {done.returncode}")
    try:
        return dict(json.loads(done.stdout)["status"])
    except (ValueError, LookupError, TypeError):
        raise Failure(f"{name} printed no ExecCredential") from None


def _tls(cluster: Section, certificate: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=_pem(cluster, "certificate-authority"))
    # From Python 3.13 this refuses authorities that kubectl accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.get("insecure-skip-tls-verify") is True:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        with tempfile.TemporaryDirectory() as folder:  # ssl takes a key only from a file
            (chain := Path(folder, "chain.pem")).write_text(f"{certificate}\n{key or ''}")
            context.load_cert_chain(chain)
    return context


def _authorization(user: Section) -> str | None:
    token = user.get("token")
    if user.get("tokenFile"):
        token = Path(user["tokenFile"]).read_text("utf-8-sig")
    if provider := user.get("auth-provider"):
        token = token or (provider.get("config") or {}).get("id-token")
        if not token:
            raise Mistake("the kubeconfig's auth-provider is not supported; use an exec plugin")
    if not token:
        return None
    token = str(token).strip()
    if not (token.isascii() and token.isprintable()):  # the HTTP library's error would quote it
        raise Mistake("the token has a line break, or another character that no token has")
    return f"Bearer {token}"


def obtain(access: Access) -> Credentials:
    user = access.user
    try:
        certificate, key = _pem(user, "client-certificate"), _pem(user, "client-key")
        authorization = _authorization(user)
        if user.get("exec") and not (authorization or certificate):
            status = _run_plugin(user["exec"], access.cluster)
            certificate, key = status.get("clientCertificateData"), status.get("clientKeyData")
            authorization = _authorization({"token": status.get("token")})
        return Credentials(_tls(access.cluster, certificate, key), authorization)
    except KeyError as error:
        raise Mistake(f"the kubeconfig's user lacks the field {error}") from None
    except (OSError, ValueError, TypeError) as error:
        raise Mistake(f"cannot use the kubeconfig's certificates or token: {error}") from None
