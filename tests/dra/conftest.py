import pytest

from tests.dra.cluster import NODE_NAME, StandInCluster
from tests.support.api_server import ApiServer


@pytest.fixture
async def cluster(root):
    with ApiServer.running(root) as api:
        api.put("nodes", {"metadata": {"name": NODE_NAME, "uid": "node-uid"}})
        async with StandInCluster.running(root, api) as cluster:
            yield cluster


@pytest.fixture
def driver(root, serve, cluster):
    """``async with driver(*flags) as daemon`` runs the real daemon as a DRA driver."""
    usual = [
        "--api=dra",
        f"--node-name={NODE_NAME}",
        f"--kubeconfig={cluster.api.kubeconfig}",
        f"--cdi-dir={root / 'cdi'}",
    ]
    return lambda *flags, **options: serve(*usual, *flags, **options)
