"""A stand-in API server on loopback. It stores objects of any kind and validates none.

with ApiServer.running(root) as server:
    server.put("nodes", {"metadata": {"name": "node-1"}})
    ... run with --kubeconfig=server.kubeconfig ...
"""

import copy
import itertools
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "synthetic-token"
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/status)?"
)
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass
class Request:
    verb: str  # as RBAC has it: get, list, create, update, patch, delete
    plural: str
    namespace: str | None
    name: str | None
    query: dict
    body: dict | None


@dataclass
class Failure:
    status: int | None
    verb: str | None
    plural: str | None
    times: float
    headers: dict
    body: object

    def applies_to(self, request):
        wanted = self.verb in (None, request.verb) and self.plural in (None, request.plural)
        return wanted and self.times > 0


class ApiServer:
    def __init__(self, url, kubeconfig):
        self.url, self.kubeconfig = url, kubeconfig
        self.requests = []
        #: Called with each request that has a body, which it may change, as admission does.
        self.admit = lambda request: None
        self._objects = {}
        self._failures = []
        self._serial = itertools.count(1)
        self._lock = threading.RLock()
        self._stopped = threading.Event()

    @classmethod
    @contextmanager
    def running(cls, folder):
        with listening(_Handler) as http:
            server = http.owner = cls(http.url, folder / "kubeconfig")
            write_kubeconfig(server.kubeconfig, server.url)
            try:
                yield server
            finally:
                server._stopped.set()

    def put(self, plural, body):
        """Store an object, or replace it."""
        body = copy.deepcopy(body)
        metadata = body["metadata"]
        with self._lock:
            serial = next(self._serial)
            metadata.setdefault("name", f"{metadata.get('generateName')}{serial:05}")
            metadata.setdefault("uid", f"uid-{serial}")
            metadata["resourceVersion"] = str(serial)
            self._objects[plural, metadata.get("namespace"), metadata["name"]] = body
        return body

    def get(self, plural, name, namespace=None):
        return copy.deepcopy(self._objects.get((plural, namespace, name)))

    def all(self, plural):
        with self._lock:
            return [copy.deepcopy(o) for key, o in self._objects.items() if key[0] == plural]

    def remove(self, plural, name, namespace=None):
        with self._lock:
            return self._objects.pop((plural, namespace, name))

    def seen(self, verb, plural):
        return [r for r in self.requests if (r.verb, r.plural) == (verb, plural)]

    def fail(self, status, verb=None, plural=None, *, times=float("inf"), headers=None, body=None):
        """Answer matching requests with this status, or with None not at all.

        ``body`` is a Status object's message, or bytes to send as they are.
        """
        self._failures.append(Failure(status, verb, plural, times, headers or {}, body))

    def recover(self):
        self._failures = []

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            failure = next((f for f in self._failures if f.applies_to(request)), None)
            if failure is None:
                return *self._serve(request), {}
            failure.times -= 1
        if failure.status is None:
            self._stopped.wait()
            return *_status(503), {}
        if isinstance(failure.body, bytes):
            return failure.status, failure.body, failure.headers
        return *_status(failure.status, failure.body), failure.headers

    def _serve(self, request):
        plural, namespace, body = request.plural, request.namespace, request.body
        if request.verb == "list":
            items = [o for o in self.all(plural) if _is_listed(o, request)]
            return 200, {"metadata": {}, "items": items}
        if body:
            self.admit(request)
        name = request.name or body["metadata"].get("name")
        stored = self.get(plural, name, namespace)
        if request.verb == "create":
            if stored:
                return _status(409, f'{plural} "{name}" already exists')
            return 201, body if "dryRun" in request.query else self.put(plural, body)
        if stored is None:
            return _status(404, f'{plural} "{name}" not found')
        if request.verb == "get":
            return 200, stored
        if request.verb == "delete":
            return 200, self.remove(plural, name, namespace)
        version = stored["metadata"]["resourceVersion"]
        if body.get("metadata", {}).get("resourceVersion", version) != version:
            return _status(409, "the object has been modified")
        if request.verb == "patch":
            return 200, self.put(plural, _merged(stored, body))
        return 200, self.put(
            plural, _merged(body, {"metadata": {"uid": stored["metadata"]["uid"]}})
        )


def write_kubeconfig(file, url):
    settings = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url}}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
    }
    file.write_text(json.dumps(settings))


@contextmanager
def listening(handler, tls=None):
    """Serve HTTP on a free port of the loopback address, from a thread."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        http.url = f"{'https' if tls else 'http'}://127.0.0.1:{http.server_port}"
        if tls:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield http
        finally:
            http.shutdown()
            thread.join()


class JsonHandler(BaseHTTPRequestHandler):
    def read(self):
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")

    def reply(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):  # the client has given up
            self.send_response(status)
            for header in {"Content-Length": len(content), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Handler(JsonHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.read()
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply(*_status(401), {})
        namespace, plural, name = _PATH.fullmatch(url.path).groups()
        verb = _VERBS.get(self.command, "get" if name else "list")
        request = Request(verb, plural, namespace, name, dict(parse_qsl(url.query)), body)
        return self.reply(*self.server.owner.answer(request))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


def _status(code, message=None):
    message = message or HTTPStatus(code).phrase
    return code, {"kind": "Status", "status": "Failure", "code": code, "message": message}


def passes_selectors(body, query):
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        path, _, wanted = term.partition("=")
        value = body
        for key in path.split("."):
            value = (value or {}).get(key)
        if value != wanted:
            return False
    labels = body["metadata"].get("labels", {})
    terms = {*labels, *(f"{key}={value}" for key, value in labels.items())}
    return terms.issuperset(filter(None, query.get("labelSelector", "").split(",")))


def _is_listed(body, request):
    is_there = request.namespace in (None, body["metadata"].get("namespace"))
    return is_there and passes_selectors(body, request.query)


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    new = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}
