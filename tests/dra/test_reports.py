"""What a pod's owner is told of a device: in the pod's status, and in the claim's."""

import asyncio

from fpgaplugin.frontends.dra.health import SERVICES
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.wire import rpc
from fpgaplugin.wire.dra_health_pb2 import Bulletin, Subscription
from tests.dra.cluster import DRIVER, NODE_NAME, PORT0, PORT1, config
from tests.dra.test_prepare import ASKS_NLB3, daemon_with, stock
from tests.support.waiting import eventually

WELL = Bulletin.HEALTHY, ""


async def until_told(stream, expected):
    async with asyncio.timeout(30):
        while True:
            entries = (await stream.read()).entries
            assert {entry.device.pool for entry in entries} == {NODE_NAME}
            if {e.device.name: (e.health, e.why.partition(":")[0]) for e in entries} == expected:
                return


async def test_the_kubelet_hears_of_the_hardware_alone(root, node, cluster, driver, cli):
    first, second = node.plug(), node.plug()
    state = f"--state-dir={root / 'state'}"
    async with (
        driver(state, command=daemon_with("health", "_REPEAT_AFTER", 0.05)),
        rpc.channel(cluster.socket) as channel,
    ):
        await cluster.until_offered(PORT0, PORT1)
        named = (await cluster.register(accepted=True)).services
        assert named == ["v1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"]
        await cluster.prepare(cluster.claim("tenant", PORT0))
        new, old = (rpc.caller(channel, s, "NodeWatchResources")(Subscription()) for s in SERVICES)
        for _ in range(10):  # with no change, or the kubelet would stop believing it
            await until_told(old, {PORT0: WELL, PORT1: WELL})

        await asyncio.to_thread(cli, "cordon", first, state)
        await cluster.until_offered(PORT1)
        node.fault(second, "hot")
        await until_told(new, {PORT0: WELL, PORT1: (Bulletin.UNHEALTHY, "overheated")})
        node.heal(second)
        node.fault(first, "fatal")
        await until_told(new, {PORT0: (Bulletin.UNHEALTHY, "fatal-error"), PORT1: WELL})
        node.unplug(first)
        await until_told(new, {PORT0: (Bulletin.UNHEALTHY, "missing"), PORT1: WELL})


async def test_a_claim_shows_what_is_loaded_or_why_it_is_not_ready(root, node, cluster, driver):
    card, _ = node.plug(), node.plug()
    theirs = {"driver": "nic.example.com", "pool": NODE_NAME, "device": "nic-0"}
    claim = cluster.claim("tenant", PORT0, configs=ASKS_NLB3)
    claim["status"]["devices"] = [theirs]
    cluster.api.put("resourceclaims", claim)
    unlucky = cluster.claim("unlucky", PORT1, configs=[config(function="absent")])

    async def until_shown(name, ready, reason):
        def entry():
            devices = cluster.api.get("resourceclaims", name, "default")["status"].get("devices")
            for each in devices or ():
                if each["driver"] == DRIVER and each["conditions"][0]["reason"] == reason:
                    return each
            return None

        found = await eventually(entry)
        assert found["conditions"][0]["status"] == ready
        return found

    async with driver("--claim-status", stock(root), f"--state-dir={root / 'state'}") as daemon:
        await cluster.until_offered(PORT0, PORT1)
        cluster.api.fail(403, "patch")
        prepared, refused = await cluster.prepare(claim, unlucky)
        assert cluster.container(prepared)
        await daemon.logged("needs the permission 'patch' on 'resourceclaims.*/status'")
        cluster.api.recover()

        data = (await until_shown("tenant", "True", "Prepared"))["data"]
        assert (data["function"], data["functionID"], len(data["sha256"])) == ("nlb3", NLB3, 64)
        shown = await until_shown("unlucky", "False", "PrepareFailed")
        assert shown["conditions"][0]["message"] == refused.error

        node.program(card, NLB0)
        data = (await until_shown("tenant", "False", "FunctionLost"))["data"]
        assert data == {"function": "nlb0", "functionID": NLB0}
        node.fault(card, "fatal")
        await until_shown("tenant", "False", "FatalError")
    assert theirs in cluster.api.get("resourceclaims", "tenant", "default")["status"]["devices"]
    assert all(
        "resourceVersion" in r.body["metadata"] for r in cluster.api.seen("patch", "resourceclaims")
    )
