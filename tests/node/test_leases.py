"""How evidence begins, changes and ends leases."""

from functools import partial

import pytest
from attrs import evolve

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.node.evidence import Prepared, Unprepared
from fpgaplugin.node.lease import WHOLE_FOLDER, Binding, Holder, Lease, Name, Scheduler, Wait
from fpgaplugin.node.leases import Leases
from fpgaplugin.node.reach import Reach, holds_of
from tests.support.leases import (
    PORT0,
    PORT1,
    TENANT,
    A,
    B,
    Clock,
    by_path,
    entry,
    inventory,
    lease,
    said_at,
    written,
)
from tests.support.names import AF3

NEXT = Holder("default", "next", "main")
IN_USE = {PORT0: {TENANT}}
CLAIMED_PORT = Name(CLAIMED, "fpga-0000-10-00-0-port0", "default/claim")
CLAIM = Prepared(uid="claim", exclusive=(CLAIMED_PORT,), pods=frozenset({"uid"}))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def leases(clock):
    return Leases(clock)


@pytest.fixture
def hear(clock, leases):
    """Each answer comes five seconds after the one before. It returns the leases."""

    def hear(*arguments, times=1, **more):
        for _ in range(times):
            clock.now += 5
            leases.observe(said_at(clock.now, *arguments, **more))
        return [*leases]

    return hear


def damaged(name=PORT0):
    return Lease(key=Leases(Clock()).begin(lease(name)).key, name=None, damaged=True)


def test_a_grant_is_named_and_then_ends_with_its_pod(leases, hear):
    assert not leases.is_confirmed(leases.begin(lease()))

    (held,) = hear(naming=IN_USE, kubelet="second")
    assert (held.holders, held.kubelet, held.waiting) == ({TENANT}, "second", None)
    assert leases.is_confirmed(held)

    (held,) = hear(kubelet="second")
    assert not leases.is_confirmed(held)
    assert not hear(kubelet="second")
    assert leases.named(PORT0) is None


def test_being_named_again_starts_an_absence_afresh(hear):
    hear(naming=IN_USE), hear()
    assert hear(naming=IN_USE)[0].waiting is None
    assert hear()


def test_an_answer_alone_begins_a_lease_that_may_be_bound_either_way(leases, hear):
    hear(naming=IN_USE)
    leases.pin(Reach(inventory(1, 0)))

    (held,) = leases
    assert (held.binding, held.ports, held.nodes) == (Binding.UNKNOWN, {B}, {"dfl-port.0"})


def test_a_question_from_before_a_grant_says_nothing_of_it(clock, leases):
    leases.begin(lease())
    leases.observe(said_at(clock.now - 1, naming=IN_USE))

    assert [(x.holders, x.waiting) for x in leases] == [(set(), None)]


def test_an_answer_that_was_overtaken_is_ignored(clock, leases, hear):
    hear()
    leases.observe(said_at(clock.now - 1, naming=IN_USE))

    assert not [*leases]


@pytest.mark.parametrize("scheduler", [Scheduler.NOMAD, Scheduler.COMMAND])
def test_the_kubelet_has_no_say_over_another_schedulers_lease(leases, hear, scheduler):
    other = leases.begin(lease(scheduler=scheduler))
    leases.begin(lease(PORT1, holders={TENANT}))

    assert hear(checkpoint=written(1, entry()), times=3) == [other]
    assert leases.is_confirmed(other) == (scheduler is Scheduler.COMMAND)


def test_a_kubelet_that_has_synced_is_believed_when_its_last_pod_goes(leases, hear):
    leases.begin(lease())
    assert hear([], kubelet="second", synced=False, times=3)[0].waiting is Wait.RESTARTED
    assert hear(["tenant"], kubelet="second", times=3)[0].waiting is Wait.UNNAMED
    assert not hear([], kubelet="second", synced=False, times=2)


def test_pods_from_well_before_a_grant_are_not_suspected_even_across_a_restart(clock, leases, hear):
    hear(["agent"]), hear([], kubelet="second", synced=False)
    hear(["agent", "tenant"], kubelet="second")
    clock.now += 2
    leases.begin(lease(kubelet="second"))

    assert hear(["agent", "tenant"], kubelet="second", times=3)
    assert not hear(["agent"], kubelet="second")


def test_a_pod_that_comes_back_under_an_old_name_is_suspected(leases, hear):
    hear(["agent", "tenant"]), hear(["agent"])
    leases.begin(lease())

    assert hear(["agent", "tenant"], times=3)


def test_a_grant_replaces_a_lease_on_the_same_ports_or_on_none(leases):
    leases.begin(lease(ports=set()))
    first = leases.begin(lease(holders={TENANT}))
    second = leases.begin(lease())
    leases.end(first)

    assert [*leases] == [second]


def test_a_name_that_has_passed_to_another_card_leaves_the_old_lease_standing(leases, hear):
    leases.begin(lease())
    hear(naming=IN_USE, checkpoint=written(1, entry()))
    leases.begin(lease(ports={B}))
    now = {"naming": {PORT0: {NEXT}}, "checkpoint": written(2, entry(pod="new", ports={B}))}

    old, new = hear(**now, running={"uid", "new"}, times=3)
    assert (old.ports, old.holders, old.superseded, old.waiting) == (
        {A},
        {TENANT},
        True,
        Wait.RUNNING,
    )
    assert (new.ports, new.holders, new.pods) == ({B}, {NEXT}, {"new"})
    assert new.key == f"{old.key}-2"

    assert hear(**now, running={"new"}) == [leases.named(PORT0)] == [new]


def test_two_pods_under_one_name_each_keep_their_own_lease(leases, hear):
    leases.begin(lease(PORT1, holders={NEXT}))
    leases.begin(lease(holders={TENANT}))
    leases.begin(lease(ports={B}))

    _, old, new = hear(naming={PORT0: {TENANT, NEXT}, PORT1: {NEXT}}, times=3)
    assert (old.holders, new.holders) == ({TENANT}, {NEXT})


def test_one_lease_has_all_the_pods_that_share_its_name(leases, hear):
    hear(naming=IN_USE)

    assert [x.holders for x in hear(naming={PORT0: {TENANT, NEXT}})] == [{TENANT, NEXT}]
    assert leases.is_confirmed(leases.named(PORT0))


def test_a_pod_that_takes_the_name_of_the_one_before_has_the_later_lease(leases, hear):
    leases.begin(lease(holders={TENANT}))
    leases.begin(lease(ports={B}))
    both = {TENANT, evolve(TENANT, container="sidecar")}

    assert [(x.ports, x.holders) for x in hear(naming={PORT0: both}, times=2)] == [({B}, both)]


def test_a_second_grant_to_the_same_pod_does_not_silence_its_entry(leases, hear):
    """The kubelet gives an init container's device to the pod's next container too."""
    leases.begin(lease())
    hear(checkpoint=written(1, entry()))
    leases.begin(lease())

    blank = {"kubelet": "second", "synced": False, "checkpoint": written(2, entry())}
    assert [x.waiting for x in hear([], **blank, times=3)] == [Wait.RESTARTED]


def test_the_pods_in_the_way_of_a_grant_are_those_that_reach_its_ports(leases, hear):
    hear(checkpoint=written(1, entry(), entry(PORT1, "unpinned", **by_path("dfl-port.1"))))
    reach = Reach(inventory(0, 1))

    assert leases.pods_in_the_way(lease(), reach) == {"uid"}
    assert leases.pods_in_the_way(lease(PORT1, ports={B}), reach) == {"unpinned"}
    assert not leases.pods_in_the_way(lease(ports={B}), reach)
    assert not leases.pods_in_the_way(lease(Name("other.com/x", "dfl-port.0")), reach)


def test_an_entry_whose_lease_has_ended_begins_no_other(clock, leases, hear):
    stale = written(1, entry())
    hear(naming=IN_USE, checkpoint=stale)
    assert not hear(checkpoint=stale, times=2)
    assert not hear(checkpoint=stale)

    restarted = Leases(clock)
    restarted.restore([], leases.ended)
    restarted.observe(said_at(clock.now, checkpoint=stale))
    assert not [*restarted]

    assert hear(checkpoint=written(2, entry(pod="new")))[0].pods == {"new"}
    assert not leases.ended


def test_ending_some_devices_of_a_pod_leaves_its_others(leases, hear):
    names = PORT0, Name(AF3, "dfl-port.2"), PORT1, Name(AF3, "dfl-port.0")
    recorded = written(1, *map(entry, names))
    first, second, *others = hear(checkpoint=recorded)
    leases.end(first), leases.end(second)

    assert hear(checkpoint=recorded) == others


def test_the_checkpoint_is_read_while_the_kubelet_does_not_answer(hear):
    hear(None, checkpoint=written(1, entry()))

    found = hear(None, checkpoint=written(2, entry(), entry(PORT1, "other")))
    assert [(x.name, x.waiting) for x in found] == [(PORT0, Wait.SILENT), (PORT1, Wait.SILENT)]


def test_a_blank_kubelets_checkpoint_ends_the_leases_that_it_lacks(leases, hear):
    leases.begin(lease(PORT1)), leases.begin(lease())
    kept = leases.begin(lease(ports={B}))
    blank = {"kubelet": "second", "synced": False, "checkpoint": written(1, entry(ports={B}))}

    assert [x.key for x in hear([], **blank, times=2)] == [kept.key]


def test_a_pod_that_the_kubelet_goes_on_recording_keeps_its_lease(hear):
    hear(naming=IN_USE), hear(checkpoint=written(1, entry()))

    assert [x.holders for x in hear(checkpoint=written(2, entry()), times=3)] == [{TENANT}]


def test_with_no_checkpoint_a_blank_kubelet_ends_nothing(hear):
    hear(naming=IN_USE)

    assert hear([], kubelet="second", synced=False, times=3)


def test_a_lease_that_was_ended_by_mistake_comes_back_on_its_own_card(leases, hear):
    recorded = written(1, entry(ports={B}))
    leases.end(*hear(checkpoint=recorded))

    (held,) = hear(naming=IN_USE, checkpoint=recorded)
    assert (held.binding, held.ports) == (Binding.CDI, {B})


def test_a_lease_that_has_passed_to_an_init_container_forgets_its_old_holder(leases, hear):
    leases.restore([lease(key="k", holders={TENANT}, pods={"uid"})], frozenset())
    hear(checkpoint=written(1, entry()))

    (held,) = hear(["next"], checkpoint=written(1, entry(pod="new", ports={B})), times=3)
    assert (held.ports, held.holders, held.waiting) == ({B}, set(), Wait.UNNAMED)


PATH = {"binding": Binding.PATH, "nodes": {"n0"}}


@pytest.mark.parametrize(
    ("stored", "entries", "expected"),
    [
        ({}, [by_path("n0")], PATH),
        ({}, [{"ports": {B}}], {"ports": {B}}),
        (PATH, [{"ports": {B}}], {"ports": {B}}),
        (PATH, [by_path("n1")], {**PATH, "nodes": {"n1"}}),
        ({}, [{"binding": Binding.UNKNOWN, "ports": set()}], {}),
        ({}, [{}, by_path("n0")], {"binding": Binding.UNKNOWN, "nodes": {"n0"}}),
        # What was stored of a grant of several devices says which came with which.
        ({}, [{"ports": {A, B}, "kin": {"x"}}], {}),
        (PATH, [{**by_path("n0", "n1"), "kin": {"x"}}], PATH),
        ({}, [{}], {}),
        ({}, [{"kin": {"x"}}], {}),
        (PATH, [{**by_path("n0"), "kin": {"x"}}], PATH),
        (PATH, [{"ports": {A, B}, "kin": {"x"}}], {"ports": {A, B}, "kin": {"x"}}),
        ({}, [{**by_path("n0", "n1"), "kin": {"x"}}], {**by_path("n0", "n1"), "kin": {"x"}}),
    ],
)
def test_the_checkpoint_corrects_a_stored_binding(leases, hear, stored, entries, expected):
    leases.restore([lease(key="k", **stored)], frozenset())

    found = hear(checkpoint=written(1, *(entry(**each) for each in entries)))
    assert found == [lease(key="k", pods={"uid"}, **expected)]


def test_an_old_entry_does_not_move_a_grant_of_our_own(leases, hear):
    leases.begin(lease(ports={B}))

    assert [x.ports for x in hear(checkpoint=written(1, entry()))] == [{B}]


@pytest.mark.parametrize("evidence", [{"naming": IN_USE}, {"checkpoint": written(1, entry())}])
def test_a_damaged_record_is_recognised_by_its_key(leases, hear, evidence):
    leases.restore([damaged(), evolve(damaged(), key=f"{damaged().key}-2")], frozenset())

    found = [(x.name, x.damaged, x.superseded) for x in hear(**evidence)]
    assert found == [(PORT0, True, False), (PORT0, True, True)]


def test_a_damaged_record_of_the_first_release_is_recognised_too(leases, hear):
    key = "7f7637ac8ba9e78cf383ea875ea64da3"  # from testdata/release-0.1.0
    leases.restore([evolve(damaged(), key=key)], frozenset())

    assert [(x.key, x.name) for x in hear(naming=IN_USE)] == [(key, PORT0)]


def test_a_damaged_record_of_no_pod_ends_only_on_a_kubelets_word(leases, hear):
    leases.restore([damaged()], frozenset())

    assert hear(None, times=3)
    assert hear([], synced=False, times=3)
    assert not hear(times=2)
    assert leases.begin(lease()).key != damaged().key  # its file may be a newer version's


def test_a_grant_does_not_replace_a_damaged_record(leases):
    leases.restore([damaged()], frozenset())
    leases.begin(lease())

    assert [(x.damaged, x.superseded) for x in leases] == [(True, True), (False, False)]


def test_a_damaged_record_can_be_taken_at_its_name(leases, hear):
    leases.restore([damaged()], frozenset())
    leases.trust_name(*hear(naming=IN_USE))

    (held,) = hear(naming=IN_USE)
    assert (held.damaged, held.holders, held.key) == (False, {TENANT}, f"{damaged().key}-2")


@pytest.mark.parametrize("naming", [None, {CLAIMED_PORT: {TENANT}}])
def test_a_prepared_claim_stands_whatever_the_kubelet_says(leases, hear, naming):
    leases.observe(CLAIM)
    hear(naming=naming), hear(None)
    leases.observe(Unprepared(uid="another", orderly=True))
    (held,) = hear(times=20)
    leases.expire_unwitnessed()

    assert [*leases] == [held]
    assert (held.binding, held.pods, held.waiting) == (Binding.CDI, {"uid"}, None)
    assert leases.is_confirmed(held)
    assert not leases.is_over(held)
    assert not held.watching


def test_a_claim_that_is_unprepared_in_order_is_over_at_once(leases, hear):
    leases.observe(CLAIM)
    leases.observe(Unprepared(uid="claim", orderly=True))

    assert [(leases.is_over(x), x.waiting) for x in leases] == [(True, Wait.SETTLING)]
    assert not hear(None)
    assert not leases.ended


def test_a_claim_that_is_prepared_again_is_not_over(leases):
    for evidence in CLAIM, Unprepared(uid="claim", orderly=True), CLAIM:
        leases.observe(evidence)

    assert [(leases.is_over(x), x.waiting) for x in leases] == [(False, None)]


def test_a_claim_that_is_swept_gets_its_grace_from_then_on(leases, hear):
    leases.observe(CLAIM)
    hear(times=20)
    leases.observe(Unprepared(uid="claim", orderly=False))

    assert [x.waiting for x in leases] == [Wait.GRACE]
    assert [x.waiting for x in hear(times=7)] == [Wait.GRACE]
    assert not hear()


def test_the_checkpoint_says_nothing_of_claims(leases, hear):
    hear(naming={CLAIMED_PORT: {TENANT}})

    assert hear([], kubelet="second", synced=False, checkpoint=written(1), times=20)


@pytest.mark.parametrize(("orderly", "lasts"), [(True, 0), (False, 35)])
def test_with_no_kubelet_a_claim_ends_by_its_own_evidence(clock, leases, orderly, lasts):
    pods = leases.begin(lease())
    leases.observe(CLAIM)
    clock.now += 600
    leases.observe(Unprepared(uid="claim", orderly=orderly))
    for waited in range(40):
        leases.expire_unwitnessed()
        assert bool(leases.named(CLAIMED_PORT)) == (waited < lasts)
        clock.now += 1

    assert [*leases] == [pods]


def test_a_restart_does_not_cut_a_grace_period_short(leases):
    leases.restore([lease(CLAIMED_PORT, key="k", claim_uid="claim")], frozenset())
    leases.expire_unwitnessed()

    assert [*leases]


def test_admin_access_is_a_lease_of_its_own(leases):
    leases.observe(CLAIM)
    leases.observe(Prepared(uid="admin", watched=(evolve(CLAIMED_PORT, claim="ops/admin"),)))

    assert [(x.claim_uid, x.watching) for x in leases] == [("claim", False), ("admin", True)]


def test_a_stored_lease_that_names_no_claim_becomes_the_claims_own(leases):
    leases.restore([lease(evolve(CLAIMED_PORT, claim=""), key="k")], frozenset())
    leases.observe(CLAIM)

    assert [(x.key, x.name, x.prepared) for x in leases] == [("k", CLAIMED_PORT, True)]
    assert leases.named(evolve(CLAIMED_PORT, claim="")) is None


def test_a_name_never_means_a_superseded_lease(leases):
    current, earlier = lease(key="a", ports={B}), lease(key="b", superseded=True)
    leases.restore([current, earlier], frozenset())

    assert leases.named(PORT0) == current


def restarted_without_a_checkpoint(hear, kubelet):
    hear(["tenant"], naming=IN_USE, kubelet="boot/first", checkpoint=written(1, entry()))
    return partial(hear, kubelet=kubelet, checkpoint=written(2), times=3)


def test_a_kubelet_that_has_lost_its_checkpoint_ends_nothing_while_it_lists_the_pod(leases, hear):
    leases.begin(lease())
    hear_again = restarted_without_a_checkpoint(hear, "boot/second")

    assert [x.waiting for x in hear_again([], synced=False)] == [Wait.RESTARTED]
    (held,) = hear_again([TENANT.pod])
    assert held.waiting is Wait.FORGOTTEN
    assert not any(hold.counted for hold in holds_of(held, Scheduler.KUBELET))
    assert not hear_again(["another"])


def test_no_pod_runs_on_through_a_reboot(leases, hear):
    leases.begin(lease())
    assert not restarted_without_a_checkpoint(hear, "next-boot/first")([TENANT.pod])


def test_records_that_cannot_be_listed_count_while_a_leases_card_is_a_guess(leases, hear):
    leases.restore([Lease(key=WHOLE_FOLDER, name=None, damaged=True)], frozenset())
    hear(naming=IN_USE)
    leases.pin(Reach(inventory(0)))

    assert {x.waiting for x in hear(naming=IN_USE, times=3)} == {Wait.UNREAD, None}
    assert not hear(times=4)
