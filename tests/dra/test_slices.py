"""What the slices say, and when they are written."""

import re

from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Discovery, Policy, scan
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.config import Config
from fpgaplugin.frontends.dra.attributes import describe
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.slices import Slices, slice_name
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.tasks import background
from tests.dra.cluster import CARD0, DRIVER, NODE_NAME, PORT0, PORT1
from tests.support.metrics import until_metric
from tests.support.names import AF0
from tests.support.waiting import eventually


def writes(api):
    return [r.verb for r in api.requests if r.verb in ("create", "update", "delete")]


async def checked_again(api):
    """Wait for a whole check that began after this call."""
    before = len(api.seen("list", "resourceslices"))
    await eventually(lambda: len(api.seen("list", "resourceslices")) >= before + 2)


async def test_slices_follow_the_cards(root, node, cluster, driver):
    first, second = node.plug(), node.plug(function=NLB3)
    node.plug()
    settings = root / "config.yaml"
    settings.write_text(f"aliases: [{{name: example.com/echo, function: {NLB3}}}]")
    async with driver("--config", settings, "--ignore=0000:22:*") as daemon:
        await cluster.until_offered(PORT0, PORT1)
        offered = cluster.offered()
        assert offered[PORT1]["alias"] == "example.com/echo"
        expected = {
            "mode": "af",
            "card": first,
            "driver": "dfl",
            "interface": INTERFACE,
            "function": NLB0,
            "shell": "",
            "alias": "",
            "resource": AF0,
            "fault": "",
            "numaNode": 0,
            "resource.kubernetes.io/numaNode": 0,
            "resource.kubernetes.io/pciBusID": first,
            "resource.kubernetes.io/pcieRoot": "pci0000:00",
        }
        assert expected.items() <= offered[PORT0].items()
        assert all(offered[PORT0][name] for name in ("vendor", "model", "pciID"))
        (published,) = cluster.api.all("resourceslices")
        assert published["metadata"]["ownerReferences"][0]["uid"] == "node-uid"

        node.program(first, NLB3)
        node.fault(second, "fatal")
        await eventually(
            lambda: {n: d["function"] for n, d in cluster.offered().items()} == {PORT0: NLB3}
        )

        # As a kubelet does when it starts.
        assert (await daemon.get("/readyz"))[0] == 503
        cluster.api.remove("resourceslices", published["metadata"]["name"])
        identity = await cluster.register(accepted=True)
        assert (identity.kind, identity.name) == ("DRAPlugin", DRIVER)
        assert identity.socket == str(cluster.socket)
        await eventually(cluster.offered)
        assert (await daemon.get("/readyz"))[0] == 200

        cluster.api.fail(403, plural="resourceslices")
        node.heal(second)
        await daemon.logged("needs the permission '(list|update)' on 'resourceslices")
        await until_metric(daemon, "dra_slices_current", 0)
        cluster.api.recover()
        await cluster.until_offered(PORT0, PORT1)
        await until_metric(daemon, "dra_slices_current", 1)

        cluster.registration_socket.unlink()
        await cluster.register(objection="no such version")
        await daemon.logged("the kubelet refuses the DRA driver.*no such version")
        assert (await daemon.get("/readyz"))[0] == 503
    assert cluster.offered()
    assert not cluster.registration_socket.exists()


async def test_a_pool_is_split_and_written_only_on_change(cluster, monkeypatch):
    monkeypatch.setattr("fpgaplugin.frontends.dra.slices._FIRST_CHECK", 0.01)
    monkeypatch.setattr("fpgaplugin.frontends.dra.slices._LAST_CHECK", 0.01)
    api = cluster.api
    devices = [{"name": f"fpga-{n}", "attributes": {}} for n in range(300)]

    def pool():
        specs = (published["spec"] for published in api.all("resourceslices"))
        return sorted(
            (len(s["devices"]), s["pool"]["generation"], s["pool"]["resourceSliceCount"])
            for s in specs
        )

    async with ApiClient(Config(kubeconfig=api.kubeconfig)) as client:
        for _ in ("first start", "restart"):
            slices = Slices(client, NODE_NAME, Counters(CollectorRegistry()))
            slices.offer(devices)
            async with background() as tasks:
                tasks.start("slices", slices.run())
                await checked_again(api)
            assert pool() == [(44, 1, 3), (128, 1, 3), (128, 1, 3)]
            assert writes(api) == ["create"] * 3

        async with background() as tasks:
            tasks.start("slices", slices.run())
            api.fail(409, "update", times=1)
            slices.offer(devices[:129])
            await eventually(lambda: pool() == [(1, 3, 2), (128, 3, 2)])
            api.remove("resourceslices", slice_name(NODE_NAME, 1))
            await eventually(lambda: pool() == [(1, 4, 2), (128, 4, 2)])
            slices.offer([])
            await eventually(lambda: not pool())


async def test_values_and_names_keep_to_the_limits(node):
    node.plug(ports=2)
    node.program("dfl-port.1", NLB3)
    policy = Policy(mode="region")
    snapshot = await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev), policy)
    (device,), (card,) = snapshot.offer.devices(), snapshot.inventory.values()

    def model(text):
        return describe(evolve(device, model=text), card, policy)["attributes"]["model"]["string"]

    assert model("x" * 64) == "x" * 64
    assert len(model("é" * 64).encode()) <= 64
    assert model("x" * 70 + "a") != model("x" * 70 + "b")
    assert model("a\udcff\n") == "a\\udcff\\n"

    nowhere = describe(evolve(device, pci=None), card, policy)
    assert nowhere["name"] == CARD0
    assert nowhere["attributes"]["function"] == {"string": ""}  # its ports differ
    assert not [name for name in nowhere["attributes"] if "/" in name or name == "numaNode"]

    for key in ("intel-fpga-port.0", "A_b" * 40):
        assert re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", claimed_name(key))
    long_names = {slice_name("n" * 252 + last, 10) for last in "ab"}
    assert len(long_names) == 2
    assert max(map(len, long_names)) <= 253


def test_it_needs_the_nodes_name(cluster, cli):
    done = cli("serve", "--api=dra", "--kubeconfig", cluster.api.kubeconfig)
    assert done.returncode == 2
    assert "needs node-name" in done.stderr
