"""What is written to sysfs, against a stand-in. tests/e2e has the real kernel."""

import os
import shutil

import pytest

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.linux.binding import Binding, Bus
from fpgaplugin.drivers.operations import OperationError

MANAGEMENT, USER, STRANGER = "0000:3b:00.0", "0000:3b:00.1", "0000:3b:01.0"
USUAL = {MANAGEMENT: "xclmgmt", USER: "xocl", STRANGER: "nvme"}


class Kernel:
    def __init__(self, root):
        self.root, self.writes, self.lost = root, [], set()
        self.devices = root / "bus/pci/devices"
        self.rescan()

    def rescan(self):
        for address in USUAL.keys() - self.lost:
            if not (self.devices / address).exists():
                (self.devices / address).mkdir(parents=True)
                (self.devices / address / "driver_override").write_text("(null)\n")
                self.bind(address, USUAL[address])

    def bind(self, address, driver):
        (self.devices / address / "driver").symlink_to(f"../../drivers/{driver}")

    def write(self, path, value):
        self.writes.append(f"{os.path.relpath(path, self.root).removeprefix('bus/pci/')} {value}")
        folder, name = os.path.split(path)
        if name == "unbind":
            os.unlink(folder)
        elif name in ("bind", "drivers_probe"):
            self.bind(value, os.path.basename(folder) if name == "bind" else USUAL[value])
        elif name == "remove":
            shutil.rmtree(folder)
        elif name == "rescan":
            self.rescan()
        else:
            (self.root / path).write_text(f"{value}\n")


@pytest.fixture
def kernel(root, monkeypatch):
    kernel = Kernel(root)
    monkeypatch.setattr(sysfs, "write", kernel.write)
    return kernel


def test_the_management_function_is_unbound_last_and_bound_first(root, kernel):
    (kernel.devices / USER / "driver").unlink()
    Bus(root).rebind(Bus(root).survey([USER, MANAGEMENT, "dfl-fme.0"]))
    assert kernel.writes == [
        f"devices/{MANAGEMENT}/driver/unbind {MANAGEMENT}",
        f"drivers/xclmgmt/bind {MANAGEMENT}",
        f"drivers_probe {USER}",
    ]


def test_a_rescan_keeps_to_the_cards_bus_and_restores_a_chosen_driver(root, kernel):
    (kernel.devices / USER / "driver").unlink()
    kernel.bind(USER, "vfio-pci")
    (kernel.devices / USER / "driver_override").write_text("vfio-pci\n")
    before = Bus(root).survey([USER, MANAGEMENT])
    Bus(root).rescan(before)
    assert Bus(root).survey([USER, MANAGEMENT]) == before
    assert "class/pci_bus/0000:3b/rescan 1" in kernel.writes
    assert STRANGER not in "".join(kernel.writes)


@pytest.mark.parametrize(
    ("then", "override", "is_given_away"),
    [
        (Binding(USER, "xocl"), "(null)", False),
        (Binding(USER), "(null)", False),
        (Binding(USER, "vfio-pci", "vfio-pci"), "(null)", False),  # as a rescan leaves it
        (Binding("0000:3c:00.0", "xocl"), "(null)", False),
        (Binding(USER, "xdma"), "(null)", True),
        (Binding(USER, "xocl"), "vfio-pci", True),
    ],
)
def test_a_persons_choice_is_told_from_what_a_step_left(
    root, kernel, then, override, is_given_away
):
    (kernel.devices / USER / "driver_override").write_text(f"{override}\n")
    assert Bus(root).given_away([then]) is is_given_away


def test_a_function_that_does_not_return_is_named(root, kernel):
    kernel.lost.add(USER)
    with pytest.raises(OperationError, match=f"{USER} did not come back"):
        Bus(root).rescan(Bus(root).survey([USER, MANAGEMENT]))


def test_virtual_functions_are_not_put_at_risk(root, kernel):
    functions = Bus(root).survey([MANAGEMENT])
    assert Bus(root).why_not(functions) is None
    (kernel.devices / MANAGEMENT / "sriov_numvfs").write_text("2\n")
    assert "virtual functions" in Bus(root).why_not(functions)


def test_a_stored_binding_names_no_other_path():
    assert Binding.parse(str(Binding(USER, "xocl"))) == Binding(USER, "xocl")
    assert [*map(Binding.parse, ["../../x/y/", f"{USER}/../x"])] == [None, None]
