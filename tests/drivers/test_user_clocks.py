"""User clocks, on files. tests/e2e/dfl sets emulated PLLs through the real DFL drivers."""

import errno
import struct

import pytest

from fpgaplugin.drivers.images import Clocks
from fpgaplugin.drivers.intel import clock_bridge, pll, user_clocks
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Port
from tests.support.trees import write

# As on a real N6001 under Intel's own drivers, and a real PAC Arria 10.
N6001 = {
    "dfl_dev.9/feature_id": "0x14\n",
    "dfl_dev.9/feature_rev": "1\n",
    "dfl_dev.9/userclk/frequency": "156250 312500\n",
}
PAC = {
    "userclk_freqcmd": "",
    "userclk_freqsts": "0x1001000000000007\n",
    "userclk_freqcntrsts": "0x3000000000003ce3\n",
}


@pytest.fixture
def written(monkeypatch):
    values = []
    monkeypatch.setattr(sysfs, "write", lambda path, value: values.append(value))
    monkeypatch.setattr(clock_bridge, "_PATIENCE", 0)
    return values


def set_to(root, files, high, low):
    write(root, files)
    user_clocks.set_to(root, Port(name="dfl-port.0", path=str(root), nodes=()), Clocks(high, low))


@pytest.mark.parametrize(
    ("low", "settings"),
    [
        (10, (10000, 0x808, 0x10000, 0x5050, 0x2828, 0xC0, 4, 2)),
        (17, (17000, 0x24D4C, 0x505, 0x2D2D, 0x21716, 0x180, 6, 2)),
        (156, (156000, 0x2727, 0x20302, 0x505, 0x20302, 0x180, 4, 2)),
    ],
)
def test_a_stratix_10_gets_the_settings_that_fpgaconf_gives_it(low, settings):
    assert struct.unpack("=8I", pll.IOPLLS[0].dividers(low).packed()) == settings


def test_an_arria_10_gets_the_dividers_that_fpgaconf_gives_it():
    values = {address: value for address, _, value in pll.fractional(312)}
    assert [values[address] for address in (0x10F, 0x110, 0x12B, 0x12D, 0x130)] == [
        5,
        10,
        31,
        51,
        51,
    ]


def test_intels_own_driver_is_given_a_middling_speed_first(root, written):
    set_to(root, N6001, 312, 156)
    assert [struct.unpack("=8I", settings)[0] for settings in written] == [200_000, 155_555]


@pytest.mark.parametrize(
    ("files", "clocks", "reason"),
    [
        ({}, (312, 156), "shows no user clocks"),
        ({"dfl_dev.9/feature_id": "0x14"}, (312, 156), "modprobe uio_dfl"),
        (N6001 | {"dfl_dev.9/feature_rev": "2"}, (312, 156), "revision 2, which is not supported"),
        (N6001, (1602, 801), "low clock runs at 10 to 800 MHz"),
        (PAC, (312_000_000, 156_000_000), "high clock runs at 25 to 600 MHz"),
        (PAC | {"userclk_freqcntrsts": "0xffffffffffffffff"}, (312, 156), "version 15"),
        (PAC | {"userclk_freqsts": "!EIO"}, (312, 156), "userclk_freqsts cannot be read"),
    ],
)
def test_what_cannot_be_done_changes_nothing(root, written, files, clocks, reason):
    with pytest.raises(OperationError, match=reason):
        set_to(root, files, *clocks)
    assert written == []


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (N6001, r"they run at 312\.5 and 156\.25 MHz"),
        (N6001 | {"dfl_dev.9/userclk/frequency": "!EBUSY"}, "cannot count them"),
        (PAC, "its PLL does not answer"),
    ],
)
def test_clocks_that_did_not_change_are_not_called_set(root, written, files, reason):
    with pytest.raises(OperationError, match=reason):
        set_to(root, files, 400, 200)


def test_a_read_only_sysfs_is_named(root, monkeypatch):
    def refuse(path, value):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(sysfs, "write", refuse)
    with pytest.raises(OperationError, match="Read-only file system; mount /sys writable"):
        set_to(root, N6001, 312, 156)
