"""What holds for every driver."""

import subprocess
import sys

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import CardRule
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.sim import DRIVERS
from tests.support.trees import discovery, look


@pytest.mark.parametrize("name", DRIVERS)
def test_nothing_that_the_event_loop_calls_reads_an_attribute(root, node, monkeypatch, name):
    address = node.plug(name)
    card = look(root).inventory[address]
    where = discovery(root, custom_cards=(CardRule(resource="a.com/b", vendor=1, device=2),))
    monkeypatch.setattr(sysfs, "read_bytes", lambda path, *size: pytest.fail(f"read {path}"))
    outlines = [
        drivers.outline(where, folder, entry)
        for folder in drivers.FOLDERS
        for entry in drivers.entries(where, folder)
    ]
    assert (card.id, card.driver) in {(outline.id, outline.driver) for outline in outlines}
    assert drivers.join([card]) == {card.id: card}
    assert [drivers.current_nodes(card, p) for p in card.ports] == [p.nodes for p in card.ports]


def test_looking_imports_no_simulation_and_no_operation():
    script = "import sys; from fpgaplugin.cache import *; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = [name for name in names if name.startswith("fpgaplugin")]
    assert "fpgaplugin.drivers.xrt" in ours
    assert [
        n for n in ours if any(w in n for w in ("sim", "engine", "formats", "operations"))
    ] == []
