import json
import os

import pytest

from tests.support import xclbins
from tests.support.xclbins import COMPRESS, SEARCH


@pytest.fixture
def card(root, node):
    xclbins.fill(root / "store")
    return node.plug("xrt")


def loaded(run, *flags):
    output = run("list", "-o", "json", *flags)
    (device,) = json.loads(output[output.index("{") :])["devices"]
    return device["loaded"][0]


def test_program_loads_an_alveo_and_list_shows_the_build(node, card, run):
    assert loaded(run) is None
    assert "now has compress@sha256:" in run("program", card, "deflate")
    assert node.find(card).functions == [COMPRESS]
    assert loaded(run)["sha256"]

    node.fault(card, "resetting")
    node.heal(card)
    assert loaded(run) is None


def test_list_shows_what_a_workload_loaded_even_with_programming_off(node, card, run, cli):
    node.program(card, SEARCH)
    assert loaded(run) == {"function_id": SEARCH, "name": "search", "sha256": None}
    assert "5e5e5e5e-5e5e-5e5e-5e5e-5e5e5e5e5e5e" in cli("list").stdout


def test_the_simulator_writes_an_xclbin_that_its_alveos_take(root, node, card, run):
    run("simulate", "bitstream", root / "new.xclbin", "1" * 32)
    os.utime(root / "new.xclbin", (0, 0))
    run("program", card, root / "new.xclbin")
    assert node.find(card).functions == ["1" * 32]
