import builtins
import os
import shutil

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import Quantity
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import attribute, look, summary, write

DRIVERS = pytest.mark.parametrize("driver", ["dfl", "opae"])
PORT = {"dfl": "dfl-port.0", "opae": "intel-fpga-port.0"}
FME = {"dfl": "dfl-fme.0", "opae": "intel-fpga-fme.0"}


def flat_card(root, number=0, function=NLB0 + "\n", interface=INTERFACE + "\n", node=None):
    card = f"sys/class/fpga/intel-fpga-dev.{number}"
    write(
        root,
        {
            f"{card}/intel-fpga-fme.{number}/pr/interface_id": interface,
            f"{card}/intel-fpga-port.{number}/afu_id": function,
            f"dev/intel-fpga-fme.{number}": node,
            f"dev/intel-fpga-port.{number}": node,
        },
    )
    return root / card


def hyphenated(digits):
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def test_both_drivers_on_one_node(root, node):
    node.plug("dfl", ports=2)
    node.plug("opae", function=NLB3, slot=4)

    offer = look(root).offer

    assert summary(offer) == {
        AF0: {"dfl-port.0": None, "dfl-port.1": None},
        AF3: {"intel-fpga-port.0": None},
    }
    device = offer.resources[AF3].devices["intel-fpga-port.0"]
    assert (device.pci.address, device.pci.numa_node) == ("0000:92:00.0", 1)
    assert (device.vendor, device.model, device.driver) == ("intel", "PAC Arria 10 GX", "opae")
    assert (device.interface_id, device.key) == (INTERFACE, "0000:92:00.0-port0")
    assert device.pci.ancestors == ("pci0000:80", "0000:80:01.0", "0000:90:00.0", "0000:91:00.0")


@pytest.mark.parametrize("node_content", [None, ""], ids=["folder", "file"])
@pytest.mark.parametrize(
    "spell",
    [
        str,
        str.upper,
        hyphenated,
        lambda id_: id_ + "\r\n",
        lambda id_: (id_ + "\n").ljust(4097, "\0"),
        lambda id_: "\ufeff " + hyphenated(id_).upper() + " \n\n",
    ],
    ids=["bare", "upper", "hyphens", "crlf", "nul-padded", "bom-and-spaces"],
)
def test_hand_made_trees_read_like_clean_ones(root, spell, node_content):
    flat_card(root, 0, spell(NLB0), spell(INTERFACE), node_content)
    write(root, {"sys/class/fpga/README": "not a card"})

    assert summary(look(root).offer) == {AF0: {"intel-fpga-port.0": None}}
    assert summary(look(root, mode="region").offer) == {REGION: {"intel-fpga-fme.0": None}}


def test_a_flat_dfl_tree(root):
    card = "sys/class/fpga_region/region0"
    inner = f"{card}/dfl-fme.0/dfl-fme-region.0/fpga_region/region1"
    write(root, {f"{inner}/compat_id": INTERFACE, f"{card}/dfl-port.0/afu_id": NLB0})
    write(root, {"dev/dfl-port.0": "", "dev/dfl-fme.0": "", "sys/class/fpga_region/region7": None})

    assert summary(look(root, mode="region-devel").offer) == {REGION: {"dfl-fme.0": None}}


@pytest.mark.parametrize("text", ["", "\n", "zz" * 16, NLB0[:31], f"../{NLB0}", b"\xff\xfe\0"])
def test_a_bad_id_costs_only_its_own_card(root, text):
    flat_card(root, 0, function=text)
    flat_card(root, 1)

    assert summary(look(root).offer) == {
        None: {"intel-fpga-port.0": "bad-id"},
        AF0: {"intel-fpga-port.1": None},
    }


def test_all_zeros_means_that_nothing_is_loaded(root):
    flat_card(root, function="0" * 32)

    assert summary(look(root).offer) == {None: {"intel-fpga-port.0": "empty"}}
    assert summary(look(root, mode="region").offer) == {REGION: {"intel-fpga-fme.0": None}}


@DRIVERS
@pytest.mark.parametrize(
    ("fault", "af", "region"),
    [
        ("dead", (None, "dead"), (REGION, "dead")),
        ("fatal", (AF0, "fatal-error"), (REGION, "fatal-error")),
        ("hot", (AF0, "overheated"), (REGION, "overheated")),
        ("busy", (None, "programming"), (REGION, None)),
        ("no-node", (AF0, "no-node"), (REGION, "no-node")),
        ("unbound", (None, "incomplete"), (REGION, "incomplete")),
        ("slow-link", (AF0, None), (REGION, None)),
    ],
)
def test_a_card_that_is_faulty_from_the_start(root, node, driver, fault, af, region):
    node.plug(driver, fault=fault)

    assert summary(look(root).offer) == {af[0]: {PORT[driver]: af[1]}}
    assert summary(look(root, mode="region").offer) == {region[0]: {FME[driver]: region[1]}}


@DRIVERS
@pytest.mark.parametrize(("limit", "reason"), [(45, "overheated"), (46, None)])
def test_a_configured_temperature_limit(root, node, driver, limit, reason):
    node.plug(driver)  # at 45 °C

    assert summary(look(root, temperature_limit=limit).offer) == {AF0: {PORT[driver]: reason}}


def test_a_configured_limit_cannot_raise_the_cards_own(root, node):
    node.plug(fault="hot")

    assert summary(look(root, temperature_limit=120).offer) == {AF0: {"dfl-port.0": "overheated"}}


def test_port_errors_and_throttling_are_readings_and_not_health(root, node):
    card = node.plug()
    attribute(node, "dfl-port.0/errors/errors").write_text("0x10\n")
    attribute(node, "dfl-port.0/power_state").write_text("0x2\n")
    attribute(node, "nonfatal_errors").write_text("0x200\n")

    snapshot = look(root)

    assert summary(snapshot.offer) == {AF0: {"dfl-port.0": None}}
    values = {r.sensor: r.value for r in drivers.readings(snapshot.inventory[card])}
    assert (values["port_errors"], values["power_state"], values["nonfatal_errors"]) == (
        16,
        0.9,
        512,
    )


@DRIVERS
def test_both_drivers_give_readings_in_base_units(root, node, driver):
    card = node.plug(driver)

    found = {r.quantity: (r.value, r.limits) for r in drivers.readings(look(root).inventory[card])}

    assert found[Quantity.TEMPERATURE] == (45, {"max": 90, "crit": 95, "emergency": 100})
    assert found[Quantity.POWER] == (25, {"max": 60, "crit": 66})
    assert found[Quantity.LINK_SPEED] == (8e9, {"max": 8e9})


def test_sensors_under_a_bmc_count_for_readings_and_health(root, node):
    card = node.plug()
    chip = attribute(node, "dfl-fme.0") / "dfl_dev.1/spi_master/spi0/spi0.0/bmc/hwmon/hwmon9"
    sensors = {"name": "n3000bmc", "temp2_input": "101000", "temp2_crit": "100000"}
    write(chip, sensors | {"temp2_label": "FPGA Die\n", "in0_input": "12100", "in1_input": "!EIO"})

    snapshot = look(root)

    assert snapshot.inventory[card].fault.detail == "FPGA Die has reached its limit of 100 °C"
    readings = drivers.readings(snapshot.inventory[card])
    assert {r.sensor: r.value for r in readings if r.source == "n3000bmc"} == {
        "FPGA Die": 101,
        "in0": 12.1,
    }


@DRIVERS
def test_looking_opens_no_node_and_no_file_that_programming_blocks(root, node, driver, monkeypatch):
    card = node.plug(driver, fault="busy")
    opened, real_open = [], os.open
    monkeypatch.setattr(
        os, "open", lambda p, flags: opened.append((p, flags)) or real_open(p, flags)
    )
    monkeypatch.setattr(builtins, "open", None)

    list(drivers.readings(look(root).inventory[card]))

    monkeypatch.undo()
    assert {flags for _, flags in opened} == {os.O_RDONLY}
    locked = ("fme_errors", "fme-errors", "pcie0_errors", "pcie1_errors", f"{root}/dev/")
    assert [path for path, _ in opened if any(part in path for part in locked)] == []


def move_port_to_a_virtual_function(root, node, driver, *, physfn=True):
    port = attribute(node, PORT[driver])
    card, physical = port.parent, port.parents[2]
    virtual = physical.with_name("0000:12:00.1")
    # A number of its own, which says nothing about the card that it belongs to.
    folder = virtual / card.parent.name / ("region9" if driver == "dfl" else "intel-fpga-dev.9")
    write(virtual, {"vendor": "0x8086", "device": "0x09c5", "numa_node": "0"})
    folder.mkdir(parents=True)
    port.rename(folder / port.name)
    (root / "sys/class" / card.parent.name / folder.name).symlink_to(folder)
    if physfn:
        (virtual / "physfn").symlink_to(f"../{physical.name}")


@DRIVERS
def test_a_virtual_functions_port_joins_its_fme(root, node, driver):
    card = node.plug(driver)
    move_port_to_a_virtual_function(root, node, driver)

    (port,) = look(root, naming="intel").offer.devices()
    (region,) = look(root, mode="region").offer.devices()

    assert (port.healthy, port.card, port.pci.address) == (True, card, "0000:12:00.1")
    assert port.resource == "fpga.intel.com/af-695.d84.aVKNtusxV3qMNmj5-qCB9thCTcSko8QT-J5DNoP5BAs"
    assert (region.id, [node.name for node in region.nodes]) == (FME[driver], [PORT[driver]])
    attribute(node, "catfatal_errors").write_text("0x1")
    assert summary(look(root).offer) == {AF0: {PORT[driver]: "fatal-error"}}


@DRIVERS
def test_a_port_with_no_fme_and_an_fme_with_no_port(root, node, driver):
    card = node.plug(driver)
    move_port_to_a_virtual_function(root, node, driver, physfn=False)

    assert summary(look(root).offer) == {AF0: {PORT[driver]: None}, None: {card: "incomplete"}}
    assert summary(look(root, naming="intel").offer)[None][PORT[driver]] == "no-region"
    assert summary(look(root, mode="region").offer) == {
        None: {FME[driver]: "incomplete", "0000:12:00.1": "no-region"}
    }


def test_two_fmes_isolate_their_card(root):
    card = flat_card(root)
    shutil.copytree(card / "intel-fpga-fme.0", card / "intel-fpga-fme.5")
    flat_card(root, 1)

    assert summary(look(root).offer) == {
        AF0: {"intel-fpga-port.0": "conflict", "intel-fpga-port.1": None}
    }


@pytest.mark.parametrize(
    ("vendor", "device", "names"),
    [("0x1c2c", "0x1000", ("silicom", "N5010")), ("0x1234", "0x0001", ("0x1234", "1234:0001"))],
)
def test_any_vendors_dfl_card(root, node, vendor, device, names):
    node.plug()
    write(attribute(node, "0000:12:00.0"), {"vendor": vendor, "device": device, "numa_node": "-1"})

    (found,) = look(root).offer.devices()

    assert (found.resource, found.vendor, found.model, found.pci.numa_node) == (AF0, *names, None)


def test_without_the_region_modules_only_af_mode_has_a_device(root, node):
    node.plug()
    shutil.rmtree(attribute(node, "dfl-fme-region.0"))

    (region,) = look(root, mode="region").offer.devices()

    assert (region.resource, "dfl_fme_region" in region.fault.detail) == (None, True)
    assert summary(look(root).offer) == {AF0: {"dfl-port.0": None}}
