"""A force-deleted pod loses its claim at once, and runs on."""

import sys

from tests.dra.cluster import PORT0, PORT1
from tests.dra.test_prepare import claim_spec, daemon_with, records
from tests.support.metrics import until_metric
from tests.support.trees import write
from tests.support.waiting import eventually

POD = "0f0f0f0f-0000-4000-8000-000000000001"
PROCESSES = f"fs/cgroup/pids/kubepods/besteffort/pod{POD}/pids.current"
SHORT_GRACE = [
    sys.executable,
    "-c",
    "import fpgaplugin.node.verdict as v; v.GRACE = 3; import fpgaplugin.cli as c; c.main()",
]
PATIENT = [
    sys.executable,
    "-c",
    "import fpgaplugin.cache.scanner as s, fpgaplugin.cli as c; s.HUNG_AFTER = 600; c.main()",
]


async def force_delete(cluster, daemon):
    """Prepare a claim, and then delete it and its pod as the kubelet's own sweep would."""
    claim = cluster.claim("tenant", PORT0)
    claim["status"]["reservedFor"] = [{"resource": "pods", "name": "p", "uid": POD}]
    cluster.api.put("resourceclaims", claim)
    await cluster.until_offered(PORT0)
    await cluster.prepare(claim)
    cluster.run_pod("p", claim)
    await until_metric(daemon, "device_holder", 1, holder_pod="p")
    cluster.api.remove("resourceclaims", "tenant", "default")
    cluster.pods.Clear()
    assert not (await cluster.unprepare(claim)).error


async def test_its_device_is_kept_for_its_grace_period(node, cluster, driver):
    node.plug()
    async with driver(command=SHORT_GRACE) as daemon:
        await force_delete(cluster, daemon)
        await daemon.logged("held: .* waiting out the grace period")
        await until_metric(daemon, "device_healthy", 1)
        assert cluster.container(await cluster.prepare(cluster.claim("next", PORT0)))


async def test_its_device_is_kept_while_it_has_processes_even_by_a_new_daemon(
    root, node, cluster, driver
):
    node.plug()
    write(node.sysfs, {PROCESSES: "3\n"})
    state, successor = f"--state-dir={root}/state", cluster.claim("next", PORT0)
    async with driver(state) as daemon:
        await force_delete(cluster, daemon)
        assert "in use by another claim" in (await cluster.prepare(successor)).error
    async with driver(state):
        assert "force-deleted" in (await cluster.prepare(successor)).error
        await cluster.until_offered()

        write(node.sysfs, {PROCESSES: "0\n"})
        await cluster.until_offered(PORT0)
        assert cluster.container(await cluster.prepare(successor))


async def test_a_kubelet_that_does_not_answer_lets_no_record_go(root, node, cluster, driver):
    node.plug()
    claim, socket = cluster.claim("tenant", PORT0), root / "pod-resources/kubelet.sock"
    counting = "import fpgaplugin.frontends.dra.sweeper as s; sweep = s.Sweeper.sweep; "
    counting += "s.Sweeper.sweep = lambda self: s.log.info('sweeping') or sweep(self); "
    *python, code, serve = daemon_with("sweeper", "_INTERVAL", 0.05)
    async with driver(command=[*python, counting + code, serve]) as daemon:
        await cluster.until_offered(PORT0)
        await cluster.prepare(claim)
        socket.rename(root / "away")
        await until_metric(daemon, "pod_resources_up", 0)
        cluster.api.remove("resourceclaims", "tenant", "default")
        enough = sum("sweeping" in line for line in daemon.log) + 5
        await eventually(lambda: sum("sweeping" in line for line in daemon.log) > enough)
        assert (records(root) / "uid-tenant.json").exists()

        (root / "away").rename(socket)
        await eventually(lambda: not claim_spec(root).exists())


async def test_a_card_that_is_slow_at_a_restart_keeps_its_specs_and_slice(node, cluster, driver):
    card, _ = node.plug(), node.plug()
    async with driver():
        await cluster.until_offered(PORT0, PORT1)
        prepared = await cluster.prepare(cluster.claim("tenant", PORT0))
        before = cluster.container(prepared)
    node.fault(card, "hung")
    async with driver(command=PATIENT) as daemon:
        await until_metric(daemon, "device_healthy", 1, device="dfl-port.1")
        await cluster.register(accepted=True)
        assert (await cluster.prepare(cluster.claim("other", PORT1))).devices
        assert cluster.container(prepared) == before
        assert cluster.offered().keys() == {PORT0, PORT1}

        node.unplug(card)
        await cluster.until_offered(PORT1)
        await eventually(lambda: cluster.container(prepared) is None)
