"""The XRT rig builds from a suite of Debian that moves, and has to say what did."""

from pathlib import Path

from tests.e2e.rigs.vm.debian import moved, versions_in

KNOWN = versions_in(Path(__file__).parent / "e2e/rigs/xrt-vm/known-good.txt")


def test_packages_that_differ_are_new_or_are_gone_are_named():
    found = KNOWN | {"xrt-xocl-dkms": "1:9.0-1", "libxrt9": "1:9.0-1"}
    del found["libxrt2"]

    assert moved(KNOWN, KNOWN) == []
    assert moved(KNOWN, found) == [
        f"libxrt2 {KNOWN['libxrt2']} is gone",
        "libxrt9 1:9.0-1 is new",
        f"xrt-xocl-dkms went from {KNOWN['xrt-xocl-dkms']} to 1:9.0-1",
    ]
