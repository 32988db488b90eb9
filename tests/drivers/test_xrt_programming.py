"""The driver's own engine, on synthetic trees and with a script in place of xrt-smi."""

import os

import pytest

from fpgaplugin.drivers import driver_of
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import Aftermath, InUse, OperationError, Rejected
from fpgaplugin.drivers.xrt import programming
from fpgaplugin.drivers.xrt.synthetic import xclbin
from tests.bitstreams.test_formats import read
from tests.support.pci_trees import management, survey, u30_chip, user
from tests.support.trees import discovery, write

USER, MANAGEMENT = "0000:01:00.1", "0000:01:00.0"
UUID, SPELT = "565b2fdba44518ed730174f3e0a7b3b4", "565b2fdb-a445-18ed-7301-74f3e0a7b3b4"
A, B = "a" * 32, "b" * 32
IMAGE = xclbin(UUID, "add")
IDLE = {"xclbinuuid": "", "kdsstat": "total execs:\t\t0\ncontexts:\t\t0\nclient pid:\n"}
XRT = programming.XrtProgramming()


def only_card(root):
    (card,) = survey(root).inventory.values()
    return card


class Rack:
    def __init__(self, root):
        self.root, self.path = root, user(root, USER, 128, files=IDLE)
        write(root, {"sys/module/xocl/version": "2.16.204, 01ab\n", "loads": None, "bin": None})

    def tool(self, then="", name="xrt-smi"):
        """It keeps each file that it is given."""
        keep = f'cp "$5" {self.root}/loads/$(ls {self.root}/loads | wc -l)'
        check = f'[ "$1 $2 $3 $4" = "program --device {USER} --user" ] || exit 9'
        write(self.root, {f"bin/{name}": f"#!/bin/sh\n{check}\n{keep}\n{then}\n"})
        (self.root / "bin" / name).chmod(0o755)

    def program(self):
        card = only_card(self.root)
        host, (port,) = Host(discovery=discovery(self.root)), card.ports
        with XRT.open(host, card) as engine, engine.hold(port):
            engine.program(port, memoryview(IMAGE))

    def loads(self):
        return [path.read_bytes() for path in sorted((self.root / "loads").iterdir())]


@pytest.fixture
def rack(root, monkeypatch):
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    return Rack(root)


@pytest.mark.parametrize(
    ("files", "needs", "fits"),
    [
        ({"interface_uuids": f"{A}\n{B}\n"}, {"interfaces": [B], "shell": "another"}, True),
        ({"interface_uuids": f"{A}\n"}, {"interfaces": [A, B]}, False),
        ({"interface_uuids": f"{A}\n"}, {"interfaces": [A], "timestamp": 5}, False),
        ({"interface_uuids": A, "rom.u.7/uuid": B}, {"interfaces": [A], "timestamp": 5}, True),
        ({"interface_uuids": "!EINVAL", "rom.u.7/timestamp": "5"}, {"timestamp": 5}, True),
        ({"interface_uuids": "!EINVAL", "rom.u.7/timestamp": "5"}, {"timestamp": 6}, False),
        ({"rom.u.7/timestamp": "5"}, {"interfaces": [A], "timestamp": 5}, False),
        ({}, {"body": b"agfi-01"}, False),
        ({"vendor": "0x1d0f", "rom.u.7/timestamp": "43981"}, {"body": b"agfi-01"}, True),
        ({"vendor": "0x1d0f"}, {}, False),
    ],
)
def test_the_fit_goes_by_interface_and_timestamp_and_never_by_name(root, files, needs, fits):
    user(root, USER, 128, files=files)
    header, _ = read(xclbin(UUID, **{"interfaces": ()} | needs))
    assert XRT.read_platform(discovery(root), only_card(root)).takes(header.platform) is fits


def test_a_platform_that_cannot_be_read_takes_nothing(root):
    user(root, USER, 128, files={"interface_uuids": "!EIO"})
    with pytest.raises(OperationError, match="cannot read interface_uuids"):
        XRT.read_platform(discovery(root), only_card(root))


def test_each_chip_of_a_u30_shows_its_own_xclbin_and_both_must_have_one_shell(root):
    u30_chip(root, "0000:01:00.1", 128, files={"xclbinuuid": f"{SPELT}\n", "interface_uuids": A})
    u30_chip(root, "0000:02:00.1", 129, files={"xclbinuuid": "", "interface_uuids": B})
    card = only_card(root)
    assert driver_of(card).loaded_functions(card) == {card.ports[0].key: UUID}
    with pytest.raises(OperationError, match="different shells"):
        XRT.read_platform(discovery(root), card)


@pytest.mark.parametrize(
    ("shown", "loaded"), [("", None), ("0" * 32, None), (f"{SPELT}\n{A}\n", UUID)]
)
def test_a_port_has_the_xclbin_of_its_first_slot(root, shown, loaded):
    path = user(root, USER, 128, files={"xclbinuuid": shown})
    card = only_card(root)
    assert XRT.read_port(card, card.ports[0]).function_id == loaded
    assert XRT.aftermath(str(path), "") == Aftermath(function_id=loaded)


def test_an_unseen_load_is_blamed_for_a_firewall_trip_and_not_for_a_reset(root):
    path = str(user(root, USER, 128))
    assert XRT.aftermath(path, "") == Aftermath(busy=True)
    management(root, MANAGEMENT, 256, files={"firewall.m.1/status": "4"})
    assert "firewall" in XRT.aftermath(path, "").failure
    assert XRT.aftermath(str(root), "") is None


@pytest.mark.parametrize("name", ["xrt-smi", "xbutil"])
def test_the_tool_of_either_name_gets_the_very_bytes(rack, name):
    rack.tool(name=name)
    rack.program()
    assert rack.loads() == [IMAGE]


def test_a_node_with_no_xrt_is_told_what_to_do(rack, monkeypatch):
    monkeypatch.setattr(programming, "_TOOLS", ("no-such-xrt-smi",))
    with pytest.raises(OperationError, match=r"install XRT .* host-root") as raised:
        rack.program()
    assert raised.type is OperationError


@pytest.mark.parametrize(
    ("release", "obeys", "own_uuid"),
    [
        ("2.16.0", True, [True]),
        ("2.16.0", False, [True, False, True]),
        ("2.12.0", 1, [False, True]),
    ],
)
def test_the_uuid_that_the_card_has_is_really_loaded_again(rack, release, obeys, own_uuid):
    write(rack.path, {"xclbinuuid": SPELT, "cu.u.1": None})
    write(rack.root, {"sys/module/xocl/version": release, "anew": None})
    download = f"mv -T {rack.root}/anew {rack.path}/cu.u.1"
    rack.tool(f'grep -q force_program_xclbin=true "$XRT_INI_PATH" && {download}; true' * obeys)
    rack.program()
    assert [load == IMAGE for load in rack.loads()] == own_uuid
    assert {load[:416] + load[432:] for load in rack.loads()} == {IMAGE[:416] + IMAGE[432:]}


def test_a_signed_image_is_not_blamed_for_the_uuid_that_we_changed(rack):
    write(rack.path, {"xclbinuuid": SPELT})
    rack.tool(f"[ ! -e {rack.root}/loads/1 ] || {{ echo err = -129; exit 1; }}")
    with pytest.raises(OperationError, match="reset the card") as raised:
        rack.program()
    assert raised.type is OperationError


@pytest.mark.parametrize(
    ("statistics", "kind"), [("contexts:\t\t1\nclient pid:\n\t7\n", InUse), ("", OperationError)]
)
def test_a_card_that_may_have_a_context_is_left_alone(rack, statistics, kind):
    rack.tool()
    write(rack.path, {"kdsstat": statistics})
    with pytest.raises(OperationError) as raised:
        rack.program()
    assert (raised.type, rack.loads()) == (kind, [])


def driver_says(number):
    return f"echo '[XRT] ERROR: See dmesg log for details. err = -{number}'; exit 1"


@pytest.mark.parametrize(
    ("then", "managed", "is_rejected", "reason"),
    [
        (driver_says(22), False, True, "invalid"),
        (driver_says(5).replace(" = ", "="), False, True, "download failed"),
        (driver_says(129), False, True, "not signed"),
        (driver_says(110), True, True, "did not finish"),
        ('echo 1 >"$CARD/dev_offline"; kill -BUS $$', False, True, "reset during the load"),
        ("kill -BUS $$", False, False, "status -7"),
        (driver_says(110), False, False, "management side does not answer"),
        (driver_says(16), False, False, "open in another process"),
        (driver_says(35), False, False, "bad state"),
        (driver_says(95), False, False, "another shell"),
        (r"printf 'no \033device\n'; exit 1", False, False, r"no \\x1bdevice"),
        ("kill -KILL $$", False, False, "it was killed"),
    ],
)
def test_only_what_may_be_the_images_fault_is_a_rejection(rack, then, managed, is_rejected, reason):
    if managed:
        management(rack.root, MANAGEMENT, 256)
    rack.tool(f"ulimit -c 0; CARD={rack.path}; {then}")
    with pytest.raises(OperationError, match=reason) as raised:
        rack.program()
    assert isinstance(raised.value, Rejected) is is_rejected
