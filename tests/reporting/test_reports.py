"""What the daemon reports of simulated cards, to operators and to tenants."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import cattrs
import pytest

from fpgaplugin import reports, routes
from fpgaplugin.cache import Mode
from fpgaplugin.config import Api, Config, FunctionRule
from fpgaplugin.control.desk import Desk
from fpgaplugin.reporting.reporter import ROUTES, Reporter
from fpgaplugin.reporting.shared import Shared
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background
from tests.bitstreams.files import fill
from tests.support.activity import show_activity
from tests.support.api_server import ApiServer
from tests.support.names import AF0, REGION
from tests.support.service import service
from tests.support.waiting import eventually


@pytest.fixture
def reporting(root, node):
    @asynccontextmanager
    async def running(**settings):
        places = {"sysfs_root": node.sysfs, "dev_root": node.dev, "state_dir": root / "state"}
        places |= {"plugin_dir": root / "device-plugins", "cdi_dir": root / "cdi"}
        config = Config(**places, poll_interval=0.02, hold_down=0, **settings)
        async with (
            StandInKubelet.running(root) as kubelet,
            service(config) as served,
            background() as tasks,
        ):
            reporter = Reporter(served, tasks)

            async def hold(resource, *ids):
                kubelet.containers["rival", "rival-pod", "main"] = resource, ids
                await served.tenancy.hearing.ask(30)

            async def cards(route=routes.CARDS_ROUTE):
                report = cattrs.structure(
                    json.loads(await reporter.answer(route)), reports.NodeReport
                )
                return {card.id: card for card in report.cards}

            async def catalog():
                await eventually(refreshed)
                return reporter.cataloguer.current()

            async def refreshed():
                await reporter.cataloguer.refresh()
                return reporter.cataloguer.current().functions is not None

            await served.tenancy.hearing.ask(30)
            yield SimpleNamespace(node=served, hold=hold, cards=cards, catalog=catalog)

    return running


async def test_a_card_has_its_holder_since_when_and_whether_it_is_used(node, reporting):
    dfl, alveo = node.plug(ports=2), node.plug("xrt")
    show_activity(node, alveo, contexts=1)
    before = time.time()
    async with reporting() as running:
        await running.hold(AF0, "dfl-port.0")
        cards = await running.cards()
        await running.node.tenancy.save()
    (hold,) = cards[dfl].holds
    assert [(pod.namespace, pod.name) for pod in hold.pods] == [("rival", "rival-pod")]
    assert before <= hold.since <= time.time()
    assert [device.loaded for device in cards[dfl].devices] == [(NLB0,), (NLB0,)]
    assert (cards[dfl].in_use, cards[alveo].holds) == (None, ())

    async with reporting() as restarted:
        await restarted.hold(AF0, "dfl-port.0")

        async def in_use():
            return (await restarted.cards())[alveo].in_use

        assert await eventually(in_use)
        assert (await restarted.cards())[dfl].holds[0].since == pytest.approx(hold.since, abs=1e-5)


async def test_a_card_keeps_its_history_and_its_holder_when_it_goes(node, reporting):
    card = node.plug()
    async with reporting() as running:

        async def until(text):
            async def noted():
                its = (await running.cards(routes.DETAILS_ROUTE)).get(card)
                return its and any(text in each.text for each in its.history) and its

            return await eventually(noted)

        await running.hold(AF0, "dfl-port.0")
        await until("held by rival/rival-pod")
        await eventually(lambda: card in running.node.cards.state.known)
        node.fault(card, "fatal")
        assert "dfl-port.0" in (await until("cannot be used (fatal-error")).names
        node.unplug(card)
        running.node.cache.rescan()
        gone = await until("dfl-port.0 is gone")
    assert (gone.devices[0].reason, len(gone.holds)) == ("missing", 1)


async def test_a_catalog_has_nothing_of_pods_namespaces_or_an_operators_words(
    root, node, reporting
):
    _, cordoned, _ = node.plug(), node.plug(), node.plug(interface="ab" * 16)
    rules = (
        FunctionRule(function=NLB3, namespaces=("rival",)),
        FunctionRule(function="nlb3", namespaces=("rival", "team-*")),
    )
    store = fill(root / "store")
    async with reporting(mode=Mode.REGION, bitstream_dir=store, functions=rules) as running:
        await running.hold(REGION, "dfl-fme.0")
        await Desk(running.node).cordon(cordoned, "rival-pod broke it")
        catalog = await running.catalog()
    assert "rival" not in reports.encode(catalog)
    assert sorted(device.state for device in catalog.devices) == ["cordoned", "free", "in-use"]
    functions = {function.name: function for function in catalog.functions}
    assert {functions["nlb0"].platforms} == {
        (device.platform,) for device in catalog.devices if device.resource == REGION
    }
    allowed = {n: functions["nlb3"].is_allowed_in(n) for n in ("rival", "team-a", "other")}
    assert allowed == {"rival": True, "team-a": False, "other": False}
    assert functions["nlb0"].is_allowed_in("other")


@pytest.mark.parametrize(("mode", "function"), [(Mode.AF, NLB0), (Mode.REGION, None)])
async def test_a_catalog_does_not_say_what_a_tenant_has_loaded(node, reporting, mode, function):
    node.plug()
    async with reporting(api=Api.DRA, mode=mode) as running:
        (device,) = (await running.catalog()).devices
    assert (device.attributes["mode"], device.attributes["function"]) == (mode, function)


async def test_askers_share_work_that_outlasts_one_who_gives_up():
    runs, go = [], asyncio.Event()

    async def work():
        runs.append(None)
        await go.wait()
        return 1 / (len(runs) - 1)

    async with background() as tasks:
        shared = Shared(work, 0, tasks)
        impatient, patient = (asyncio.create_task(shared.result()) for _ in range(2))
        await eventually(lambda: runs)
        impatient.cancel()
        go.set()
        with pytest.raises(ZeroDivisionError):
            await patient
        assert await shared.result() == 1


async def test_the_daemon_publishes_its_catalog_and_its_routes_only_read(root, node, serve):
    card = node.plug()

    def states():
        found = server.get("configmaps", "n", "catalogs")
        return found and [each["state"] for each in json.loads(found["data"]["catalog"])["devices"]]

    with ApiServer.running(root) as server:
        uid = server.put("nodes", {"metadata": {"name": "n"}})["metadata"]["uid"]
        flags = f"--kubeconfig={server.kubeconfig}", "--node-name=n", "--catalog-namespace=catalogs"
        async with StandInKubelet.running(root), serve(*flags) as daemon:
            await eventually(lambda: states() == ["free"])
            node.fault(card, "hot")
            await eventually(lambda: states() == ["overheated"])
            for route in ROUTES:
                status, body = await daemon.get(route)
                assert (status, "overheated" in body) == (200, True)
                reader, writer = await asyncio.open_connection(
                    "127.0.0.1", await daemon.metrics_port()
                )
                writer.write(f"POST {route} HTTP/1.1\r\nHost: n\r\n\r\n".encode())
                assert (await reader.read()).startswith(b"HTTP/1.1 405")
                writer.close()
    (published,) = server.all("configmaps")
    assert published["metadata"]["ownerReferences"][0]["uid"] == uid
