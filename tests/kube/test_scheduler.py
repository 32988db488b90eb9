import threading

import pytest

from fpgaplugin.kube import scheduler
from tests.support.api_server import JsonHandler, listening
from tests.support.names import AF0
from tests.support.waiting import eventually


class Handler(JsonHandler):
    def do_POST(self):
        self.server.received.append(self.read())
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status is None:
            self.server.ended.wait()
        self.reply(status or 500, b"", {"Location": f"{self.server.url}/elsewhere"})


@pytest.fixture
def endpoint():
    with listening(Handler) as http:
        http.received, http.statuses, http.ended = [], [], threading.Event()
        yield http
        http.ended.set()


async def until_free(endpoint, ids):
    await eventually(lambda: endpoint.received and endpoint.received[-1]["free"] == ids)


async def test_it_hears_at_the_start_and_of_each_change(node, server, endpoint, publishing):
    node.plug(ports=2)
    async with publishing(topo_sched_endpoint=endpoint.url) as running:
        await until_free(endpoint, ["dfl-port.0", "dfl-port.1"])
        await running.hold("holder", AF0, "dfl-port.0")
        await until_free(endpoint, ["dfl-port.1"])
        card = node.plug()
        await until_free(endpoint, ["dfl-port.1", "dfl-port.2"])
        node.fault(card, "hot")
        await until_free(endpoint, ["dfl-port.1"])
    last = endpoint.received[-1]
    assert (last["version"], last["node"], last["tree"][0]["kind"]) == (1, "node-1", "numa-node")
    assert server.requests == []


async def test_nothing_is_called_free_without_the_kubelets_word(node, endpoint, publishing):
    node.plug()
    async with publishing(topo_sched_endpoint=endpoint.url, pod_resources_socket=False):
        await until_free(endpoint, None)


async def test_it_is_tried_until_it_takes_the_report(endpoint, publishing, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "TIMEOUT", 0.05)
    endpoint.statuses = [None] * 100
    url = endpoint.url.replace("//", "//user:synthetic-password@")
    async with publishing(topo_sched_endpoint=url) as running:
        await eventually(lambda: "did not answer in 0.05 s" in caplog.text)
        monkeypatch.setattr(scheduler, "TIMEOUT", 30)
        endpoint.ended.set()
        endpoint.statuses = [307, 307, 400, 400, 400]
        await eventually(lambda: running.attempts("scheduler"))
    assert caplog.text.count("it said 400") == 1
    assert "synthetic-password" not in caplog.text
