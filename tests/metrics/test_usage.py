from types import SimpleNamespace

import pytest
from attrs import evolve
from prometheus_client.parser import text_string_to_metric_families

from fpgaplugin import drivers
from fpgaplugin.cache import Offer
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.config import Config
from fpgaplugin.hardware import Activity, Fault, Reason
from fpgaplugin.metrics.usage import Ledger
from fpgaplugin.node.lease import Holder, Lease, Name, Scheduler
from tests.support.activity import show_activity
from tests.support.service import service


def lease(number, namespace=None, **more):
    holders = frozenset(Holder(namespace, "p", c) for c in ("one", "two") if namespace)
    facts = {
        "name": Name("r", f"d{number}"),
        "ports": frozenset({f"p{number}"}),
        "holders": holders,
    }
    return Lease(number=number, **facts | more)


@pytest.fixture
def books():
    now = [0]
    ledger = Ledger(lambda: now[0])

    def at(time, *leases):
        now[0] = time
        ledger.update(leases, Offer())

    def scraped(time):
        now[0] = time
        (metric,) = text_string_to_metric_families(*ledger.collect())
        return {sample.labels.get("holder_namespace"): sample.value for sample in metric.samples}

    return SimpleNamespace(at=at, scraped=scraped)


def test_a_lease_between_two_scrapes_is_counted_from_its_grant_to_its_end(books):
    books.at(1, lease(1))
    books.at(3, lease(1, "a"))
    books.at(4, lease(1, "a"), lease(2, "a"))
    books.at(5.5, lease(2, "a"), lease(3, "b"))
    assert books.scraped(30) == {"a": 4.5 + 26, "b": 24.5}
    books.at(31)
    assert books.scraped(60) == {"a": 4.5 + 27, "b": 25.5}


def test_time_waits_for_its_holders_name(books):
    books.at(0, lease(1), lease(2))
    assert books.scraped(5) == {}
    books.at(6, lease(1, "a"))
    assert books.scraped(10) == {"a": 10, None: 6}


def test_a_lease_that_passes_to_another_namespace_is_split(books):
    books.at(0, lease(1, "a"))
    books.at(4, lease(1))
    books.at(5, lease(1, "b"))
    assert books.scraped(10) == {"a": 4, "b": 6}


def test_a_claim_pays_and_watchers_commands_and_other_plugins_do_not(books):
    claim = lease(1, name=Name(CLAIMED, "d", "a/claim"))
    others = lease(2, "b", watching=True), lease(3, scheduler=Scheduler.COMMAND)
    books.at(0, claim, *others, lease(4, "c", ports=frozenset()))
    assert books.scraped(10) == {"a": 10}


def test_a_hosts_user_pays_and_nomad_names_nobody(books):
    books.at(0, lease(1, "alice", scheduler=Scheduler.HOST), lease(2, scheduler=Scheduler.NOMAD))
    assert books.scraped(10) == {"alice": 10, None: 10}


def test_a_namespace_that_has_held_nothing_for_a_day_is_dropped(books):
    books.at(0, lease(1, "a"), lease(2, "b"))
    books.at(1, lease(2, "b"))
    assert [*books.scraped(90_000)] == ["b"]


async def test_an_alveo_tells_whether_it_is_used(root, node):
    alveo = node.plug("xrt")
    async with service(
        Config(sysfs_root=node.sysfs, dev_root=node.dev, plugin_dir=root / "p")
    ) as served:
        card = served.cache.snapshot.inventory[alveo]
    activity = drivers.driver_of(card).activity
    function = node.sysfs / "bus/pci/devices" / alveo

    show_activity(node, alveo, contexts=0)
    assert activity(card) == Activity(contexts=0)
    show_activity(node, alveo, contexts=2, runs=[3, 4])
    assert activity(card) == Activity(contexts=2, runs=7)
    (function / "kds_custat_raw").write_text("0,vadd:vadd_1,0x800000,0x4,5\n\0")  # an older XRT's
    assert activity(card).runs == 5
    assert activity(evolve(card, fault=Fault(Reason.RESETTING, ""))) is None
    for text in ("unable to give xclbin id", "!EBUSY", "contexts:\t-1\n"):
        (function / "kdsstat").write_text(text)
        assert activity(card) is None
