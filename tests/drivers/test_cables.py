"""Which card gets which cable."""

import asyncio

import pytest
from attrs import evolve

from fpgaplugin.cache import CableRule, CardRule, DeviceCache, Hold, scan
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.node.grant import AllocationError, make_grant
from fpgaplugin.state.cables import learn
from tests.support.cables import plug_cable, unplug_cable
from tests.support.pci_trees import U55C, folder, function, node_names, u30_chip, user
from tests.support.trees import discovery, write

A, B, BARE = "0000:3b:00.1", "0000:5e:00.1", "0000:3b:00.0"
PLACE_A = "pci0000:00/0000:3b:00"
RENDER_A, RENDER_B = "dri/renderD128", "dri/renderD129"
XDMA = CardRule(resource="example.com/bare", driver="xdma")


def alveo(root, address, serial):
    user(root, address, 128 + (address == B), files={"xmc.u.9/serial_num": f"{serial}\n"})


def bare(root, address=BARE, **more):
    """A card whose shell has been replaced."""
    name = f"xdma{address[-1]}_user"
    files = {"xdma/x/uevent": f"DEVNAME={name}"}
    return function(root, address, "10ee:903f", "xdma", files, [name], **more)


def where(root, **more):
    return discovery(root, **{"jtag": True, "custom_cards": (XDMA,)} | more)


def grants(root, **more):
    devices = asyncio.run(scan(where(root, **more))).offer.devices()
    return {d.id: d.fault.reason if d.fault else node_names(d) for d in devices}


def test_each_card_gets_the_cable_with_its_serial_number(root):
    alveo(root, A, "XFL1"), alveo(root, B, "XFL12")
    plug_cable(root, 1, "XFL12", 5, 0), plug_cable(root, "4.2", "XFL1", 17, 4)
    assert grants(root) == {
        A: [RENDER_A, "bus/usb/001/017", "ttyUSB5", "ttyUSB6", "ttyUSB7"],
        B: [RENDER_B, "bus/usb/001/005", "ttyUSB1", "ttyUSB2", "ttyUSB3"],
    }


def debug_node(root, kind):
    name = f"{kind}.u15105.0"
    write(root, {f"sys/devices/pci0000:00/{A}/{kind}.u.12/xrt_user/xfpga!{name}": None})
    write(root, {f"dev/xfpga/{name}": ""})
    return f"xfpga/{name}"


def test_while_it_is_off_nothing_of_usb_is_looked_at_or_granted(root, monkeypatch):
    alveo(root, A, "XFL1"), plug_cable(root, 1, "XFL1", 5, 0), debug_node(root, "xvc_pub")
    listed, listing = [], sysfs.listing
    monkeypatch.setattr(sysfs, "listing", lambda path: listed.append(path) or listing(path))
    assert grants(root, jtag=False) == {A: [RENDER_A]}
    assert [path for path in listed if "/usb" in path] == []


def test_xrts_debug_nodes_need_no_cable_and_leave_out_the_mailbox(root):
    alveo(root, A, "XFL1"), debug_node(root, "mailbox")
    wanted = [debug_node(root, kind) for kind in ("aximm_mon", "trace_s2mm", "xvc_pub")]
    assert grants(root) == {A: [RENDER_A, *wanted]}


def test_two_cables_with_one_serial_number_are_nobodys(root):
    alveo(root, A, "XFL1"), plug_cable(root, 1, "XFL1", 5, 0), plug_cable(root, 2, "XFL1", 6, 4)
    assert grants(root) == {A: [RENDER_A]}


def test_two_cards_with_one_serial_number_get_no_cable(root):
    alveo(root, A, "XFL1"), alveo(root, B, "XFL1"), plug_cable(root, 1, "XFL1", 5, 0)
    assert grants(root) == {A: [RENDER_A], B: [RENDER_B]}


def test_the_chips_of_a_u30_have_one_cable(root):
    u30_chip(root, A, 128), u30_chip(root, B, 129)
    cable = plug_cable(root, 1, "OTHER", 5, 0)
    stated = (CableRule(card=B, serial="OTHER"),)
    assert grants(root, cables=stated) == {A: [RENDER_A, *cable, RENDER_B]}


def test_only_the_config_can_pair_another_makers_device(root):
    alveo(root, A, "XFL1")
    cable = plug_cable(root, 1, "XFL1", 5, 0, vendor="0781", channels=1)
    assert grants(root) == {A: [RENDER_A]}
    assert grants(root, cables=(CableRule(card=BARE, serial="XFL1"),)) == {A: [RENDER_A, *cable]}


def test_a_card_whose_stated_cable_is_absent_is_withheld(root):
    alveo(root, A, "XFL1"), alveo(root, B, "XFL2")
    stated = (CableRule(card=A, serial="XFL1"),)
    assert grants(root, cables=stated) == {A: "no-cable", B: [RENDER_B]}


def test_neither_config_nor_memory_takes_a_cable_from_the_card_with_its_serial_number(root):
    bare(root), alveo(root, B, "XFL2")
    own = [RENDER_B, *plug_cable(root, 1, "XFL2", 5, 0)]
    assert grants(root, remembered_serials=((PLACE_A, "XFL2"),)) == {BARE: ["xdma0_user"], B: own}
    assert grants(root, cables=(CableRule(card=A, serial="XFL2"),)) == {BARE: "no-cable", B: own}


def test_a_remembered_cable_goes_to_no_card_that_is_split_or_behind_other_bridges(root):
    bare(root)
    cable, memory = plug_cable(root, 1, "XFL1", 5, 0), ((PLACE_A, "XFL1"),)
    assert grants(root, remembered_serials=memory) == {BARE: ["xdma0_user", *cable]}
    elsewhere = (("pci0000:00/0000:00:02.0/0000:3b:00", "XFL1"),)
    assert grants(root, remembered_serials=elsewhere) == {BARE: ["xdma0_user"]}
    bare(root, A)
    assert grants(root, remembered_serials=memory) == {BARE: ["xdma0_user"], A: ["xdma1_user"]}
    joined = grants(root, remembered_serials=memory, custom_cards=(evolve(XDMA, one_card="slot"),))
    assert joined == {BARE: ["xdma0_user", *cable, "xdma1_user"]}


def test_a_remembered_cable_goes_to_no_card_whose_virtual_function_is_anothers(root):
    virtual, memory = "0000:3b:04.2", ((PLACE_A, "XFL1"),)
    bare(root, virtual, physfn=bare(root))
    cable = plug_cable(root, 1, "XFL1", 5, 0)
    split = grants(root, remembered_serials=memory)
    assert split == {BARE: ["xdma0_user"], virtual: ["xdma2_user"]}
    alone = grants(root, remembered_serials=memory, custom_cards=(evolve(XDMA, address=virtual),))
    assert alone == {virtual: ["xdma2_user"]}
    joined = grants(root, remembered_serials=memory, custom_cards=(evolve(XDMA, one_card="slot"),))
    assert joined == {BARE: ["xdma0_user", *cable, "xdma2_user"]}


@pytest.mark.parametrize("other", ["0000:3b:00.2", "0000:3b:04.2"], ids=["physical", "virtual"])
async def test_an_alveo_has_no_cable_while_a_rule_offers_another_of_its_functions(root, other):
    alveo(root, A, "XFL1")
    bare(root, other, physfn=folder(root, A) if ":04." in other else None)
    cable = plug_cable(root, 1, "XFL1", 5, 0)
    async with DeviceCache(where(root)) as cache:
        await cache.settle()
        devices = {d.id: d.fault or node_names(d) for d in cache.snapshot.offer.devices()}
        assert devices == {A: [RENDER_A], other: ["xdma2_user"]}
        assert f"also reach {other}" in cache.snapshot.inventory[A].cable.problem.detail
        assert faults_while_a_has(cache, cable_nodes=frozenset(cable)) == {other: "stale-path"}


def test_cards_that_share_a_slot_in_a_vm_keep_their_cables(root):
    user(root, BARE, 129, files={"xmc.u.9/serial_num": "XFL2\n"}), alveo(root, A, "XFL1")
    first, second = plug_cable(root, 1, "XFL1", 5, 0), plug_cable(root, 2, "XFL2", 6, 4)
    assert grants(root) == {A: [RENDER_A, *first], BARE: [RENDER_B, *second]}


def faults_while_a_has(cache, **nodes):
    ports = frozenset({f"{A}-port0"})
    cache.set_holds([Hold(resource=U55C, device_id=A, ports=ports, **nodes)])
    return {d.id: d.fault.reason for d in cache.snapshot.offer.devices() if d.fault}


@pytest.mark.parametrize("kind", ["nodes", "cable_nodes"])
async def test_a_holders_old_tty_counts_even_where_it_is_in_no_grant(root, kind):
    alveo(root, A, "XFL1"), alveo(root, B, "XFL2")
    plug_cable(root, 1, "XFL2", 5, 0), plug_cable(root, 2, "XFL2", 6, 4)
    async with DeviceCache(where(root)) as cache:
        await cache.settle()
        for tty, faults in ((0, {B: "stale-path"}), (7, {B: "stale-path"}), (8, {})):
            assert faults_while_a_has(cache, **{kind: frozenset({f"ttyUSB{tty}"})}) == faults


async def test_what_cards_say_replaces_the_memory(root):
    alveo(root, A, "XFL1")
    inventory = (await scan(where(root))).inventory
    known = {PLACE_A: "EARLIER", "its old slot": "XFL1", "another slot": "XFL3"}
    assert learn(known, inventory) == {PLACE_A: "XFL1", "another slot": "XFL3"}


async def test_a_tty_that_has_just_passed_to_another_cable_is_not_granted(root):
    alveo(root, A, "XFL1"), plug_cable(root, 1, "XFL1", 5, 0)
    async with DeviceCache(where(root)) as cache:
        await cache.settle()
        unplug_cable(root, 1), plug_cable(root, 2, "XFL2", 5, 0)
        with pytest.raises(AllocationError, match="has just gone"):
            make_grant(cache, [*cache.snapshot.offer.devices()])


async def test_a_card_that_returns_as_another_function_is_still_its_holders(root):
    bare(root), bare(root, "0000:5e:00.2")
    async with DeviceCache(where(root)) as cache:
        await cache.settle()
        cache.set_holds([Hold(resource="a.com/b", device_id=A, ports=frozenset({f"{A}-port0"}))])
        assert {d.id: d.fault and d.fault.reason for d in cache.snapshot.offer.devices()} == {
            BARE: "held",
            "0000:5e:00.2": None,
        }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{card: '3b:00.0'}", "serial is required"),
        ("{card: U55C, serial: X}", "expected a PCI address"),
        ("{card: '3b:00.0', serial: X}, {card: '3b:00.1', serial: Y}", "already has a cable"),
        ("{card: '3b:00.0', serial: X}, {card: '5e:00.0', serial: X}", "already that of"),
    ],
)
def test_a_mistake_in_a_stated_pair_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        Sources({"config": "config.yaml"}).combine(f"cables: [{text}]".encode())
