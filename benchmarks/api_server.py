"""An API server for the plugins that need one. It answers every request with their Node."""

from contextlib import contextmanager

from benchmarks.bench import NODE_NAME
from tests.support.api_server import JsonHandler, listening, write_kubeconfig


class _AnyNode(JsonHandler):
    def do_GET(self):
        self.read()
        self.reply(200, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE_NAME}}, {})

    do_PATCH = do_POST = do_GET


@contextmanager
def serving(folder):
    """Yield the flag that leads a plugin to it."""
    with listening(_AnyNode) as server:
        write_kubeconfig(folder / "kubeconfig", server.url)
        yield f"-kubeconfig={folder}/kubeconfig"
