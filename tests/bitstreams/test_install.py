"""A name means the build that was last shipped, and a command that fails changes nothing."""

from importlib import import_module

import pytest

from fpgaplugin.bitstreams import listings
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.sim import NLB0, NLB3
from tests.bitstreams.files import HASH_A, HASH_B, aocx, put
from tests.support.xclbins import COMPRESS, SEARCH

REBUILDS = {
    "gbs": (gbs(NLB3, "afu"), gbs(NLB3, "afu", body=b"2")),
    "gbs with a new ID": (gbs(NLB3, "afu"), gbs(NLB0, "afu")),
    "aocx": (aocx(HASH_A), aocx(HASH_B)),
    "xclbin": (xclbin(COMPRESS, "run"), xclbin(SEARCH, "run")),
    "xclbin with a new timestamp": (xclbin(COMPRESS, "run"), xclbin(SEARCH, "run", timestamp=7)),
}


@pytest.fixture
def store(root):
    put(root / "store/SHA256SUMS", b"")
    return Store(root / "store")


@pytest.fixture
def ship(run, store):
    def ship(content, name, *flags, status=0):
        named = [f"--name={name}"] if name else []
        return run("bitstream", "install", "-", *named, *flags, sending=content, status=status)

    return ship


def meant_by(store, name):
    index = store.index()
    (build, *_) = index.matching(name).values()
    return index.find(Reference(name), build.header.platform).image.path.read_bytes()


def files(store):
    return {path: path.read_bytes() for path in store.folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("copied_in", [False, True])
@pytest.mark.parametrize("kind", REBUILDS)
def test_a_rebuild_takes_the_place_of_the_build_that_has_its_name(store, ship, kind, copied_in):
    first, second = REBUILDS[kind]
    if copied_in:
        put(store.folder / f"team/old.{kind.split()[0]}", first)
        put(store.folder / "NAMES", f"Compress team/old.{kind.split()[0]}".encode())
    else:
        ship(first, "compress", "--replace")
    assert "--replace" in ship(second, "compress", status=1)
    ship(second, "compress", "--replace")
    assert (meant_by(store, "compress"), len(store.index().builds)) == (second, 1)


def test_functions_that_share_an_id_are_replaced_apart(store, ship):
    ours, theirs, rebuilt = (gbs(NLB3, "afu", body=body) for body in (b"1", b"2", b"3"))
    ship(ours, "ours", "--replace")
    ship(theirs, "theirs", "--replace")
    ship(rebuilt, "theirs", "--replace")
    assert (meant_by(store, "ours"), meant_by(store, "theirs")) == (ours, rebuilt)


def test_every_copy_of_the_last_build_is_replaced(store, ship):
    for file in "a.gbs", "b/c.gbs":
        put(store.folder / file, gbs(NLB3, "compress"))
    ship(rebuilt := gbs(NLB3, "compress", body=b"2"), None, "--replace")
    assert [b.image.path.read_bytes() for b in store.index().builds.values()] == [rebuilt] * 2


def test_a_file_that_cannot_be_read_is_replaced_only_when_told(store, ship):
    ship(whole := xclbin(COMPRESS, "run"), "compress")
    put(*store.folder.rglob("*.xclbin"), whole[:500])
    assert "--replace" in ship(whole, "compress", status=1)
    ship(whole, "compress", "--replace")
    assert store.index().problems == []


def test_a_rebuild_with_another_name_inside_replaces_the_file_of_its_id(store, ship):
    ship(gbs(NLB3, "compress"), None)
    ship(gbs(NLB3, "compress-2"), None, "--replace")
    assert [build.name for build in store.index().builds.values()] == ["compress-2"]


@pytest.mark.parametrize(
    ("had", "content", "name"),
    [
        ([(gbs(NLB3, "compress"), None)], gbs(NLB0, "compress"), None),
        ([(xclbin(COMPRESS, "run"), "compress")], xclbin(SEARCH, "compress"), "debug"),
        ([(xclbin(COMPRESS, "run"), "compress")], xclbin(SEARCH, "scan"), "run"),
        ([(gbs(NLB3, "a", body=n), "a") for n in (b"1", b"2")], gbs(NLB3, "a"), "a"),
    ],
    ids=["inner name", "its kernel", "the other's kernel", "builds that were kept"],
)
def test_what_would_make_a_name_ambiguous_changes_nothing(store, ship, had, content, name):
    for each in had:
        ship(*each, "--keep")
    before = files(store)
    assert "ambiguous" in ship(content, name, "--replace", status=1)
    assert files(store) == before
    ship(content, name, "--keep")


def test_a_build_that_is_kept_has_the_names_of_the_last(store, ship):
    put(store.folder / "team/compress.xclbin", xclbin(COMPRESS, "run"))
    put(store.folder / "NAMES", b"secret team/compress.xclbin")
    ship(xclbin(SEARCH, "run"), "compress", "--keep")
    assert len(store.index().matching("secret")) == 2


def test_a_file_never_appears_without_its_name(store, ship, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(listings, "add_name", fail)
    assert "No space" in ship(gbs(NLB3, "afu"), "secret", status=1)
    assert store.index().builds == {}


def test_a_listing_that_cannot_be_read_stops_it(store, ship):
    (store.folder / "NAMES").mkdir()
    assert "NAMES cannot be read" in ship(gbs(NLB3, "afu"), None, status=1)
    assert not [*store.folder.rglob("*.gbs")]


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        ([], 1, "pass --name"),
        (["--name=../up"], 2, "must be up to 128"),
        (["--name=a", "--keep", "--replace"], 2, "exclude each other"),
    ],
)
def test_flags_that_make_no_sense(ship, flags, status, reason):
    assert reason in ship(xclbin(COMPRESS, "run"), None, *flags, status=status)


def test_an_upload_is_cut_off_at_the_limit(ship, monkeypatch):
    monkeypatch.setattr(import_module("fpgaplugin.cli.bitstream"), "SIZE_LIMIT", 10)
    assert "larger than the limit" in ship(gbs(NLB3, "afu"), None, status=1)


def test_an_upload_that_was_killed_long_ago_is_removed_and_one_under_way_is_not(store, ship):
    put(store.folder / ".upload-killed", b"half")
    (under_way := store.folder / ".upload-under-way").touch()
    ship(gbs(NLB3, "afu"), None)
    assert [*store.folder.glob(".upload-*")] == [under_way]
