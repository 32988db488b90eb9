"""Which API servers are trusted, and by what route they are reached."""

import json
import ssl
import subprocess
from contextlib import contextmanager

import pytest

from fpgaplugin.config import Config
from fpgaplugin.kube.api import NODE, ApiClient, ApiError
from tests.support.api_server import JsonHandler, listening, write_kubeconfig

IS_CA = "basicConstraints=critical,CA:TRUE"
NO_KEY_IDS = "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"
#: The extensions of synthetic CAs, beside basicConstraints, as those clusters have them.
AUTHORITIES = {
    "MicroK8s": ("subjectKeyIdentifier=hash",),
    "EKS": ("keyUsage=critical,keyCertSign", *NO_KEY_IDS),
}
TRUSTING_CA = {"certificate-authority": "ca.crt"}


class Node(JsonHandler):
    def do_GET(self):
        self.reply(200, {"metadata": {"name": self.path}}, {})


@pytest.fixture(autouse=True)
def _as_strict_as_python_3_13(monkeypatch):
    def strict(*arguments, lenient=ssl.create_default_context, **keywords):
        context = lenient(*arguments, **keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def certify(root, name, *extensions, by=None):
    command = "openssl req -x509 -config /dev/null -nodes -newkey ed25519"
    command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt"
    command += f" -CA {by}.crt -CAkey {by}.key" if by else f" -addext {IS_CA}"
    command += "".join(f" -addext {extension}" for extension in extensions)
    subprocess.run(command.split(), cwd=root, check=True, capture_output=True)


@contextmanager
def api_server(root, kind, address="127.0.0.1"):
    certify(root, "ca", *AUTHORITIES[kind])
    without = NO_KEY_IDS if kind == "EKS" else ()
    certify(root, "server", f"subjectAltName=IP:{address}", *without, by="ca")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(root / "server.crt", root / "server.key")
    with listening(Node, tls) as http:
        yield http.url


async def get_node(root, url, **cluster):
    write_kubeconfig(file := root / "kubeconfig", url)
    settings = json.loads(file.read_text())
    settings["clusters"][0]["cluster"] |= cluster
    file.write_text(json.dumps(settings))
    async with ApiClient(Config(kubeconfig=file)) as api:
        return (await api.get(NODE, "node-1"))["metadata"]["name"]


@pytest.mark.parametrize("kind", AUTHORITIES)
async def test_a_ca_that_lacks_an_optional_extension_is_trusted(root, kind):
    with api_server(root, kind) as url:
        assert await get_node(root, url, **TRUSTING_CA) == "/api/v1/nodes/node-1"


async def test_another_ca_is_not(root):
    with api_server(root, "MicroK8s") as url:
        certify(root, "ca", *AUTHORITIES["MicroK8s"])
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await get_node(root, url, **TRUSTING_CA)


async def test_nor_is_a_certificate_for_another_address(root):
    with (
        api_server(root, "MicroK8s", "127.0.0.2") as url,
        pytest.raises(ApiError, match="mismatch"),
    ):
        await get_node(root, url, **TRUSTING_CA)


async def test_the_environments_proxy_is_used(root, monkeypatch):
    # Every address here is on loopback, for which a proxy is otherwise passed over.
    monkeypatch.setattr("fpgaplugin.kube.connection.may_use_proxy", lambda url: True)
    with listening(Node) as proxy, listening(Node) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert await get_node(root, server.url) == f"{server.url}/api/v1/nodes/node-1"
