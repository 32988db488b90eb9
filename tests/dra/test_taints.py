"""Devices that stay listed while they are out of service, and the claims that may have them."""

import asyncio

import pytest
from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Discovery, Fault, Policy, Reason, scan
from fpgaplugin.cache.offer import Hold, Restrictions, make_offer
from fpgaplugin.config import Config, ConfigError
from fpgaplugin.config.settings import Taints
from fpgaplugin.frontends.dra.claims import assignments
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.driver import require_settings
from fpgaplugin.frontends.dra.slices import Slices
from fpgaplugin.frontends.dra.taints import KEY, tainted_devices, taints_for, tolerated
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.sim.upkeep import memory
from tests.dra.cluster import NODE_NAME, PORT0, PORT1, allocated, result
from tests.dra.test_prepare import ASKS_NLB3, kill, stock
from tests.dra.test_slices import checked_again
from tests.support.names import AF0
from tests.support.waiting import eventually

WELL = {"name": "well", "attributes": {}}


def sick(name="sick", reason=Reason.DEAD):
    return {"name": name, "attributes": {}, "taints": taints_for(reason, Taints.NO_SCHEDULE)}


def upkeep(reason):
    return {"upkeep": {"0000:12:00.0": Fault(reason, "")}}


def drop_taints(request):
    for device in request.body["spec"]["devices"]:
        device.pop("taints", None)


def real_writes(api):
    return [r for r in api.requests if r.body and "dryRun" not in r.query]


@pytest.fixture
async def slices(cluster, monkeypatch):
    monkeypatch.setattr("fpgaplugin.frontends.dra.slices._FIRST_CHECK", 0.01)
    monkeypatch.setattr("fpgaplugin.frontends.dra.slices._LAST_CHECK", 0.01)
    async with ApiClient(Config(kubeconfig=cluster.api.kubeconfig)) as client:
        slices = Slices(client, NODE_NAME, Counters(CollectorRegistry()))
        running = asyncio.create_task(slices.run())
        yield slices
        running.cancel()
        await asyncio.wait([running])


async def test_a_taint_is_written_once_and_keeps_its_time(cluster, slices):
    times = iter(range(1000))

    def date(request):
        for device in request.body["spec"]["devices"]:
            for taint in device.get("taints", ()):
                taint.setdefault("timeAdded", next(times))

    def first_taint():
        return cluster.api.all("resourceslices")[0]["spec"]["devices"][0]["taints"][0]

    cluster.api.admit = date
    slices.offer([sick()])
    await cluster.until_offered("sick")
    await checked_again(cluster.api)
    assert len(real_writes(cluster.api)) == 1

    before = first_taint()
    slices.offer([sick(), *({"name": f"well-{n}", "attributes": {}} for n in range(64))])
    await eventually(lambda: len(cluster.offered()) == 65)
    assert first_taint() == before
    assert [len(s["spec"]["devices"]) for s in cluster.api.all("resourceslices")] == [64, 1]


async def test_a_device_is_never_sent_to_a_server_that_drops_its_taint(cluster, slices, caplog):
    cluster.api.admit = drop_taints
    slices.offer([sick(), WELL])
    await cluster.until_offered("well")
    await checked_again(cluster.api)
    assert [write.body["spec"]["devices"] for write in real_writes(cluster.api)] == [[WELL]]
    assert caplog.text.count("the API server drops taints") == 1

    cluster.api.admit = lambda request: None
    slices.check()
    await eventually(lambda: cluster.taints() == {"sick": [("dead", "NoSchedule")]})

    # A slice keeps the taints that it has when the gate is closed, and the scheduler ignores them.
    cluster.api.admit = lambda request: request.verb == "create" and drop_taints(request)
    await cluster.until_offered("well")


@pytest.mark.parametrize("mishap", ["trial fails", "write is refused", "write drops it"])
async def test_a_device_whose_taint_is_in_doubt_is_left_out(cluster, slices, mishap):
    slices.offer([{"name": "sick", "attributes": {}}, WELL])
    await cluster.until_offered("sick", "well")
    if mishap == "trial fails":
        cluster.api.fail(503, "create")
    elif mishap == "write is refused":
        cluster.api.fail(422, "update", times=1)
    else:
        cluster.api.admit = lambda request: request.verb == "update" and drop_taints(request)
    slices.offer([sick(), WELL])
    await cluster.until_offered("well")


@pytest.mark.parametrize(
    ("fault", "policy", "cordoned", "more", "expected"),
    [
        (None, {}, False, {}, None),
        ("fatal", {}, False, {}, "fatal-error"),
        ("hot", {}, False, {}, "overheated"),
        ("no-node", {}, False, {}, None),
        (None, {}, False, {"holds": {Hold(resource="a/b", device_id="dfl-port.0")}}, None),
        (None, {}, True, {}, "cordoned"),
        ("fatal", {}, True, {}, "cordoned"),
        (None, {}, True, {"holds": {Hold(resource="a/b", device_id="dfl-port.0")}}, "cordoned"),
        (None, {}, True, {"embargo": Fault(Reason.UNVERIFIED, "in doubt")}, None),
        (None, {}, False, upkeep(Reason.DIRTY), None),
        (None, {}, False, upkeep(Reason.CLEANING), None),
        (None, {}, True, upkeep(Reason.DIRTY), "cordoned"),
        (None, {}, False, upkeep(Reason.RECOVERING), "recovering"),
        ("fatal", {}, False, upkeep(Reason.GIVEN_UP), "given-up"),
        ("fatal", {"match": "another"}, False, upkeep(Reason.GIVEN_UP), None),
        ("fatal", {"ignore": "dfl-port.0"}, False, {}, None),
        (None, {"ignore": "dfl-port.0"}, True, {}, None),
        ("garbled", {"ignore": "69528db6*"}, True, {}, None),
    ],
)
async def test_which_devices_are_tainted(node, fault, policy, cordoned, more, expected):
    card, policy = node.plug(fault=fault), Policy(claims=True, **policy)
    snapshot = await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev), policy)
    restrictions = Restrictions(cordons={card: ""} if cordoned else {}, **more)
    snapshot = evolve(snapshot, offer=make_offer(snapshot.inventory, policy, restrictions))
    assert tainted_devices(snapshot, policy) == ({PORT0: expected} if expected else {})


def test_pods_are_evicted_only_on_request_and_from_a_card_that_will_not_return():
    def evicting(setting):
        return {r for r in Reason if "NoExecute" in [t["effect"] for t in taints_for(r, setting)]}

    assert evicting(Taints.NO_SCHEDULE) == set()
    assert evicting(Taints.EVICT) == {"dead", "fatal-error", "stuck", "given-up"}


@pytest.mark.parametrize(
    ("toleration", "reasons"),
    [
        ({"operator": "Exists"}, {*Reason}),
        ({"key": KEY, "operator": "Exists", "effect": "NoSchedule"}, {*Reason}),
        ({"key": KEY, "operator": "Equal", "value": "cordoned"}, {"cordoned"}),
        ({"key": KEY, "operator": "Exists", "effect": "NoExecute"}, set()),
        ({"key": "example.com/other", "operator": "Exists"}, set()),
    ],
)
def test_tolerations_are_read_as_the_scheduler_reads_them(toleration, reasons):
    assert tolerated([toleration]) == reasons


def test_each_alternative_of_a_request_has_its_own_tolerations():
    claim = allocated("c", result(PORT0, "fpga/any"), result(PORT1, "fpga/well"))
    choices = [{"name": "well"}, {"name": "any", "tolerations": [{"key": KEY, "value": "dead"}]}]
    claim["spec"]["devices"]["requests"] = [{"name": "fpga", "firstAvailable": choices}]
    assert [each.tolerates for each in assignments(claim, NODE_NAME)] == [{"dead"}, set()]


def test_settings_that_could_do_nothing_are_refused():
    with pytest.raises(ConfigError, match="repair-namespaces needs taints"):
        require_settings(Config(node_name="n", repair_namespaces=("ops",)))
    with pytest.raises(ConfigError, match="pod-functions needs bitstream-dir"):
        require_settings(Config(node_name="n", pod_functions=True))


async def test_only_a_repair_claim_gets_a_failed_device(root, node, cluster, driver):
    node.plug(fault="fatal"), node.plug(fault="fatal")
    counted = cluster.pods.pods.add(namespace="default", name="old").containers.add(name="main")
    counted.devices.add(resource=AF0, ids=["dfl-port.1"])

    def claim(name, device=PORT0, value="fatal-error", namespace="ops", **more):
        tolerations = [{"key": KEY, "value": value}]
        return cluster.claim(name, device, namespace=namespace, tolerations=tolerations, **more)

    refused = {
        "default is not one of the repair-namespaces": claim("tenant", namespace="default"),
        "it is unhealthy (fatal-error": claim("choosy", value="cordoned"),
        "leave the function out": claim("loads", configs=ASKS_NLB3),
        "another pod has dfl-port.1": claim("intruder", PORT1),
    }
    repair = claim("repair")
    flags = "--taints=no-schedule", "--repair-namespaces=ops", stock(root)
    async with driver(*flags) as daemon:
        taint = [("fatal-error", "NoSchedule")]
        await eventually(lambda: cluster.taints() == {PORT0: taint, PORT1: taint})
        assert cluster.offered()[PORT0]["fault"] == "fatal-error"
        for complaint, each in refused.items():
            assert complaint in (await cluster.prepare(each)).error
        prepared = await cluster.prepare(repair)
        assert cluster.container(prepared)["nodes"] == {"/dev/dfl-port.0"}
        assert "another claim has" in (await cluster.prepare(claim("second"))).error
        watcher = claim("watcher", result(PORT1, adminAccess=True), namespace="monitoring")
        assert cluster.container(await cluster.prepare(watcher))["nodes"] == {"/dev/dfl-port.1"}
        await kill(daemon)
    async with driver(*flags):
        await eventually(lambda: _is_prepared_as(cluster, repair, prepared))


async def test_a_repair_claim_finds_a_card_uncleaned_and_the_next_tenant_does_not(
    root, node, cluster, driver, cli
):
    card, state = node.plug(), f"--state-dir={root / 'state'}"
    tenant, successor = cluster.claim("tenant", PORT0), cluster.claim("successor", PORT0)
    repair = cluster.claim("repair", PORT0, namespace="ops", tolerations=[{"operator": "Exists"}])
    async with driver("--taints=evict", "--repair-namespaces=ops", "--clean=wipe", state):
        await cluster.until_offered(PORT0)
        assert cluster.container(await cluster.prepare(tenant))
        memory(node, card).write_bytes(b"evidence")
        await asyncio.to_thread(cli, "cordon", card, state)
        await eventually(lambda: cluster.taints() == {PORT0: [("cordoned", "NoSchedule")]})
        await cluster.unprepare(tenant)

        assert cluster.container(await cluster.prepare(repair))
        assert memory(node, card).read_bytes() == b"evidence"
        await cluster.unprepare(repair)
        await asyncio.to_thread(cli, "uncordon", card, state)
        await eventually(lambda: cluster.offered() and not cluster.taints())
        assert cluster.container(await cluster.prepare(successor))
        assert memory(node, card).read_bytes() == b""


async def _is_prepared_as(cluster, claim, expected):
    return await cluster.prepare(claim) == expected
