import pytest

from fpgaplugin.cluster.api import ApiClient
from fpgaplugin.config import Config
from tests.support.api_server import ApiServer


@pytest.fixture
def server(root):
    with ApiServer.running(root) as running:
        running.put("nodes", {"metadata": {"name": "node-1", "labels": {"zone": "a"}}})
        yield running


@pytest.fixture
async def api(server):
    async with ApiClient(Config(kubeconfig=server.kubeconfig)) as client:
        yield client
