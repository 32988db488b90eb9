import json
import subprocess
import sys

import pytest

from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.lease_store import LeaseStore
from fpgaplugin.state.cards import CardStore, Identity, KnownCard
from fpgaplugin.state.records import Records, StateError
from tests.support.trees import write

CARD = "0000:12:00.0"
CORDON = f"cordons/{CARD}.json"


def test_format_one_opens(root):
    """These are the bytes that users have on disk. Never change them; add a newer case."""
    write(
        root,
        {
            CORDON: '{"version": 1, "reason": "new shell", "since": "2026-12-25T06:00:00+00:00"}',
            f"cards/{CARD}.json": '{"version": 1, "driver": "dfl", "model": "M", "serial": null}',
        },
    )

    state = CardStore(root).load()

    assert (state.cordoned_names(), state.problems) == ({CARD: "new shell"}, ())
    assert state.known == {
        CARD: KnownCard(id=CARD, identity=Identity((CARD,)), driver="dfl", model="M")
    }


def test_a_key_stays_inside_its_folder(root):
    records = Records(root, "things")
    records.put("../../escape", {"a": "b"})

    assert records.load().records == {"../../escape": {"a": "b"}}
    assert [path.parent for path in root.rglob("*.json")] == [root / "things"]


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"version": 1, "rea',
        "[]",
        "{}",
        '{"version": 1, "reason": 5}',
        "[" * 50_000,
        b"\xff\0",
        " " * 70_000,
    ],
    ids=range(8),
)
def test_a_damaged_cordon_still_holds_and_is_kept_aside(root, content):
    write(root, {CORDON: content})
    store = CardStore(root)

    state = store.load()
    assert list(state.cordons) == [CARD]
    assert "is damaged" in state.problems[0]

    store.uncordon(CARD)
    (kept,) = (root / "cordons").iterdir()
    assert (store.load().cordons, kept.stat().st_size) == ({}, len(content))


def test_a_newer_versions_file_is_left_untouched(root):
    write(root, {CORDON: '{"version": 2, "reason": {"new": "shape"}}'})
    before, store = (root / CORDON).read_bytes(), CardStore(root)

    for change in (lambda: store.cordon(CARD, "x"), lambda: store.uncordon(CARD)):
        with pytest.raises(StateError, match="newer fpgaplugin"):
            change()

    assert (list(store.load().cordons), (root / CORDON).read_bytes()) == ([CARD], before)


def test_a_folder_that_cannot_be_listed_lifts_no_cordon(root):
    store = CardStore(root)
    store.cordon(CARD, "why")
    earlier = store.load()
    (root / "cordons").rename(root / "moved")
    write(root, {"cordons": "a file"})

    state = store.load(earlier)

    assert (state.cordoned_names(), len(state.problems)) == ({CARD: "why"}, 1)


WRITER = """
import sys, pathlib
from fpgaplugin.state.records import Records
records = Records(pathlib.Path(sys.argv[1]), "things")
for n in range(1_000_000):
    records.put("shared", {"text": sys.argv[2] * 20_000})
    print(flush=True)
"""


def test_two_writers_and_sigkill_never_leave_half_a_record(root):
    commands = [[sys.executable, "-c", WRITER, root, letter] for letter in "ab"]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    whole = [{"version": 1, "text": letter * 20_000} for letter in "ab"]
    try:
        for writer in writers * 50:
            assert writer.stdout.readline()
            assert json.loads((root / "things/shared.json").read_text()) in whole
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()

    loaded = Records(root, "things").load()
    assert (list(loaded.records), loaded.unreadable) == (["shared"], {})


def test_a_folder_that_cannot_be_reached_leaves_doubt_and_raises_nothing(root):
    unreachable = root / ("x" * 300)  # it fails as a forbidden folder does, and for root too

    assert CardStore(unreachable).load().doubt
    assert [lease.damaged for lease in LeaseStore(unreachable).load(Scheduler.KUBELET)] == [True]
