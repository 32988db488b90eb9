"""Programming for a claim must harm no pod that is running."""

import asyncio
import os

from fpgaplugin.sim import NLB0, NLB3
from tests.dra.cluster import CARD1, PORT0, result
from tests.dra.test_prepare import ASKS_NLB3, daemon_with, records, stock
from tests.support.names import AF0
from tests.support.waiting import eventually

VIRTUAL = f"{CARD1}-port1"


def plug_with_virtual_function(node):
    """The second card's port becomes a virtual function of the first."""
    physical, virtual = node.plug(), node.plug()
    folders = {card: next(node.sysfs.glob(f"devices/**/{card}")) for card in (physical, virtual)}
    (fme,) = folders[virtual].glob("fpga_region/*/dfl-fme.*")
    fme.rename(node.root / "unplugged-fme")
    (port,) = folders[virtual].glob("fpga_region/*/dfl-port.*")
    (port / "id").write_text("1\n")
    (folders[virtual] / "physfn").symlink_to(os.path.relpath(folders[physical], folders[virtual]))
    return physical


async def test_a_claim_on_a_virtual_function_keeps_its_card_as_it_is(root, node, cluster, driver):
    card = plug_with_virtual_function(node)
    neighbour = cluster.claim("neighbour", VIRTUAL)
    claim = cluster.claim("tenant", PORT0, configs=ASKS_NLB3)
    watches_too = cluster.claim("both", PORT0, result(VIRTUAL, adminAccess=True), configs=ASKS_NLB3)
    async with driver(stock(root), "--pod-resources-socket=off"):
        await cluster.until_offered(PORT0, VIRTUAL)
        assert cluster.container(await cluster.prepare(neighbour))
        for each in (claim, watches_too):
            assert f"another claim has {VIRTUAL}" in (await cluster.prepare(each)).error
        assert node.find(card).functions == [NLB0]

        await cluster.unprepare(neighbour)
        assert cluster.container(await cluster.prepare(claim))
        assert node.find(card).functions == [NLB3]


async def test_so_does_a_pod_of_the_device_plugin(root, node, cluster, driver):
    card = plug_with_virtual_function(node)
    counted = cluster.pods.pods.add(namespace="default", name="old").containers.add(name="main")
    counted.devices.add(resource=AF0, ids=["dfl-port.1"])
    async with driver(stock(root)):
        await cluster.until_offered(PORT0)
        outcome = await cluster.prepare(cluster.claim("tenant", PORT0, configs=ASKS_NLB3))
    assert "another pod has dfl-port.1" in outcome.error
    assert node.find(card).functions == [NLB0]


async def test_recovering_a_running_pods_record_never_programs(root, node, cluster, driver):
    card = node.plug()
    cluster.run_pod("running", cluster.claim("tenant", PORT0, configs=ASKS_NLB3))
    async with driver(stock(root), command=daemon_with("sweeper", "_INTERVAL", 0.05)) as daemon:
        await daemon.logged("cannot recover the claim default/tenant: .* lacks its function")
        assert node.find(card).functions == [NLB0]
        node.program(card, NLB3)
        await eventually((records(root) / "uid-tenant.json").exists)


async def test_commands_respect_a_claim_that_the_kubelet_omits(root, node, cluster, driver, cli):
    card = node.plug()
    claim = cluster.claim("of-an-init-container", PORT0)
    flags = "--api=dra", f"--state-dir={root / 'state'}"
    program = "program", PORT0, "nlb3", stock(root), *flags
    async with driver():
        await cluster.until_offered(PORT0)
        await cluster.prepare(claim)
        for command in (program, ("drain", card, "--timeout=10ms", *flags)):
            done = await asyncio.to_thread(cli, *command)
            assert (done.returncode, "held by a pod" in done.stderr) == (1, True), done.stderr
        await cluster.unprepare(claim)
        assert (await asyncio.to_thread(cli, *program)).returncode == 0
