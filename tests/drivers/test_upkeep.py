"""Resets and wipes, on files. tests/e2e/dfl and tests/e2e/boards have the real drivers."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from fpgaplugin import drivers
from fpgaplugin.drivers import CardRule
from fpgaplugin.drivers.intel import memory
from fpgaplugin.drivers.linux import sysfs, users
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.drivers.rules import OneCard
from fpgaplugin.sim import SimulatedNode
from tests.drivers.test_ami import v80
from tests.support import pci_trees
from tests.support.trees import discovery, write

FIRST, SECOND = "0000:3b:00.0", "0000:3b:00.1"
FLR = {"reset": "", "reset_method": "flr bus\n"}
RULE = CardRule(resource="example.com/mine", vendor=0x10EE, device=0x9038, one_card=OneCard.SLOT)


class Kernel:
    """Notes each ioctl and write, as the last parts of its path and its value."""

    def __init__(self, monkeypatch):
        self.acts, self.opened, self.errors = [], [], {}
        self._open = os.open
        monkeypatch.setattr(os, "open", self.open)
        monkeypatch.setattr(sysfs, "write", self.act)
        monkeypatch.setattr(fcntl, "ioctl", self.ioctl)

    def _fail_if_told(self, name):
        if number := self.errors.get(name):
            raise OSError(number, os.strerror(number))

    def open(self, path, flags, *more, **named):
        if flags & os.O_EXCL:
            self._fail_if_told(name := str(path).rpartition("/dev/")[2])
            self.opened.append(name)
        return self._open(path, flags, *more, **named)

    def ioctl(self, node, number):
        self.act(os.readlink(f"/proc/self/fd/{node}"), number)

    def act(self, path, value):
        self._fail_if_told(name := "/".join(path.split("/")[-2:]))
        self.acts.append((name, value))


@pytest.fixture
def kernel(monkeypatch):
    return lambda: Kernel(monkeypatch)


def upkeep_of(root, *rules, address=None):
    cards = pci_trees.survey(root, *rules).inventory
    (card,) = [cards[address]] if address else cards.values()
    return drivers.driver_of(card).upkeep(Host(discovery=discovery(root)), card), card


def controller(*clearable, interfaces=2):
    files = {"feature_id": "0x9\n"}
    for n in range(interfaces):
        files |= {f"inf{n}_init_done": "1\n", f"inf{n}_cal_fail": "0\n"}
    files |= {f"inf{n}_clear": "" for n in clearable}
    return {f"dfl_dev.8/{name}": content for name, content in files.items()}


def intel(root, driver, fme=None, rules=()):
    address = SimulatedNode.create(root).plug(driver, ports=1 if driver == "ofs" else 2)
    upkeep, card = upkeep_of(root, *rules, address=address)
    for part in card.parts:
        write(Path(part.path), {"dev": "0:0\n", **FLR})  # the device number of a plain file
    write(Path(card.region.path), fme or {})
    return upkeep, card


@pytest.mark.parametrize(
    ("driver", "ioctl", "file"), [("dfl", 0xB640, "errors"), ("opae", 0xB540, "clear")]
)
def test_one_port_is_reset_and_its_errors_cleared(root, kernel, driver, ioctl, file):
    upkeep, card = intel(root, driver)
    for port in card.ports:
        write(Path(port.path), {"errors/errors": "0x10\n"})
    seen, port = kernel(), card.ports[1]
    upkeep.reset([port])
    assert seen.acts == [(f"dev/{port.name}", ioctl), (f"errors/{file}", "0x10")]
    assert seen.opened == [port.name]


@pytest.mark.parametrize(
    ("files", "errors", "reason"),
    [
        ({"afu_id": "!EBUSY"}, {}, "stuck"),
        ({}, {"dev/dfl-port.0": errno.ETIMEDOUT}, "dfl-port.0 was not reset: Connection timed"),
        ({"errors/errors": "0x1"}, {"errors/errors": errno.EBUSY}, "heat or power has stopped"),
    ],
)
def test_a_reset_that_did_not_work_is_not_called_one(root, kernel, files, errors, reason):
    upkeep, card = intel(root, "dfl")
    write(Path(card.ports[0].path), files)
    kernel().errors = errors
    with pytest.raises(OperationError, match=reason):
        upkeep.reset(card.ports[:1])


def test_one_open_port_keeps_all_from_being_reset_or_wiped(root, kernel):
    upkeep, card = intel(root, "dfl", controller(0, 1))
    seen = kernel()
    seen.errors["dfl-port.1"] = errno.EBUSY
    upkeep.require_unused(card.ports[:1])
    for operation in (upkeep.require_unused, upkeep.reset, lambda ports: upkeep.wipe()):
        with pytest.raises(InUse, match=r"dfl-port\.1"):
            operation(card.ports)
    assert seen.acts == []


def test_a_port_that_lost_its_driver_is_looked_for_among_the_processes(root, kernel, monkeypatch):
    upkeep, card = intel(root, "dfl")
    Path(card.ports[0].path, "id").unlink()
    kernel().errors["dfl-port.0"] = errno.ENXIO
    monkeypatch.setattr(users, "sees_every_process", lambda: True)
    upkeep.require_unused(card.ports)
    monkeypatch.setattr(users, "of", lambda nodes: [4242])
    with pytest.raises(InUse):
        upkeep.require_unused(card.ports)


def test_every_memory_interface_is_cleared(root, kernel):
    upkeep, _ = intel(root, "dfl", controller(0, 1))
    seen = kernel()
    assert (upkeep.why_no_wipe(), seen.opened) == (None, [])
    assert upkeep.wipe() == "2 memory interfaces"
    assert seen.acts == [("dfl_dev.8/inf0_clear", "1"), ("dfl_dev.8/inf1_clear", "1")]


@pytest.mark.parametrize(
    ("driver", "fme", "reason"),
    [
        # The shapes of a real PAC Arria 10, N3000, D5005 and N6001.
        ("opae", {"emif_mgmt/complete": "3\n"}, "shows no memory controller"),
        ("dfl", {"dfl_dev.6/feature_id": "0xd\n"}, "shows no memory controller"),
        ("dfl", {"dfl-fme.0.8/feature_id": "0x9\n"}, "modprobe dfl_emif"),
        ("ofs", controller(interfaces=4), "revision that cannot clear"),
        ("dfl", controller(0), "revision that cannot clear"),
        ("dfl", controller(0, 1) | {"dfl_dev.9/feature_id": "0x9"}, "shows no interfaces"),
        ("dfl", controller(0, 1) | {"dfl_dev.8/inf1_cal_fail": "1"}, "interface 1 has failed"),
        ("dfl", controller(0, 1) | {"ports_num": "3"}, "a port that has been released"),
    ],
)
def test_memory_that_would_be_missed_is_no_wipe(root, kernel, driver, fme, reason):
    upkeep, _ = intel(root, driver, fme)
    seen = kernel()
    assert reason in upkeep.why_no_wipe()
    with pytest.raises(OperationError, match=reason):
        upkeep.wipe()
    assert seen.acts == seen.opened == []


@pytest.mark.parametrize(
    ("fme", "errors", "reason"),
    [
        ({"dfl_dev.8/inf1_init_done": "0"}, {}, "interface 1 is not ready"),
        ({}, {"dfl_dev.8/inf1_clear": errno.ETIMEDOUT}, "interface 1 was not cleared"),
    ],
)
def test_half_a_wipe_is_none(root, kernel, monkeypatch, fme, errors, reason):
    upkeep, _ = intel(root, "dfl", controller(0, 1) | fme)
    monkeypatch.setattr(memory, "_PATIENCE", 0)
    kernel().errors = errors
    with pytest.raises(OperationError, match=reason):
        upkeep.wipe()


def test_one_function_of_an_ofs_card_is_reset_without_its_slot(root, kernel):
    upkeep, card = intel(root, "ofs")
    seen, function = kernel(), card.ports[2]
    upkeep.reset([function])
    assert seen.acts == [(f"{function.name}/reset", "1")]
    assert seen.opened == [function.nodes[0].name]


def test_an_ofs_slot_is_reset_only_with_all_its_functions(root, kernel):
    upkeep, card = intel(root, "ofs")
    seen, (slot, *functions) = kernel(), card.ports
    with pytest.raises(OperationError, match=f"would take down {functions[2].name}"):
        upkeep.reset(card.ports[:-1])
    seen.errors[functions[2].nodes[0].name] = errno.EBUSY
    with pytest.raises(InUse):
        upkeep.require_unused([slot])
    assert slot.name not in seen.opened  # closing it would have reset the design
    seen.errors.clear()
    upkeep.reset(card.ports)
    assert seen.acts == [("dev/dfl-port.0", 0xB640), *((f"{f.name}/reset", "1") for f in functions)]


def test_an_ofs_slot_is_left_alone_while_a_rule_has_its_functions(root, kernel):
    rule = CardRule(resource="example.com/vf", vendor=0x8086, device=0xBCCF)
    upkeep, card = intel(root, "ofs", controller(0, 1), [rule])
    seen = kernel()
    assert "custom-cards rule" in upkeep.why_no_reset(card.ports)
    assert "custom-cards rule" in upkeep.why_no_wipe()
    with pytest.raises(OperationError, match="custom-cards rule"):
        upkeep.require_unused(card.ports)
    assert seen.opened == []


def test_each_function_of_a_custom_card_is_reset_while_its_group_is_held(root, kernel):
    for address in (FIRST, SECOND):
        pci_trees.vfio(root, address, 7, "10ee:9038", files=FLR)
    upkeep, card = upkeep_of(root, RULE)
    seen = kernel()
    seen.errors["vfio/7"] = errno.EBUSY
    for operation in (upkeep.require_unused, upkeep.reset):
        with pytest.raises(InUse):
            operation(card.ports)
    seen.errors.clear()
    upkeep.reset(card.ports)
    assert seen.acts == [(f"{FIRST}/reset", "1"), (f"{SECOND}/reset", "1")]
    assert seen.opened == ["vfio/7"]
    seen.errors[f"{SECOND}/reset"] = errno.ENOTTY
    with pytest.raises(OperationError, match=f"did not reset {SECOND}"):
        upkeep.reset(card.ports)
    assert "only its design" in upkeep.why_no_wipe()


@pytest.mark.parametrize(
    ("files", "driver", "reason"),
    [
        ({}, "vfio-pci", f"no way to reset {SECOND} alone"),
        (FLR | {"reset_method": ""}, "vfio-pci", f"no way to reset {SECOND} alone"),
        (FLR | {"reset_method": "bus\n"}, "vfio-pci", f"only with its bus, which {FIRST} is on"),
        (FLR | {"uio/uio0/dev": "240:0"}, "xdma", "xdma, which is not known to survive"),
    ],
)
def test_one_function_with_no_reset_leaves_its_card_none(root, kernel, files, driver, reason):
    pci_trees.vfio(root, FIRST, 7, "10ee:9038", files=FLR)
    pci_trees.function(root, SECOND, "10ee:9038", driver, files, ["vfio/8", "uio0"], group=8)
    upkeep, card = upkeep_of(root, RULE)
    seen = kernel()
    with pytest.raises(OperationError, match=reason):
        upkeep.reset(card.ports)
    assert seen.acts == []


def test_a_bus_reset_serves_a_function_that_is_alone_and_has_no_virtual_ones(root):
    path = pci_trees.vfio(root, FIRST, 7, "10ee:9038", files=FLR | {"reset_method": "bus\n"})
    upkeep, card = upkeep_of(root, RULE)
    assert upkeep.why_no_reset(card.ports) is None
    pci_trees.link(path / "virtfn0", path.with_name("0000:3c:00.0"))
    assert "its virtual function 0000:3c:00.0" in upkeep.why_no_reset(card.ports)


@pytest.mark.parametrize("family", ["ami", "uio"])
def test_a_node_that_lets_anyone_in_is_looked_for_among_the_processes(root, monkeypatch, family):
    if family == "ami":
        v80(root)
    else:
        pci_trees.function(root, FIRST, "10ee:9038", "uio_pci_generic", {"uio/uio1/dev": "240:1"})
    upkeep, card = upkeep_of(root, *[RULE] * (family == "uio"))
    (node := root / f"dev/{family}1").parent.mkdir(exist_ok=True)
    node.touch()
    monkeypatch.setattr(users, "sees_every_process", lambda: False)
    with pytest.raises(OperationError, match=r"cannot tell.*hostPID"):
        upkeep.require_unused(card.ports)
    monkeypatch.setattr(users, "sees_every_process", lambda: True)
    upkeep.require_unused(card.ports)
    monkeypatch.setattr(users, "of", lambda nodes: [4242] * (nodes == [node]))
    with pytest.raises(InUse):
        upkeep.require_unused(card.ports)


def test_a_v80_says_why_it_cannot_be_cleaned(root):
    v80(root)
    upkeep, card = upkeep_of(root)
    assert "ami_tool reload" in upkeep.why_no_reset(card.ports)
    assert "no way to clear" in upkeep.why_no_wipe()
