import gzip
import hashlib
import os
import subprocess
import sys
import time

import pytest

from fpgaplugin.bitstreams.formats import SIZE_LIMIT
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.payloads import Payloads
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.bitstreams.files import OTHER_INTERFACE, aocx, put

GBS = gbs(NLB3, "nlb3")
PLATFORM = Platform(family="Intel", interfaces=frozenset([INTERFACE]))
SUM = hashlib.sha256(GBS).hexdigest()


@pytest.fixture
def store(root):
    return Store(root / "store")


def find(store, function):
    return store.index().find(Reference.parse(function), PLATFORM).label


@pytest.mark.parametrize("file", ["anything.GBS", f"{INTERFACE}/{NLB3}.gbs", f"{NLB0}.aocx"])
def test_a_file_is_found_by_what_is_in_it(store, file):
    put(store.folder / file, GBS)
    for key in ("nlb3", " NLB3 ", NLB3, "F7DF405C-BD7A-CF72-22F1-44B0B93ACD18"):
        assert find(store, key) == file


@pytest.mark.parametrize("key", ["../outside", "../outside.gbs", "inside", "inside.gbs", "*", "\0"])
def test_what_is_asked_for_is_never_a_path_or_a_pattern(store, key):
    put(store.folder / "inside.gbs", GBS)
    put(store.folder.parent / "outside.gbs", GBS)
    with pytest.raises(OperationError, match="has no bitstream"):
        find(store, key)


def test_it_follows_changes(store):
    assert "No such file" in store.index().problems[0]
    path = put(store.folder / "one.gbs", GBS)
    assert find(store, "nlb3") == "one.gbs"
    put(path, gbs(NLB0, "nlb0", body=b"longer"))
    assert find(store, "nlb0") == "one.gbs"
    path.unlink()
    assert store.index().builds == {}


def test_a_function_for_another_interface_is_named_as_such(store):
    put(store.folder / "other.gbs", gbs(NLB3, "nlb3", interface=OTHER_INTERFACE))
    with pytest.raises(OperationError, match=f"only for interface {OTHER_INTERFACE}"):
        find(store, "nlb3")


def test_copies_are_one_image_and_different_builds_are_ambiguous(store):
    put(store.folder / "a.gbs", GBS)
    put(store.folder / "b.gbs", GBS)
    assert find(store, "nlb3") == "b.gbs"
    put(store.folder / "c.gbs", gbs(NLB3, "nlb3", body=b"new"))
    with pytest.raises(OperationError, match=r"ambiguous.*b\.gbs.*c\.gbs"):
        find(store, "nlb3")


@pytest.mark.parametrize("spelling", ["nlb3@sha256:{}", " NLB3 @SHA256: {} ", NLB3 + "@sha256:{}"])
def test_a_pin_picks_a_build_by_the_hash_of_its_payload_or_its_file(store, spelling):
    files = [put(store.folder / f"{n}.gbs", gbs(NLB3, "nlb3", body=n.encode())) for n in "ab"]
    for file in files:
        contents = Image(file).contents
        for pin in (
            contents.payload_sha256,
            contents.payload_sha256[:6].upper(),
            contents.file_sha256,
        ):
            assert find(store, spelling.format(pin)) == file.name


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ("nlb3@sha256:0000", r"has no bitstream.*only nlb3@sha256:\w{12} in a\.gbs"),
        (f"other@sha256:{SUM}", "has no bitstream"),
        ("nlb3@sha256:", "pins no build"),
        ("nlb3@sha256:xyz1", "pins no build"),
        (f"@sha256:{SUM}", "pins no build"),
    ],
)
def test_a_pin_that_fits_nothing_is_never_taken_for_a_bare_name(store, asked, reason):
    put(store.folder / "a.gbs", GBS)
    with pytest.raises(OperationError, match=reason):
        find(store, asked)


@pytest.mark.parametrize(
    "listing",
    [
        b"three  sub/a b.gbs\n",
        "\ufeff# ours\r\n\r\nThree: './sub/a b.gbs'  # the fast one\r\n".encode(),
        "three = sub/a b.gbs".encode("utf-16"),
    ],
    ids=["plain", "edited", "wide"],
)
def test_names_tells_apart_files_that_have_one_name_inside(store, listing):
    put(store.folder / "sub/a b.gbs", gbs(NLB3, "nlb_400"))
    put(store.folder / "zero.gbs", gbs(NLB0, "nlb_400"))
    put(store.folder / "NAMES", listing)
    assert find(store, "three") == "sub/a b.gbs"
    assert store.index().problems == []


def test_mistakes_in_names_are_reported_and_hide_no_file(store):
    put(store.folder / "a.gbs", GBS)
    put(store.folder / "NAMES", b"lonely\ngone  b.gbs\nthree a.gbs")
    assert find(store, "three") == "a.gbs"
    assert store.index().problems == [
        "NAMES: line 1 is not a name followed by a file",
        "NAMES: b.gbs is no usable file of the store",
    ]


def test_bad_files_are_named_and_hide_no_other(store):
    put(store.folder / "good.gbs", GBS)
    put(store.folder / "empty.gbs", b"")
    put(store.folder / "README", b"not a bitstream, nor named like one")
    os.truncate(put(store.folder / "huge.gbs", GBS), SIZE_LIMIT + 1)
    os.mkfifo(store.folder / "pipe.gbs")
    (store.folder / "dangling.gbs").symlink_to("nowhere")
    (store.folder / "loop").symlink_to(".")
    zeros = gzip.compress(bytes(2**20))
    put(store.folder / "bomb.aocx", aocx(packed=gzip.compress(GBS) + zeros * 10_000))

    assert find(store, "nlb3") == "good.gbs"
    index = store.index()
    assert index.problems == [
        "dangling.gbs: No such file or directory",
        "empty.gbs: it is empty",
        "huge.gbs: it is larger than the limit of 256 MiB",
        "pipe.gbs: it is not a regular file",
    ]
    with pytest.raises(OperationError, match=r"bomb\.aocx: its payload is larger than the limit"):
        index.verify("bomb.aocx")


@pytest.mark.parametrize(
    "listing",
    [
        f"{SUM}  sub/a b.gbs\n".encode(),
        f"\ufeff{SUM.upper()} *./sub/a b.gbs \r\n\r\n# a comment".encode(),
        f"nonsense\nSHA256 (sub/a b.gbs) = {SUM}".encode("utf-16"),
    ],
    ids=["plain", "edited", "tagged"],
)
def test_sha256sums_is_read_as_people_save_it(store, listing):
    put(store.folder / "sub/a b.gbs", GBS)
    put(store.folder / "SHA256SUMS", listing)
    assert find(store, "nlb3") == "sub/a b.gbs"


@pytest.mark.parametrize(
    ("listing", "reason"),
    [("", "not listed"), (f"{'0' * 64}  a.gbs", "does not match"), (None, "no file is trusted")],
)
def test_sha256sums_is_enforced(store, listing, reason):
    put(store.folder / "a.gbs", GBS)
    if listing is None:
        (store.folder / "SHA256SUMS").symlink_to("nowhere")
    else:
        put(store.folder / "SHA256SUMS", listing.encode())
    with pytest.raises(OperationError, match=reason):
        find(store, "nlb3")


def test_a_file_that_is_still_being_copied_is_refused(store, monkeypatch):
    path = put(store.folder / "a.gbs", GBS)
    written = path.stat().st_mtime
    monkeypatch.setattr(time, "time", lambda: written + 0.1)
    monkeypatch.setattr(time, "sleep", lambda seconds: path.write_bytes(GBS + b"more"))
    with pytest.raises(OperationError, match="changed while it was read"):
        find(store, "nlb3")


def test_a_file_that_is_swapped_after_its_check_never_reaches_a_card(root):
    image = Image(put(root / "a.gbs", gbs(NLB3, "nlb3", body=b"good")))
    assert image.contents.payload_size == 20
    put(image.path, gbs(NLB3, "nlb3", body=b"evil"))
    with pytest.raises(OperationError, match="changed"), Payloads().of(image):
        pytest.fail("it was loaded")


MEASURE = """
import re, sys
from pathlib import Path
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.payloads import Payloads

def megabytes(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

image, payloads = Image(Path(sys.argv[1])), Payloads()
before = megabytes("VmRSS")
with payloads.of(image), payloads.of(image):
    pass
print(megabytes("VmHWM") - before, megabytes("VmRSS") - before)
"""


def test_200_megabytes_take_one_copy_for_two_cards_and_are_given_back(root):
    packed = gzip.compress(GBS) + gzip.compress(bytes(10**6)) * 200
    path = put(root / "large.aocx", aocx(packed=packed))
    output = subprocess.check_output([sys.executable, "-c", MEASURE, path])
    peak, kept = map(float, output.split())
    assert 180 < peak < 220
    assert kept < 15


@pytest.mark.parametrize("path", ["current/a.gbs", "v2/a.gbs", "{store}/v2/a.gbs"])
def test_a_listing_may_reach_a_file_through_any_path_of_its_folder(store, path):
    path = path.format(store=store.folder)
    put(store.folder / "v2/a.gbs", GBS)
    (store.folder / "current").symlink_to("v2")
    put(store.folder / "NAMES", f"three {path}\n".encode())
    put(store.folder / "SHA256SUMS", f"{SUM}  {path}\n{SUM}  nul\0/a.gbs".encode())
    assert (find(store, "three"), store.index().problems) == ("current/a.gbs", [])


def test_a_store_past_its_limits_says_so(store, monkeypatch):
    monkeypatch.setattr("fpgaplugin.bitstreams.store.ENTRY_LIMIT", 1)
    for file in "a.gbs", "b.gbs":
        put(store.folder / file, GBS)
    assert "only its first 1 entries" in store.index().problems[0]
    put(store.folder / "NAMES", b"\n" * (2**20 + 1))
    assert "larger than the limit" in store.index().problems[0]


def test_a_payload_waits_for_room(root, monkeypatch):
    monkeypatch.setattr("fpgaplugin.bitstreams.payloads.PATIENCE", 0)
    first, second = (Image(put(root / f, gbs(f, "afu"))) for f in (NLB0, NLB3))
    payloads = Payloads(budget=first.contents.payload_size)
    with payloads.of(first), pytest.raises(OperationError, match="other images have the memory"):
        payloads.of(second).__enter__()
    with payloads.of(second) as payload:
        assert payload.hex() == NLB3
