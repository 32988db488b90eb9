"""`doctor` and `snapshot` on the real driver."""

import asyncio
import errno
import json

import pytest

from fpgaplugin.cache import Discovery
from fpgaplugin.diagnosis.recording import record
from fpgaplugin.sim import NLB3
from fpgaplugin.sim.manifest import Kind
from tests.support.waiting import eventually


def about_cards(done):
    return [f for f in json.loads(done.stdout)["findings"] if f["subject"] != "node"]


async def test_a_snapshot_outruns_a_programming_and_keeps_the_doctor_s_findings(root, cards, cli):
    resets = cards[1].resets()
    cards[0].set(pr_delay_ms=7000, pr_error=0x2)
    programming = asyncio.create_task(asyncio.to_thread(cards[0].program, 0, NLB3))
    await eventually(lambda: cards[0].is_busy(0))
    # In this process, since a new one can take longer to start here than the programming lasts.
    entries = await record(Discovery())
    with pytest.raises(OSError, match=f"Errno {errno.EIO}"):
        await programming
    # A file that blocks until the programming ends would have been given up on as hung.
    assert [entry.path for entry in entries if entry.kind is Kind.HUNG] == []
    assert [e.detail for e in entries if e.path.endswith("dfl-port.0/afu_id")] == ["!EBUSY"]
    assert cards[1].resets() == resets

    cards[1].unbind()
    live = about_cards(cli("doctor", "-o", "json"))
    assert [(f["subject"], f["reason"]) for f in live] == [
        (cards[0].address, "stuck"),
        (cards[0].address, "healthy"),
        (cards[1].address, "no-driver"),
    ]
    assert cli("snapshot", root / "node.txt").returncode == 0
    replayed = cli("doctor", "--snapshot", root / "node.txt", "-o", "json")
    assert (replayed.returncode, about_cards(replayed)) == (1, live)
