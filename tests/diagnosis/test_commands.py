import json

from fpgaplugin.state.cards import CardStore
from tests.bitstreams.files import fill
from tests.support.commands import ALONE


def test_doctor_s_status_and_words(node, cli):
    node.plug(fault="garbled")
    node.plug()
    done = cli("doctor")
    assert done.returncode == 1
    assert "0000:12:00.0\n  problem  dfl-port.0: bad-id: " in done.stdout
    assert "fix: load a valid image" in done.stdout
    assert "\x1b" not in done.stdout
    assert done.stdout.endswith("3 problems found.\n")  # there is no kubelet either


def test_a_snapshot_stands_in_for_all_of_this_machine(root, node, cli):
    card, file, state = node.plug(), root / "node.txt", f"--state-dir={root}/state"
    listed = cli("list").stdout
    file.write_text(cli("snapshot").stdout)
    node.unplug(card)
    CardStore(root / "state").cordon(card, "only here")

    assert cli("list", "--snapshot", file, state).stdout == listed
    done = cli("doctor", "--snapshot", file, state, "-o", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"]) == (0, 0)
    (finding,) = report["findings"]
    assert finding.pop("cause").startswith("offered as intel.com/fpga-")
    assert finding == {
        "severity": "ok",
        "subject": card,
        "reason": "healthy",
        "fix": None,
        "devices": ["dfl-port.0"],
    }

    hint = cli("simulate", "load", root / "copy", file).stdout
    assert cli(*hint.partition("fpgaplugin ")[2].split()).stdout == listed


def test_a_file_that_is_no_snapshot_is_one_line_and_status_2(root, cli):
    (root / "notes").write_text("hello")
    for command in (("doctor", "--snapshot"), ("simulate", "load", root / "copy")):
        done = cli(*command, root / "notes")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert "notes is not a snapshot" in done.stderr


def test_list_gives_the_names_in_claims_under_dra(node, cli):
    node.plug()
    table = cli("list", "--api=dra").stdout
    assert "IN CLAIMS" in table
    assert "fpga-0000-12-00-0-port0" in table
    assert "intel.com/" not in table


def test_a_pattern_that_names_a_driverless_function_is_no_typo(pci_function, cli):
    pci_function("0000:05:00.0", 0x10EE, 0x9038)
    said = cli("list", "--ignore=05:00.0", "--ignore=typo").stderr
    assert said == ALONE + "fpgaplugin: the pattern 'typo' matches no device\n"


def test_each_cards_findings_stand_together(root, node, cli):
    cards = node.plug(), node.plug()
    report = cli("doctor", f"--bitstream-dir={fill(root / 'store')}").stdout
    assert [line for line in report.splitlines() if line in (*cards, "node")] == [*cards, "node"]
