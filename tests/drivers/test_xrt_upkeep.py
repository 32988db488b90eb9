"""Resets and wipes, with a function in place of the program that speaks to the driver."""

import json
import os
from pathlib import Path

import pytest

from fpgaplugin.drivers import driver_of
from fpgaplugin.drivers.linux import users
from fpgaplugin.drivers.linux.host import Host, Outcome
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.drivers.xrt import banks, ioctls, upkeep
from fpgaplugin.drivers.xrt.banks import GIB
from tests.drivers.test_xrt_programming import IDLE, MANAGEMENT, SPELT, USER, only_card
from tests.support.pci_trees import folder, management, received, u30_chip, user
from tests.support.trees import discovery, write

OTHER = "0000:02:00.1"
DRAM, STREAM, HBM = 2, 3, 6


def topology(*entries):
    packed = (
        banks.ENTRY.pack(k, on, size >> 10, at, tag.encode()) for k, on, size, at, tag in entries
    )
    return len(entries).to_bytes(8, "little") + b"".join(packed)


LOW, HIGH = (HBM, 1, 8 * GIB, 0, "HBM[0]"), (DRAM, 1, 8 * GIB, 8 * GIB, "HBM[1]")
HOST = DRAM, 1, 16 * GIB, 128 * GIB, "HOST[0]"
BLANK = IDLE | {"xclbinuuid": SPELT, "dma.xdma.u.5": None}


class Driver:
    def __init__(self, root):
        self.root, self.requests, self.effect = root, [], lambda address: None
        self.release("2.16.204")

    def release(self, version):
        write(self.root, {"sys/module/xocl/version": version})

    def run(self, command, seconds):
        self.requests.append(request := json.loads(command[-1]))
        return self.effect(Path(request["folder"]).parents[1].name) or Outcome(status=0, output="")

    def upkeep(self):
        card = only_card(self.root)
        return driver_of(card).upkeep(Host(discovery=discovery(self.root)), card)

    def renew(self, *addresses):
        for address in addresses:
            write(path := folder(self.root, address), {"anew": "0x1\n"})
            (path / "anew").replace(path / "ready")


@pytest.fixture
def driver(root, monkeypatch):
    driver = Driver(root)
    monkeypatch.setattr(Host, "run", driver.run)
    monkeypatch.setattr(upkeep, "RESET_LIMIT", 0)
    monkeypatch.setattr(users, "sees_every_process", lambda: True)
    return driver


def u30(root):
    u30_chip(root, USER, 128, files=IDLE)
    u30_chip(root, OTHER, 129, files=IDLE)


def test_a_u30_is_in_use_if_its_other_chip_has_a_context(root, driver):
    u30(root)
    first = only_card(root).ports[:1]
    driver.upkeep().require_unused(first)
    write(folder(root, OTHER), {"kdsstat": "contexts:\t\t2\n"})
    with pytest.raises(InUse, match=OTHER):
        driver.upkeep().require_unused(first)


@pytest.mark.parametrize("node", ["dri/renderD128", "xclmgmt256"])
def test_an_open_node_of_either_function_is_a_use(root, driver, node):
    user(root, USER, 128, files=IDLE)
    management(root, MANAGEMENT, 256)
    (root / "dev" / node).unlink()
    (root / "dev" / node).symlink_to(os.devnull)
    with open(os.devnull), pytest.raises(InUse):
        driver.upkeep().require_unused(())


def test_a_card_is_not_taken_for_unused_by_one_who_cannot_see(root, driver, monkeypatch):
    user(root, USER, 128, files=IDLE)
    monkeypatch.setattr(users, "sees_every_process", lambda: False)
    with pytest.raises(OperationError, match="hostPID"):
        driver.upkeep().require_unused(())


@pytest.mark.parametrize(("release", "number"), [("2.14.354", 0x6450), ("2.15.225,abc", 0x6455)])
def test_a_reset_has_the_number_of_the_drivers_release(root, driver, release, number):
    user(root, USER, 128)
    driver.release(release)
    driver.effect = driver.renew
    driver.upkeep().reset(())
    assert [(each["requests"][0], each["banks"]) for each in driver.requests] == [(number, None)]


@pytest.mark.parametrize(
    ("release", "ids", "reason"),
    [("2.16.0", "1d0f:f010", "on AWS"), ("3.0.0", "10ee:505d", "not known"), ("", "10ee:505d", "")],
)
def test_no_reset_is_tried_where_it_is_a_stub_or_could_be_another_ioctl(
    root, driver, release, ids, reason
):
    user(root, USER, 128, ids=ids)
    driver.release(release)
    assert reason in driver.upkeep().why_no_reset(())
    with pytest.raises(OperationError):
        driver.upkeep().reset(())
    assert driver.requests == []


def test_each_chip_of_a_u30_is_reset_though_they_go_down_together(root, driver):
    u30(root)
    driver.effect = lambda address: driver.renew(USER, OTHER)
    driver.upkeep().reset(())
    assert [Path(each["node"]).name for each in driver.requests] == ["renderD128", "renderD129"]


@pytest.mark.parametrize(
    ("renewed", "files", "reason"),
    [
        ([], {}, "it has not begun"),
        ([USER], {"dev_offline": "1"}, "is not over after 0 s"),
        ([USER], received("u", notices=1) | {"../0000:01:00.0/firewall.m.1/status": "4"}, "AXI"),
        ([USER], {}, "never asked"),
    ],
)
def test_a_reset_is_judged_by_sysfs(root, driver, renewed, files, reason):
    path = user(root, USER, 128)
    management(root, MANAGEMENT, 256, files=received("m", greetings=1))
    driver.effect = lambda _: driver.renew(*renewed) or write(path, files)
    with pytest.raises(OperationError, match=reason):
        driver.upkeep().reset(())


def test_a_wipe_covers_the_cards_banks_and_never_the_hosts_memory(root, driver):
    chip, absent = (DRAM, 1, 2**17, 64 * GIB, "PLRAM[0]"), (DRAM, 0, 2**17, 65 * GIB, "PLRAM[1]")
    connected = topology(LOW, HIGH, chip, absent, HOST, (STREAM, 1, 1024, 0, "dc_0"))
    user(root, USER, 128, files=BLANK | {"icap.u.2/mem_topology": connected})
    assert driver.upkeep().wipe() == "16 GiB in 3 banks"
    assert driver.requests[0]["banks"] == [[0, 8 * GIB], [8 * GIB, 8 * GIB], [64 * GIB, 2**17]]


@pytest.mark.parametrize(
    ("files", "entries", "reason"),
    [
        ({"xclbinuuid": ""}, [LOW, HIGH], "has no xclbin"),
        ({}, [], "connects 0 of its 16 GiB"),
        ({}, [LOW, HOST], "connects 8 of its 16 GiB"),
        ({}, [LOW, LOW], "connects 8 of its 16 GiB"),
        ({}, [LOW, HIGH, (DRAM, 0, GIB, 32 * GIB, "DDR[0]")], r"16 of its 17 GiB, and not DDR\[0"),
        ({"device": "0x5095"}, [LOW, HIGH], r"this model \(Alveo V70\)"),
        ({"rom.u.7/VBNV": "xilinx_u55c_gen3x16_nodma_base_1"}, [LOW, HIGH], "no DMA engine"),
    ],
)
def test_a_wipe_that_would_miss_memory_is_not_begun(root, driver, files, entries, reason):
    user(root, USER, 128, files=BLANK | files | {"icap.u.2/mem_topology": topology(*entries)})
    with pytest.raises(OperationError, match=reason):
        driver.upkeep().wipe()
    assert driver.requests == []


@pytest.mark.parametrize(("status", "reason"), [(1, "I/O error"), (None, "no answer within")])
def test_a_wipe_that_fails_is_not_claimed(root, driver, status, reason):
    user(root, USER, 128, files=BLANK | {"icap.u.2/mem_topology": topology(LOW, HIGH)})
    driver.effect = lambda _: Outcome(status=status, output="I/O error\n")
    with pytest.raises(OperationError, match=reason):
        driver.upkeep().wipe()


class Memory(bytearray):
    def read(self, address, buffer, size):
        buffer[:size] = self[address : address + size]

    def write(self, address, buffer, size):
        self[address : address + size] = buffer[:size]


def test_every_byte_of_the_banks_is_zeroed_and_no_other(monkeypatch):
    monkeypatch.setattr(ioctls, "_CHUNK", 8192)
    memory = Memory(b"x" * 40_000)
    ioctls.zero(memory.read, memory.write, [(0, 20_000), (30_000, 1000)])
    assert memory == bytes(20_000) + b"x" * 10_000 + bytes(1000) + b"x" * 9000


@pytest.mark.parametrize(("content", "deaf_from"), [(b"\0", 0), (b"x", 8192)])
def test_memory_that_ignores_writes_is_noticed(monkeypatch, content, deaf_from):
    def write(address, buffer, size):
        if address < deaf_from:
            memory.write(address, buffer, size)

    monkeypatch.setattr(ioctls, "_CHUNK", 8192)
    memory = Memory(content * 20_000)
    with pytest.raises(ValueError, match=f"at {deaf_from:#x} does not keep"):
        ioctls.zero(memory.read, write, [(0, 20_000)])


def test_the_program_touches_no_node_that_has_become_another_cards(root):
    user(root, USER, 128, files={"drm/renderD128/dev": "226:128\n"})
    write(root, {"sys/module/xocl/version": "2.16.0"})
    with pytest.raises(OperationError, match="renderD128 is not this card's node"):
        Driver(root).upkeep().reset(())
