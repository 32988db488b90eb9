import random
import struct

import pytest

from fpgaplugin.drivers.xrt.simulated import SHELL, SHELL_INTERFACE
from fpgaplugin.drivers.xrt.synthetic import xclbin
from tests.bitstreams.test_formats import read

UUID = "565b2fdba44518ed730174f3e0a7b3b4"
XCLBIN = xclbin(UUID, "add", "scale")
# Of the three entries in its table of sections.
LOGIC, KERNELS, TREE = 456, 496, 536


def patched(offset, layout, *values, content=XCLBIN):
    content = bytearray(content)
    struct.pack_into(layout, content, offset, *values)
    return bytes(content)


def start_of(entry):
    return struct.unpack_from("<Q", XCLBIN, entry + 24)[0]


def test_it_gives_its_uuid_kernels_and_needs_and_is_its_own_payload():
    content = xclbin(UUID, "add", "scale", "add", timestamp=7, body=bytes(200_001))
    header, payload = read(content + b"padding")
    assert (header.format, header.keys) == ("xclbin", {UUID, "add", "scale"})
    needs = header.platform
    assert (needs.family, needs.interfaces, needs.timestamp) == ("Alveo", {SHELL_INTERFACE}, 7)
    assert (needs.name, payload) == (SHELL, content)


def test_an_awsxclbin_is_known_by_its_content():
    header, _ = read(xclbin(UUID, interfaces=(), timestamp=7, body=b"agfi-0123456789abcdef0\0"))
    assert (header.format, str(header.platform)) == ("awsxclbin", f"AWS cards ({SHELL})")


@pytest.mark.parametrize(("kind", "needed"), [(19, {SHELL_INTERFACE}), (25, set())])
def test_interfaces_bind_only_an_xclbin_that_has_logic(kind, needed):
    assert read(patched(LOGIC, "<I", kind))[0].platform.interfaces == needed


def test_its_names_cannot_act_on_a_terminal():
    header, _ = read(xclbin(UUID, "a\x1b[2J", shell="b\n\x1b"))
    assert (header.kernels, header.platform.name) == ((r"a\x1b[2J",), r"b\n\x1b")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (XCLBIN[:5], "truncated"),
        (XCLBIN[:455], "truncated"),
        (XCLBIN[:-1], f"truncated: it has {len(XCLBIN) - 1} of its {len(XCLBIN)} bytes"),
        (xclbin("0" * 32), "UUID is zero"),
        (patched(332, "<H", 4), "built for emulation"),
        (patched(304, "<Q", 0), "table of sections runs past"),
        (patched(448, "<I", 1000), "table of sections runs past"),
        (patched(448, "<I", 2**32 - 1), "more sections than the limit"),
        (patched(LOGIC + 32, "<Q", 2**64 - 1), "one of its sections runs past"),
        (patched(start_of(KERNELS), "<I", 3), "list of kernels is cut short"),
        (patched(start_of(TREE), "<I", 0), "not a device tree"),
        (patched(TREE + 32, "<Q", 80), "not a device tree"),
        (xclbin(UUID, interfaces=["nonsense"]), "no valid interface_uuid"),
        (xclbin(UUID, *["k"] * 14_000), "metadata is larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_one_is_refused_with_the_cause(content, reason):
    with pytest.raises(ValueError, match=reason):
        read(content)


def test_damage_anywhere_is_a_refusal_and_never_a_crash():
    chance, refusals = random.Random(17), []
    for _ in range(3000):
        offset, byte = chance.randrange(300, len(XCLBIN)), chance.choice([0, 1, 2, 3, 128, 255])
        try:
            read(patched(offset, "B", byte))
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(reason.startswith(("it ", "its ")) for reason in refusals)
