"""One port, one holder, through the real daemon."""

import json

import pytest

from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.state.records import Records
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import write
from tests.support.waiting import eventually


def swap_numbers(node, functions=(NLB0, NLB0)):
    for card in node.cards():
        node.unplug(card.address)
    node.plug(slot=1, function=functions[1])
    node.plug(slot=0, function=functions[0])


def cdi_nodes(root):
    path = root / "cdi/fpgaplugin.io-fpga.json"
    devices = json.loads(path.read_text())["devices"] if path.exists() else []
    return {d["name"]: [n["path"] for n in d["containerEdits"]["deviceNodes"]] for d in devices}


async def test_a_held_port_that_is_reprogrammed_is_not_free_until_its_pod_goes(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        await kubelet.allocate(AF0, "dfl-port.0", pod='quote"and\nnewline')
        seen = set()
        kubelet.on_list = lambda name, listed: seen.update((name, d.health) for d in listed.devices)

        node.program("dfl-port.0", NLB3)

        await kubelet.until(lambda: AF3 in kubelet.view)
        await until_metric(
            daemon, "device_holder", 1, holder_pod=r'quote"and\nnewline', resource=AF3
        )
        assert (await scrape(daemon)).value("device_healthy", reason="held") == 0
        assert seen == {(AF3, "Unhealthy")}

        kubelet.containers.clear()
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Healthy"}})


async def test_a_port_held_under_another_mode_is_unhealthy_in_the_first_list(root, node, serve):
    node.plug(), node.plug()
    lists = []
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "old", "main"] = AF0, ["dfl-port.1"]
        kubelet.on_list = lambda _, listed: lists.extend((d.id, d.health) for d in listed.devices)
        async with serve("--mode=region"):
            await kubelet.until(lambda: len(kubelet.view.get(REGION, ())) == 2)

    assert set(lists) == {("dfl-fme.0", "Healthy"), ("dfl-fme.1", "Unhealthy")}


async def test_without_pod_resources_it_serves_and_says_so(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root, pod_resources=False) as kubelet, serve() as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        await kubelet.allocate(AF0, "dfl-port.0")
        node.program("dfl-port.0", NLB3)

        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Healthy"}})
        assert (await scrape(daemon)).value("pod_resources_up") == 0
        assert sum("held ports are not guarded" in line for line in daemon.log) == 1


async def test_the_new_owner_of_a_stale_path_is_withheld_even_after_a_restart(root, node, serve):
    node.plug(), node.plug()
    flags = "--state-dir", root / "state"
    async with StandInKubelet.running(root) as kubelet:
        async with serve(*flags):
            await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
            await eventually(lambda: list(root.glob("state/holds/*.json")))
        swap_numbers(node)
        async with serve(*flags) as daemon:
            expected = {AF0: {"dfl-port.0": "Unhealthy", "dfl-port.1": "Healthy"}}
            await kubelet.until(lambda: kubelet.view == expected)
            await until_metric(
                daemon, "device_healthy", 0, card="0000:13:00.0", reason="stale-path"
            )


async def test_a_cdi_grant_follows_its_card_and_keeps_others_off_it(root, node, serve):
    first, _ = node.plug(), node.plug()
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--cdi", "--cdi-dir", root / "cdi", "--host-dev-root=/host"),
    ):
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
        spec = json.loads((root / "cdi/fpgaplugin.io-fpga.json").read_text())
        grant = await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")

        assert (spec["cdiVersion"], spec["kind"]) == ("0.5.0", "fpgaplugin.io/fpga")
        assert spec["devices"][0]["containerEdits"]["deviceNodes"] == [
            {
                "path": "/dev/dfl-port.0",
                "hostPath": "/host/dfl-port.0",
                "permissions": "rw",
                "fileMode": 0o666,
            }
        ]
        assert [d.name for d in grant.cdi_devices] == ["fpgaplugin.io/fpga=0000-12-00.0-port0"]
        assert (list(grant.nodes), grant.variables["FPGA_PCI_ADDRESSES"]) == ([], first)

        swap_numbers(node)
        await eventually(lambda: cdi_nodes(root).get("0000-12-00.0-port0") == ["/dev/dfl-port.1"])
        await kubelet.until(lambda: kubelet.view.get(AF0, {}).get("dfl-port.1") == "Unhealthy")

        node.unplug(first)
        await eventually(lambda: list(cdi_nodes(root)) == ["0000-13-00.0-port0"])


async def test_only_region_devel_has_the_fme_in_the_spec(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root) as kubelet:
        for mode, nodes in (("region-devel", 2), ("region", 1)):
            async with serve("--cdi=true", "--cdi-dir", root / "cdi", "--mode", mode):
                await kubelet.until(lambda: REGION in kubelet.view)
                (root / "cdi/fpgaplugin.io-fpga.json").unlink()  # Allocate has to put it back
                grant = await kubelet.allocate(REGION, "dfl-fme.0")
            await kubelet.until(lambda: not kubelet.view)

            assert [d.name.partition("=")[2] for d in grant.cdi_devices] == sorted(
                cdi_nodes(root), reverse=True
            )
            assert len(grant.cdi_devices) == nodes


async def test_nothing_is_healthy_while_the_spec_cannot_be_written(root, node, serve):
    node.plug()
    write(root, {"cdi": "a file where the folder should be"})
    seen = []
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--cdi", "--cdi-dir", root / "cdi") as daemon,
    ):
        kubelet.on_list = lambda _, listed: seen.extend(d.health for d in listed.devices)
        await kubelet.until(lambda: seen)
        await daemon.logged("no-cdi-spec: cannot write")
        assert seen == ["Unhealthy"]

        (root / "cdi").unlink()

        await kubelet.until(lambda: seen[-1] == "Healthy")
        assert cdi_nodes(root)


@pytest.mark.parametrize("stored", [False, True])
async def test_a_hold_is_known_in_the_first_list_to_a_kubelet_that_comes_late(
    root, node, serve, stored
):
    card = node.plug(function=NLB3)
    write(root, {"pod-resources": None})
    seen = []
    async with StandInKubelet.running(root, started=False) as kubelet:
        kubelet.on_list = lambda _, listed: seen.extend(d.health for d in listed.devices)
        if stored:
            Records(root, "holds").put(
                "a", {"resource": AF0, "device": "dfl-port.0", "ports": [f"{card}-port0"]}
            )
        else:
            kubelet.containers["default", "old", "main"] = AF0, ["dfl-port.0"]
        async with serve("--state-dir", root) as daemon:
            await daemon.logged("no lease ends" if stored else "not guarded")
            await kubelet.start()
            await kubelet.until(lambda: seen)

    assert seen[0] == "Unhealthy"
