"""Preparing and unpreparing claims, through the real daemon."""

import asyncio
import json
import sys

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.programming import opened
from fpgaplugin.sim.upkeep import memory
from fpgaplugin.state.turns import Turns
from tests.dra.cluster import CARD0, CARD1, DRIVER, PORT0, PORT1, allocated, config, result
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0
from tests.support.waiting import eventually

ASKS_NLB3 = [config(function="nlb3")]


def daemon_with(module, constant, value):
    setting = f"import fpgaplugin.frontends.dra.{module} as m; m.{constant}; m.{constant} = {value}"
    return [sys.executable, "-c", f"{setting}; import fpgaplugin.cli as c; c.main()", "serve"]


def records(root):
    return root / f"plugins/{DRIVER}/claims"


def claim_spec(root):
    return root / "cdi/fpgaplugin.io-claim.json"


def stock(root):
    """Fill a bitstream store, and return the flag for it."""
    (root / "store").mkdir()
    for function, name in ((NLB0, "nlb0"), (NLB3, "nlb3")):
        (root / f"store/{name}.gbs").write_bytes(gbs(function, name))
    return f"--bitstream-dir={root / 'store'}"


async def kill(daemon):
    daemon.process.kill()
    await daemon.process.wait()


def reboot(root):
    for spec in (root / "cdi").iterdir():
        spec.unlink()
    for path in records(root).glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": "an earlier one"}))


async def test_each_claim_of_a_call_has_its_own_outcome(root, node, cluster, driver):
    node.plug(ports=2), node.plug(fault="fatal")
    good = cluster.claim("good", result(PORT0, "one"), result(f"{CARD0}-port1", "two"))
    replaced = cluster.claim("replaced", PORT0)
    bad = {
        "fatal-error": cluster.claim("sick", PORT1),
        "'fpga-gone' is not offered": cluster.claim("unplugged", "fpga-gone"),
        "unknown parameter 'speed'": cluster.claim("typo", PORT0, configs=[config(speed=1)]),
        "404": allocated("deleted", PORT0),
        "taken its place": {"metadata": replaced["metadata"] | {"uid": "older"}},
        "makes no sense: KeyError": cluster.claim("malformed", {}),
    }
    async with driver() as daemon:
        await until_metric(daemon, "device_healthy", 0, reason="fatal-error")
        await eventually(cluster.offered)
        prepared, *failed = await cluster.prepare(good, *bad.values())
        for complaint, outcome in zip(bad, failed, strict=True):
            assert complaint in outcome.error
            assert not outcome.devices

        one, both = cluster.container(prepared, "one"), cluster.container(prepared)
        assert (one["nodes"], one["FPGA_DEVICE_IDS"]) == ({"/dev/dfl-port.0"}, "dfl-port.0")
        assert both["nodes"] == {"/dev/dfl-port.0", "/dev/dfl-port.1"}
        assert both["FPGA_DEVICE_IDS"] == "dfl-port.0,dfl-port.1"
        names = [name for device in prepared.devices for name in device.cdi_devices]
        assert len(names) == len(set(names)) == 5
        metrics = await scrape(daemon)
        assert metrics.value("dra_prepared_claims") == 1
        assert metrics.value("dra_prepares_total", result="failure") == len(bad)

        cluster.api.fail(503)
        assert await cluster.prepare(good) == prepared
        for _ in range(2):
            assert not any(each.error for each in await cluster.unprepare(good, *bad.values()))
        assert not claim_spec(root).exists()
        assert not list(records(root).iterdir())


async def test_a_device_has_one_claim_at_a_time(node, cluster, driver):
    node.plug()
    rivals = cluster.claim("one", PORT0), cluster.claim("two", PORT0)
    admin = cluster.claim("admin", result(PORT0, adminAccess=True))
    async with driver():
        await cluster.until_offered(PORT0)
        watching, *outcomes = await cluster.prepare(admin, *rivals)
        assert cluster.container(watching)["nodes"] == {"/dev/dfl-port.0"}
        assert sorted("in use by another claim" in each.error for each in outcomes) == [False, True]
        winner, loser = rivals[::-1] if outcomes[0].error else rivals

        await cluster.unprepare(winner)
        assert cluster.container(await cluster.prepare(loser))

        by_name = cluster.claim("by-name", PORT0, configs=ASKS_NLB3)
        by_id = cluster.claim("by-id", PORT0, configs=[config(function=NLB0.upper())])
        await cluster.unprepare(loser)
        assert "programming is off" in (await cluster.prepare(by_name)).error
        assert cluster.container(await cluster.prepare(by_id))


async def test_a_claim_outlasts_a_kill_a_renumbering_and_a_new_mode(root, node, cluster, driver):
    node.plug(), node.plug()
    claim = cluster.claim("tenant", PORT0)
    async with driver() as daemon:
        await cluster.until_offered(PORT0, PORT1)
        prepared = await cluster.prepare(claim)
        await kill(daemon)
    reboot(root)
    for card in node.cards():
        node.unplug(card.address)
    node.plug(slot=1), node.plug(slot=0)

    # With no word from the kubelet, as when only an init container has the claim.
    async with driver("--mode=region-devel", "--pod-resources-socket=off"):
        await cluster.until_offered(CARD1)
        container = await eventually(lambda: cluster.container(prepared))
        assert cluster.offered().keys() == {CARD1}
        assert container["nodes"] == {"/dev/dfl-port.1"}
        assert container["FPGA_DEVICE_NODES"] == "/dev/dfl-port.1"
        assert await cluster.prepare(claim) == prepared

        whole = cluster.claim("whole", CARD0)
        assert "in use by another claim" in (await cluster.prepare(whole)).error
        await cluster.unprepare(claim)
        await cluster.until_offered(CARD0, CARD1)
        nodes = cluster.container(await cluster.prepare(whole))["nodes"]
        assert nodes == {"/dev/dfl-port.1", "/dev/dfl-fme.1"}


async def test_holders_under_both_apis_are_seen(root, node, cluster, driver, cli):
    node.plug(), node.plug()
    counted = cluster.pods.pods.add(namespace="default", name="old").containers.add(name="main")
    counted.devices.add(resource=AF0, ids=["dfl-port.0"])
    claim = cluster.claim("tenant", PORT1)
    async with driver() as daemon:
        await until_metric(daemon, "device_healthy", 0, reason="held")
        await cluster.until_offered(PORT1)
        assert "held" in (await cluster.prepare(cluster.claim("late", PORT0))).error
        await cluster.prepare(claim)
        cluster.run_pod("new", claim)
        await until_metric(daemon, "device_holder", 1, holder_pod="new", device="dfl-port.1")
        assert (await scrape(daemon)).value("device_healthy", device="dfl-port.1") == 1

    for api, held in (("dra", "dfl-port.0"), ("device-plugin", "dfl-port.1")):
        listed = await asyncio.to_thread(cli, "list", f"--api={api}")
        rows = {row.split()[0]: row for row in listed.stdout.splitlines() if row.strip()}
        assert "default/new/main" in rows["dfl-port.1"]
        assert [name for name in ("dfl-port.0", "dfl-port.1") if "held" in rows[name]] == [held]


async def test_a_claim_programs_and_again_after_a_reboot(root, node, cluster, driver):
    card, other = node.plug(), node.plug()
    flags = "--mode=region", stock(root)
    claim = cluster.claim("tenant", CARD0, configs=[config("FromClass", function="x"), *ASKS_NLB3])
    admin = cluster.claim("admin", result(CARD1, adminAccess=True), configs=ASKS_NLB3)
    async with driver(*flags) as daemon:
        await cluster.until_offered(CARD0, CARD1)
        with opened(node, "dfl-port.0"):
            assert "dfl-port.0" in (await cluster.prepare(claim)).error
        assert not claim_spec(root).exists()

        prepared, watching = await cluster.prepare(claim, admin)
        container = cluster.container(prepared)
        assert container["nodes"] == {"/dev/dfl-port.0"}
        assert container["FPGA_FUNCTION_IDS"] == NLB3
        assert cluster.container(watching)
        assert (node.find(card).functions, node.find(other).functions) == ([NLB3], [NLB0])
        await eventually(lambda: cluster.offered().get(CARD0, {}).get("function") == NLB3)

        # A running pod's port is left alone, even if the name has come to mean something else.
        (root / "store/nlb3.gbs").write_bytes(gbs("1" * 32, "nlb3"))
        assert await cluster.prepare(claim) == prepared
        assert (await scrape(daemon)).value("programmings_total", result="success") == 1
        (root / "store/nlb3.gbs").write_bytes(gbs(NLB3, "nlb3"))

        node.program(card, NLB0)  # as a reset would
        await daemon.logged(f"default/tenant cannot start: {CARD0} does not have the function")
        await eventually(lambda: cluster.container(prepared) is None)
        await kill(daemon)

    reboot(root)
    async with driver(*flags) as daemon:
        await until_metric(daemon, "device_healthy", 1, card=card)
        assert await cluster.prepare(claim) == prepared
        assert node.find(card).functions == [NLB3]
        assert cluster.container(prepared) == container


async def test_programming_keeps_to_namespaces_cordons_and_the_deadline(
    root, node, cluster, driver, cli
):
    card = node.plug(ports=2, function=NLB3)
    settings = root / "config.yaml"
    settings.write_text("functions: [{function: nlb3, namespaces: [lab]}]")
    state = f"--state-dir={root / 'state'}"
    asks = cluster.claim("asks", PORT0, configs=ASKS_NLB3)
    allowed = cluster.claim("allowed", PORT0, configs=[config(function="nlb0")])
    impatient = daemon_with("service", "_SHARE_OF_DEADLINE", 0.005)
    async with driver("--config", settings, state, stock(root), command=impatient):
        await eventually(cluster.offered)
        assert "not allowed in namespace default" in (await cluster.prepare(asks)).error

        with Turns(root / "state").at(card):  # somebody else is programming the card
            slow = await cluster.prepare(allowed, timeout=45)
        assert "longer than the kubelet waits" in slow.error
        assert cluster.container(await cluster.prepare(allowed))
        assert node.find(card).functions == [NLB0, NLB3]

        await asyncio.to_thread(cli, "cordon", card, state)
        await eventually(lambda: not cluster.offered())
        prepared = await cluster.prepare(allowed)
        assert cluster.container(prepared)
        node.program(card, NLB3)
        await eventually(lambda: cluster.container(prepared) is None)
        assert "cordoned" in (await cluster.prepare(allowed)).error


async def test_damaged_and_stale_records_are_put_right(root, node, cluster, driver):
    node.plug(ports=4)
    names = "truncated", "hollow", "deleted", "newer"
    claims = [cluster.claim(name, f"{CARD0}-port{n}") for n, name in enumerate(names)]
    async with driver():
        await eventually(cluster.offered)
        truncated, hollow, deleted, _ = await cluster.prepare(*claims)
    cluster.run_pod("a", claims[0]), cluster.run_pod("b", claims[1])
    cluster.api.remove("resourceclaims", "deleted", "default")
    (records(root) / "uid-truncated.json").write_text('{"version": 1, "na')
    (records(root) / "uid-hollow.json").write_text('{"version": 1}')
    (records(root) / "uid-newer.json").write_text('{"version": 2}')

    cluster.api.fail(503, "get", "resourceclaims")
    async with driver(command=daemon_with("sweeper", "_INTERVAL", 0.05)) as daemon:
        for name in ("truncated", "hollow"):
            await daemon.logged(f"uid-{name}.json is damaged.*set aside as")
        await daemon.logged("uid-newer.json is from a newer fpgaplugin")
        asked = len(cluster.api.requests)
        await eventually(lambda: len(cluster.api.requests) > asked + 12)
        await eventually(lambda: cluster.container(deleted))  # an outage frees nothing

        cluster.api.recover()
        await eventually(lambda: cluster.container(truncated) and cluster.container(hollow))
        await eventually(lambda: cluster.container(deleted) is None)
    assert len([*records(root).glob("*.damaged-*")]) == 2
    assert not (records(root) / "uid-deleted.json").exists()
    assert (records(root) / "uid-newer.json").read_text() == '{"version": 2}'


async def test_nothing_is_prepared_that_cannot_be_stored(root, node, cluster, driver):
    node.plug()
    claim = cluster.claim("tenant", PORT0)
    (root / "cdi").mkdir()
    claim_spec(root).write_text("left by a claim that has gone")
    async with driver():
        await eventually(cluster.offered)
        assert not claim_spec(root).exists()

        records(root).touch()
        assert "uid-tenant.json" in (await cluster.prepare(claim)).error
        records(root).unlink()

        claim_spec(root).mkdir()
        assert f"cannot write {claim_spec(root)}" in (await cluster.prepare(claim)).error
        claim_spec(root).rmdir()
        await eventually(claim_spec(root).is_file)
        assert cluster.container(await cluster.prepare(claim))


async def test_a_claim_gets_a_clean_port_and_keeps_what_it_has_put_there(
    root, node, cluster, driver
):
    card = node.plug()
    first, second = cluster.claim("first", PORT0), cluster.claim("second", PORT0)
    async with driver("--clean=wipe", f"--state-dir={root / 'state'}"):
        await eventually(cluster.offered)
        assert cluster.container(await cluster.prepare(first))
        memory(node, card).write_bytes(b"secret")
        assert cluster.container(await cluster.prepare(first))
        assert memory(node, card).read_bytes() == b"secret"
        await cluster.unprepare(first)
        assert cluster.container(await cluster.prepare(second))
        assert memory(node, card).read_bytes() == b""
