"""The ioctl's bytes, against a stand-in. tests/e2e/dfl has the real DFL driver."""

import ctypes
import errno
import fcntl
import struct
from pathlib import Path

import pytest

from fpgaplugin.cache import Discovery, scan
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import OperationError, Rejected
from fpgaplugin.drivers.workshop import Workshop


async def plug(node, driver):
    address = node.plug(driver, ports=2)
    card = (await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev))).inventory[address]
    for part in card.parts:
        Path(part.path, "dev").write_text("0:0\n")  # the device number of a plain file
    return card


def program(node, card):
    host = Host(discovery=Discovery(sysfs_root=node.sysfs, dev_root=node.dev))
    with Workshop().engine(host, card) as engine, engine.hold(card.ports[1]):
        engine.program(card.ports[1], memoryview(bytearray(b"payload")))


@pytest.mark.parametrize(("driver", "number", "size"), [("dfl", 0xB680, 24), ("opae", 0xB580, 32)])
async def test_the_request(node, monkeypatch, driver, number, size):
    seen = []

    def ioctl(node, number, request):
        *fields, length, address = struct.unpack_from("=IIIIQ", request)
        seen.append((number, len(request), *fields, ctypes.string_at(address, length)))

    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    program(node, await plug(node, driver))
    assert seen == [(number, size, size, 0, 1, b"payload")]


@pytest.mark.parametrize(
    ("code", "status", "kind", "reason"),
    [
        (errno.EIO, 0b110, Rejected, "CRC error, incompatible image"),
        (None, 0b1000000, Rejected, "secure load error"),
        (errno.ETIMEDOUT, 0, Rejected, "no answer"),
        (errno.ENOMEM, 0, OperationError, "the driver refused"),
    ],
)
async def test_only_what_the_card_saw_is_a_rejection(node, monkeypatch, code, status, kind, reason):
    def ioctl(node, number, request):
        struct.pack_into("=Q", request, 24, status)
        if code:
            raise OSError(code, "no answer")

    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    card = await plug(node, "opae")
    with pytest.raises(OperationError, match=reason) as raised:
        program(node, card)
    assert raised.type is kind


async def test_a_node_that_is_another_cards_is_left_alone(node):
    card = await plug(node, "dfl")
    Path(card.ports[1].path, "dev").write_text("240:1\n")
    with pytest.raises(OperationError, match=r"dfl-port\.1 is not this card's"):
        program(node, card)


async def test_a_function_whose_group_has_changed_is_left_alone(node):
    address = node.plug("ofs")
    card = (await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev))).inventory[address]
    Path(card.region.path, "dev").write_text("0:0\n")
    first, second = card.ports[1:3]
    host = Host(discovery=Discovery(sysfs_root=node.sysfs, dev_root=node.dev))
    with Workshop().engine(host, card) as engine, engine.hold(first):
        Path(first.path, "iommu_group").replace(Path(second.path, "iommu_group"))
        with pytest.raises(OperationError, match="is not this card's"), engine.hold(second):
            pass
