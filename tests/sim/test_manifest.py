import os
import textwrap
import tracemalloc

import pytest

from fpgaplugin.sim import manifest
from fpgaplugin.sim.manifest import Entry, Kind, ManifestError

ENTRIES = [
    Entry(Kind.NODE, "/dev/dri/renderD128", 0o600, "226:128"),
    Entry(Kind.LINK, "/sys/class/fpga/card", 0o777, "../../devices/a card"),
    Entry(Kind.FILE, "/sys/devices/a card/afu_id", 0o444, "!EBUSY"),
    Entry(Kind.FILE, "/sys/devices/a card/config", 0o644, binary=b"\xff\x00"),
    Entry(Kind.FOLDER, "/sys/devices/a card/empty", 0o755),
    Entry(Kind.FILE, '/sys/devices/a card/odd\n"name', 0o444, 'é\x1b[31m\t"two"  words\nend\n'),
    Entry(Kind.HUNG, "/sys/devices/a card/slow", 0o444),
]
CLEAN = manifest.render(ENTRIES, "a\ncomment")


def text(*lines):
    return "\n".join(["fpgaplugin-snapshot 1", *lines, "end"])


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "file").write_text(content)
        manifest.load(tmp_path / "file", tmp_path / "node")
        return tmp_path / "node"

    return load


def test_every_kind_of_entry_is_laid_out(load):
    assert CLEAN.isascii()
    root = load(CLEAN)
    card = root / "sys/class/fpga/card"
    assert (root / "dev/dri/renderD128").is_file()
    assert (card / "afu_id").read_text() == "!EBUSY"
    assert (card / "config").read_bytes() == b"\xff\x00"
    assert (card / 'odd\n"name').read_text() == ENTRIES[5].detail
    assert (card / "empty").is_dir()
    assert (card / "slow").is_fifo()


TRAVELLED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "blank lines": CLEAN.replace("\n", "\n\n").encode(),
    "spaces for tabs": CLEAN.expandtabs().encode(),
    "no-break spaces": CLEAN.replace("\t", "\xa0 ").encode(),
    "trailing spaces": CLEAN.replace("\n", "  \n").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "quoted": textwrap.indent(CLEAN, "> ").encode(),
    "in a mail": f"Hello,\n```\n{CLEAN}```\n-- \nGrüße".encode("latin-1"),
}


@pytest.mark.parametrize("how", TRAVELLED)
def test_a_manifest_that_has_travelled_reads_like_a_clean_one(how):
    assert [*manifest.parse(TRAVELLED[how], "file")] == [*manifest.parse(CLEAN.encode(), "file")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not a snapshot"),
        (CLEAN.replace("snapshot 1", "snapshot 2"), "has format 2"),
        (CLEAN.removesuffix("end\n"), "cut short"),
        (CLEAN + CLEAN, "second snapshot"),
        (CLEAN + "d /sys/bus 0755 -", "after the line `end`"),
        (text("f /sys/bus/a 0444", '"wrapped"'), "file:2: .* attachment"),
        (text("x /sys/bus/a 0444 -"), "not a type"),
        (text("f /sys/bus/a 0444 bare"), "not a JSON string"),
        (text('f /sys/bus/a 0444 "open'), "not one JSON string"),
        (text(r'f /sys/bus/a 0444 "\ud800"'), "not one JSON string"),
        (text('f /sys/bus/a 0444 ""', 'f /sys/bus/a 0444 ""'), "file:3: .* twice"),
        (text('f /sys 0444 ""'), "twice"),
        (text('f /sys/bus/../../../x 0444 ""'), "not a plain path"),
        (text('f /etc/x 0444 ""'), "not a plain path"),
        (text('f sys/bus/x 0444 ""'), "not a plain path"),
        (text('f /sys/simulated.json 0444 ""'), "not a plain path"),
        (text(r'f "/sys/bus/\u0000" 0444 ""'), "not a plain path"),
        (text(f"d /sys/bus{'/a' * 2000} 0755 -"), "48 deep"),
        (text("l /sys/bus/a 0777 /tmp"), "out of /sys"),
        (text("l /sys/bus/a 0777 ../.."), "out of /sys"),
        (text("l /dev/a 0777 b"), "out of /sys"),
        # Each would stay inside if `up` were a folder.
        (text("l /sys/bus/up 0777 ..", "l /sys/bus/a 0777 up/../.."), "out of /sys"),
        (text("l /sys/bus/up 0777 ..", "l /sys/bus/up/a 0777 ../.."), "holds files and cannot"),
        (text("l /sys/bus/up/a 0777 ../..", "l /sys/bus/up 0777 .."), "holds files and cannot"),
        (text(f'f /sys/bus{("/" + "a" * 250) * 20} 0444 ""'), "File name too long"),
        (text("#" * manifest.SIZE_LIMIT), "limit of 8 MiB"),
        (text("#" * manifest.LINE_LIMIT), "line 2 is longer than the limit"),
        (text(*(f"d /sys/bus/{n}{'/a' * 40} 0755 -" for n in range(1300))), "limit of 50000"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_manifest_is_refused_and_leaves_nothing(load, tmp_path, content, message):
    with pytest.raises(ManifestError, match=message):
        load(content)
    assert [path.name for path in tmp_path.rglob("*") if path.name != "node"] == ["file"]


@pytest.mark.parametrize(
    "lines",
    [
        ["ab"] * 300_000,
        ["f /sys/bus/a 0444 \N{ELECTRIC PLUG}" + "a" * 2_000_000],
        [*(f"d /sys/bus/{n}{('/' + 'a' * 250) * 44} 0755 -" for n in range(90)), "ab"],
    ],
    ids=["many lines", "a long line", "many long paths"],
)
def test_refusing_a_manifest_takes_little_more_memory_than_the_file(lines):
    content = text(*lines).encode()
    tracemalloc.start()
    try:
        with pytest.raises(ManifestError):
            manifest.check(content, "file")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * len(content)


def test_a_folder_in_use_is_left_alone(load):
    root = load(CLEAN)
    with pytest.raises(ManifestError, match="in use"):
        load(text("d /sys/bus 0755 -"))
    assert sorted(os.listdir(root / "sys")) == ["class", "devices"]
