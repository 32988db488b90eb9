"""What release 0.1.0 stored opens whole, and is obeyed."""

import json
import shutil
from pathlib import Path

import pytest

from fpgaplugin.bitstreams.history import History
from fpgaplugin.boot import this_boot
from fpgaplugin.cache import DeviceCache, Hold, Reason
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.bitstreams.files import fill
from tests.dra.cluster import CARD0, CARD1, result
from tests.dra.conftest import cluster, driver  # noqa: F401 - fixtures
from tests.dra.test_prepare import ASKS_NLB3, records
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0, AF3
from tests.support.trees import discovery, look, summary

RELEASE = Path(__file__).parents[2] / "testdata/release-0.1.0"


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.glob("**/*.json")}


@pytest.fixture
def state(root):
    return shutil.copytree(RELEASE / "state", root / "state")


async def test_its_holds_cordon_and_cards(root, node, serve, state):
    """The cards that pods have come back with other numbers, and the sixth does not come back."""
    by_cdi, cordoned, _, by_path, fifth = (node.plug(slot=slot) for slot in (1, 2, 3, 0, 4))
    node.unplug(by_cdi), node.unplug(fifth)
    node.plug(slot=4), node.plug(slot=1)
    async with StandInKubelet.running(root) as kubelet:
        kubelet.pods.synced = False  # so that the records are all the evidence that there is
        async with serve("--state-dir", state) as daemon:
            reasons = {by_cdi: "held", fifth: "stale-path", cordoned: "cordoned"}
            for card, reason in reasons.items():
                await until_metric(daemon, "device_healthy", 0, card=card, reason=reason)
            await until_metric(daemon, "device_healthy", 1, card=by_path)
            await until_metric(daemon, "card_present", 0, card="0000:93:00.0")
            assert (await scrape(daemon)).value("state_healthy") == 1

    assert contents(state / "holds") == contents(RELEASE / "state/holds")


def test_its_verdicts_on_images(root, node, cli, state):
    node.plug(), node.plug(), node.plug()
    (port,) = node.ports(node.plug())  # neither held nor cordoned
    flags = "--dry-run", "--state-dir", state, "--bitstream-dir", fill(root / "store")

    assert "rejected it (reconfig CRC error)" in cli("program", port, "bad", *flags).stderr
    assert cli("program", port, "nlb3", *flags).returncode == 0
    assert contents(state) == contents(RELEASE / "state")


def test_its_record_of_what_a_port_was_given(root, node, state, monkeypatch):
    card = node.plug(slot=3, function=NLB3)
    (port,) = look(root).inventory[card].ports
    stored = json.loads((state / f"ports/{port.key}.json").read_text())
    monkeypatch.setattr("fpgaplugin.bitstreams.history._binding", lambda _: stored["binding"])
    history = History(state, node.sysfs)

    loading = history.loadings([port])[port.key]
    assert (loading.design.function_id, loading.design.sha256) == (NLB3, stored["sha256"])
    assert loading.keys == set(stored["keys"])
    assert history.objection_to(stored["sha256"]) is None


async def test_its_claims(root, node, cluster, driver):  # noqa: F811
    node.plug(function=NLB3), node.plug(function=NLB0)
    state = shutil.copytree(RELEASE / "dra/state", root / "state")
    for path in shutil.copytree(RELEASE / "dra/claims", records(root)).iterdir():
        # An upgrade takes no reboot.
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": this_boot()}))
    tenant = cluster.claim("tenant", CARD0, configs=ASKS_NLB3)
    monitor = cluster.claim("monitor", result(CARD0, adminAccess=True), namespace="ops")
    rival = cluster.claim("rival", CARD0)

    # With no store of bitstreams, only the record says what `nlb3` was.
    async with driver("--mode=region", f"--state-dir={state}") as daemon:
        await cluster.until_offered(CARD0, CARD1)
        assert "another claim" in (await cluster.prepare(rival)).error
        for claim in tenant, monitor:
            assert cluster.container(await cluster.prepare(claim))["nodes"] == {"/dev/dfl-port.0"}
        assert (await scrape(daemon)).value("state_healthy") == 1

        await cluster.unprepare(tenant, monitor)
        assert not (await cluster.prepare(rival)).error


async def test_a_hold_as_its_programs_make_one(root, node):
    node.plug(function=NLB3)
    hold = Hold(resource=AF0, device_id="dfl-port.0", ports=frozenset(), nodes=frozenset())
    async with DeviceCache(discovery(root)) as cache:
        await cache.settle(30)
        cache.set_holds(frozenset({hold}))

        assert summary(cache.snapshot.offer) == {AF3: {"dfl-port.0": Reason.HELD}}
