import gzip
import io
import json
import random

import pytest

from fpgaplugin.bitstreams import formats
from fpgaplugin.drivers.images import Clocks
from fpgaplugin.drivers.intel.formats import GBS_MAGIC
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import INTERFACE, NLB3
from tests.bitstreams.files import HASH_A, OPENCL, aocx, elf

GBS = gbs(NLB3, "nlb3", body=b"payload")


def read(content):
    header, chunks = formats.parse(io.BytesIO(content))
    return header, b"".join(chunks)


def with_metadata(text):
    return GBS_MAGIC + len(text).to_bytes(4, "little") + text + b"payload"


def test_a_gbs_gives_its_ids_and_only_its_payload():
    header, payload = read(GBS)
    assert (header.interface_id, header.function_id, header.name) == (INTERFACE, NLB3, "nlb3")
    assert payload == bytes.fromhex(NLB3) + b"payload"


@pytest.mark.parametrize("bits", [32, 64])
def test_an_aocx_gives_the_gbs_inside_it(bits):
    header, payload = read(aocx(bits=bits))
    assert header.keys == {OPENCL, "opencl", HASH_A}
    assert payload == bytes.fromhex(OPENCL) + HASH_A.encode()


def test_a_payload_of_many_chunks_is_unpacked_whole():
    body = random.Random(7).randbytes(200_000) + bytes(300_000)
    whole = gbs(NLB3, "nlb3", body=body)
    packed = gzip.compress(whole[:100]) + gzip.compress(whole[100:]) + bytes(8)
    assert read(aocx(packed=packed))[1] == bytes.fromhex(NLB3) + body


def test_a_name_cannot_act_on_a_terminal():
    assert read(gbs(NLB3, "a\x1b[2Jb"))[0].name == r"a\x1b[2Jb"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"XLNX" + bytes(100), "not a GBS, AOCX, XCLBIN or AWSXCLBIN"),
        (GBS[:10], "truncated"),
        (GBS[:60], "truncated"),
        (GBS[:-23], "truncated"),
        (GBS_MAGIC + b"\xff" * 50, "metadata is larger than the limit"),
        (with_metadata(b"[" * 50_000), "not JSON"),
        (with_metadata(json.dumps({"afu-image": []}).encode()), "exactly one function"),
        (gbs("f" * 32, "dead"), "no valid accelerator-type-uuid"),
        (elf({".text": b"code"}), "not an AOCX"),
        pytest.param(elf({f".s{n}": b"" for n in range(1100)}), "limit of 1024", id="sections"),
        (aocx()[:-10], "truncated or damaged"),
        (aocx(packed=b"not gzip"), "compressed GBS is damaged"),
        (aocx(packed=gzip.compress(GBS)[:-4]), "compressed GBS is damaged"),
        (aocx(packed=gzip.compress(b"") * 5000 + gzip.compress(GBS)), "it has no end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_reason(content, reason):
    with pytest.raises(ValueError, match=reason):
        read(content)


def mutate(content, dice):
    changed = bytearray(content)
    for _ in range(dice.randint(1, 4)):
        start = dice.randrange(len(changed) + 1)
        size = dice.choice([1, 1, 2, 4, 8])
        new = dice.choice([dice.randbytes(size), b"\xff" * size, bytes(size), b"\x7f" * size])
        end = dice.choices([start + size, start, len(changed)], weights=[12, 1, 1])[0]
        changed[start:end] = new
    return bytes(changed)


@pytest.mark.parametrize("original", [GBS, aocx(), aocx(bits=32)], ids=["gbs", "elf64", "elf32"])
def test_a_mutated_file_is_read_soundly_or_refused_with_a_reason(original):
    dice, outcomes = random.Random(7), set()
    for _ in range(300):
        content = mutate(original, dice)
        try:
            header, payload = read(content)
        except ValueError as error:
            outcomes.add("refused")
            reason = str(error)
        else:
            outcomes.add("read")
            reason = None
            assert len(bytes.fromhex(header.function_id + header.interface_id)) == 32
            assert payload
            # A GBS has no checksum, but gzip has.
            assert content.endswith(payload) or payload == read(original)[1]
        assert reason is None or reason.startswith(("it ", "its ")), content
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("asked", "clocks"),
    [
        ({"high": 312, "low": 156}, Clocks(312, 156)),
        ({"high": 312.5, "low": 156.25}, Clocks(312, 156)),
        ({"high": "312", "low": " 156.0"}, Clocks(312, 156)),
        ({"high": 600, "low": 400}, Clocks(600, 400)),
        ({"high": 400}, Clocks(400, 200)),
        ({"high": 0, "low": 50}, Clocks(100, 50)),
        ({}, None),
        ({"high": 0, "low": 0}, None),
        ({"high": "auto-320", "low": "auto"}, None),
        ({"high": -1, "low": None}, None),
        ({"high": True, "low": [156]}, None),
        ({"high": float("inf"), "low": float("nan")}, None),
    ],
)
def test_user_clocks(asked, clocks):
    content = gbs(NLB3, "nlb3", **asked)
    assert read(content)[0].clocks == clocks
    assert read(aocx(packed=gzip.compress(content)))[0].clocks == clocks
