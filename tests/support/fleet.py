"""A stand-in for an API server with daemons behind it, as `kubectl fpga` uses one."""

import json
import re
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from fpgaplugin import reports, routes
from tests.support.api_server import TOKEN, JsonHandler, passes_selectors, write_kubeconfig

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/.*)?")


def make_certificate(folder, name="DNS:api.test"):
    """One that vouches for itself. Returns its file and its key's."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def refusal(code, message):
    return code, {"kind": "Status", "code": code, "message": message}


class Fleet:
    def __init__(self):
        #: Lists, by their plural.
        self.objects = {}
        #: By node. Each takes a route, and gives a status and a body.
        self.daemons = {}
        #: Plurals, and "proxy".
        self.forbidden = set()
        self.tokens = {TOKEN, None}
        self.evict = lambda namespace, name, eviction: (201, {})
        self.requests = []
        self.latency = self.most_at_once = self._at_once = 0
        self.stopped, self._lock = threading.Event(), threading.Lock()

    @classmethod
    @contextmanager
    def running(cls, folder, certificate=None, *, verify_clients=False):
        with _Server(("127.0.0.1", 0), _Handler) as http:
            fleet = http.owner = cls()
            if certificate:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                tls.load_cert_chain(*certificate)
                tls.load_verify_locations(certificate[0])
                tls.verify_mode = ssl.CERT_REQUIRED if verify_clients else ssl.CERT_NONE
                http.socket = tls.wrap_socket(http.socket, True, do_handshake_on_connect=False)
            fleet.url = f"http{'s' * bool(certificate)}://127.0.0.1:{http.server_port}"
            fleet.kubeconfig = folder / "kubeconfig"
            write_kubeconfig(fleet.kubeconfig, fleet.url)
            thread = threading.Thread(target=http.serve_forever, args=(0.005,))
            thread.start()
            try:
                yield fleet
            finally:
                fleet.stopped.set()
                http.shutdown()
                thread.join()

    def put(self, plural, name, namespace=None, metadata=None, **body):
        names = {"name": name, "namespace": namespace, "uid": f"uid-{name}"}
        made = {"metadata": names | (metadata or {}), **body}
        self.objects.setdefault(plural, []).append(made)
        return made

    def add_node(self, name, daemon, labels=None):
        """``daemon`` can also be a mapping from route to report. Returns its pod."""

        def from_mapping(route):
            return (
                (200, reports.encode(daemon[route]).encode()) if route in daemon else (404, b"no")
            )

        self.daemons[name] = daemon if callable(daemon) else from_mapping
        self.put("nodes", name, metadata={"labels": labels or {}})
        container = {"name": "fpgaplugin", "ports": [{"name": "metrics", "containerPort": 9464}]}
        return self.put(
            *("pods", f"daemon-{name}", "fpgaplugin"),
            {"labels": {"app.kubernetes.io/name": "fpgaplugin"}},
            spec={"nodeName": name, "containers": [container]},
            status={"phase": "Running"},
        )

    def publish(self, node, catalog, age=0):
        written = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
        data = {routes.CATALOG_KEY: reports.encode(catalog), routes.WRITTEN_KEY: written}
        labels = {"labels": {routes.CATALOG_LABEL: "true"}}
        self.put("configmaps", node, "fpgaplugin-catalog", labels, data=data)

    def answer(self, path, query, body):
        namespace, plural, name, rest = _PATH.fullmatch(path).groups()
        if plural == "selfsubjectaccessreviews":
            return 201, {"status": {"allowed": "proxy" not in self.forbidden}}
        if plural in self.forbidden or (rest and rest.split("/")[1] in self.forbidden):
            return refusal(403, f"{plural} is forbidden")
        if rest == "/eviction":
            return self.evict(namespace, name, body)
        if rest:
            return self._pass_on(name.removeprefix("daemon-").removesuffix(":9464"), rest)
        found = [o for o in self.objects.get(plural, ()) if _is_selected(o, namespace, query)]
        if name is None:
            return 200, {"items": found}
        named = [each for each in found if each["metadata"]["name"] == name]
        return (200, named[0]) if named else refusal(404, f"{name} not found")

    def _pass_on(self, node, route):
        with self._lock:
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            time.sleep(self.latency)
            return self.daemons[node](route.removeprefix("/proxy"))
        finally:
            with self._lock:
                self._at_once -= 1


def _is_selected(body, namespace, query):
    return passes_selectors(body, query) and body["metadata"]["namespace"] == namespace


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """A client that hangs up, or that refuses the certificate, is part of the tests."""


class _Handler(JsonHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        fleet, url, body = self.server.owner, urlsplit(self.path), self.read()
        fleet.requests.append((self.command, url.path, self.headers))
        bearer = self.headers.get("Authorization")
        if (bearer and bearer.removeprefix("Bearer ")) not in fleet.tokens:
            return self.reply(*refusal(401, "Unauthorized"), {})
        return self.reply(*fleet.answer(url.path, dict(parse_qsl(url.query)), body), {})

    do_POST = do_GET


def trusting(fleet, certificate):
    """Make its kubeconfig trust the certificate that it serves."""
    config = json.loads(fleet.kubeconfig.read_text())
    trust = {"certificate-authority": str(certificate[0]), "tls-server-name": "api.test"}
    config["clusters"][0]["cluster"] |= trust
    fleet.kubeconfig.write_text(json.dumps(config))
