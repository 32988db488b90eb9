"""Cables under ``ftdi_sio``, on Alveos under XRT's drivers. The tests run in this order."""

import json

import pytest
import pytest_asyncio

from tests.e2e.boards.machine import (
    CABLE_A,
    CABLE_B,
    TWIN_OF_A,
    A,
    B,
    bind,
    cable_behind,
    plug_in,
    pull_out,
)
from tests.e2e.dfl.plugin import PATIENCE
from tests.support.pci_trees import U55C
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")
WELL = {U55C: {A: "Healthy", B: "Healthy"}}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def plugin(serving):
    async with serving("--jtag") as plugin:
        await plugin.offers(WELL)
        yield plugin


def nodes_of(plugin, card):
    """What a container that starts now would get."""
    spec = json.loads((plugin.root / "cdi/fpgaplugin.io-fpga.json").read_text())
    name = f"{card.replace(':', '-')}-port0"
    edits = (device["containerEdits"] for device in spec["devices"] if device["name"] == name)
    return [node["path"] for each in edits for node in each["deviceNodes"]]


async def has_cable(plugin, card, cable):
    """Wait until a card's nodes lead to this cable's JTAG and console, and to no other's."""
    wanted = [cable] * 2 if cable else []
    await eventually(
        lambda: (
            (nodes := nodes_of(plugin, card))
            and [*filter(None, map(cable_behind, nodes))] == wanted
        ),
        PATIENCE,
    )
    return [node for node in nodes_of(plugin, card) if cable_behind(node)]


async def replug(plugin, *pairs):
    """Pull out every cable, and plug these in one by one. Return the nodes of each."""
    pull_out()
    for card, _ in pairs:
        await has_cable(plugin, card, None)
    return [plug_in(cable) or await has_cable(plugin, card, cable) for card, cable in pairs]


async def test_a_card_gets_its_own_cable_however_they_are_numbered(plugin):
    assert nodes_of(plugin, A)[1:] == ["/dev/xfpga/xvc_pub.u257.0"]
    before = await replug(plugin, (A, CABLE_A), (B, CABLE_B))
    assert before[0] == ["/dev/bus/usb/001/002", "/dev/ttyUSB0"]
    assert await replug(plugin, (B, CABLE_B), (A, CABLE_A)) == before
    assert plugin.kubelet.view == WELL


async def test_two_cables_with_one_serial_number_are_nobodys(plugin):
    plug_in(TWIN_OF_A)
    assert await has_cable(plugin, A, None) == []
    pull_out(TWIN_OF_A)
    assert len(await has_cable(plugin, A, CABLE_A)) == 2


async def test_a_card_whose_cable_takes_a_granted_path_is_withheld(plugin, serving):
    async with serving("--jtag", "--cdi=false") as by_path:
        await by_path.offers(WELL)
        grant = await by_path.kubelet.allocate(U55C, A, pod="tenant")
        granted = [node.host_path for node in grant.nodes]
        assert [*map(cable_behind, granted)] == [None, None, CABLE_A, CABLE_A]
        await replug(plugin, (A, CABLE_A), (B, CABLE_B))
        assert [*map(cable_behind, granted)] == [None, None, CABLE_B, CABLE_B]
        await by_path.daemon.logged(f"{B} is Unhealthy .*stale-path", PATIENCE)
        await by_path.offers({U55C: {A: "Healthy", B: "Unhealthy"}})


async def test_under_cdi_a_card_is_withheld_while_a_pod_has_its_console(plugin):
    granted = await has_cable(plugin, A, CABLE_A)
    await plugin.kubelet.allocate(U55C, A, pod="tenant")
    pull_out()
    await has_cable(plugin, A, None)
    plug_in(CABLE_B)
    await plugin.gives_reason(B, "stale-path")
    await eventually(lambda: [*map(cable_behind, granted)] == [CABLE_B] * 2, PATIENCE)
    plug_in(CABLE_A)
    await has_cable(plugin, A, CABLE_A)
    assert await has_cable(plugin, B, None) == []
    await plugin.offers({U55C: {A: "Healthy", B: "Unhealthy"}})

    plugin.kubelet.containers.clear()
    await plugin.offers(WELL)
    assert await has_cable(plugin, B, CABLE_B) == granted


async def test_a_card_that_leaves_xrt_and_has_no_serial_number_keeps_its_cable(plugin):
    management = f"{B[:-1]}0"
    bind(B, "vfio-pci"), bind(management, "vfio-pci")
    plugin.configure(**{"custom-cards": [{"resource": "a.com/bare", "address": f"{B[:-1]}*"}]})
    await plugin.offers({U55C: {A: "Healthy"}, "a.com/bare": {management: "Healthy"}})
    assert len(await has_cable(plugin, management, CABLE_B)) == 2
