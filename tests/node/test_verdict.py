"""When a lease that the kubelet does not name has ended."""

import pytest

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.node.lease import Name, Wait
from fpgaplugin.node.verdict import Inquiry, judge
from tests.support.leases import TENANT, lease, said_at, written

NAMED = lease(holders={TENANT}, pods={"uid"})
INIT = lease(pods={"uid"})
CLAIM = lease(Name(CLAIMED, "fpga-0", "default/claim"), claim_uid="claim", pods={"uid"})
BYSTANDERS = frozenset({("default", "agent")})
WITH_TENANT = "agent", "tenant"
SETTLING, ENDED = Wait.SETTLING, None


def verdicts(held, *testimonies, recorded=None, bystanders=None, takes=0):
    inquiry = Inquiry(began=0, bystanders=bystanders)
    return [judge(held, inquiry, x, x.asked_at + takes, recorded=recorded) for x in testimonies]


def test_a_pod_that_was_named_has_ended_after_a_second_of_absence():
    assert verdicts(NAMED, said_at(5), said_at(5.9), said_at(6)) == [SETTLING, SETTLING, ENDED]


def test_the_time_that_an_answer_took_is_no_absence():
    assert verdicts(NAMED, said_at(5), said_at(7.5), takes=2.5) == [SETTLING, SETTLING]


def test_other_pods_that_come_and_go_do_not_put_the_end_off():
    said = said_at(5, ["a"], checkpoint=written(1)), said_at(6, ["b"], checkpoint=written(1))
    assert verdicts(NAMED, *said, recorded=True) == [SETTLING, ENDED]


def test_silence_ends_nothing_and_is_no_absence():
    said = said_at(5), said_at(6, None), said_at(600, None), said_at(601)
    assert verdicts(NAMED, *said) == [SETTLING, Wait.SILENT, Wait.SILENT, SETTLING]


@pytest.mark.parametrize("waiting", [Wait.RUNNING, Wait.GRACE])
def test_silence_does_not_make_a_force_deleted_pod_an_ordinary_one(waiting):
    assert verdicts(lease(waiting=waiting), said_at(5, None)) == [waiting]


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (None, None, Wait.RESTARTED),
        (True, True, Wait.RESTARTED),
        (False, False, Wait.RESTARTED),  # it may have lost its checkpoint
        (True, False, ENDED),
    ],
)
def test_only_the_checkpoint_speaks_for_a_kubelet_that_has_restarted_blank(first, later, expected):
    inquiry = Inquiry(began=0)
    for time, recorded in ((5, first), (10, later), (600, later)):
        blank = said_at(time, [], kubelet="second", synced=False)
        verdict = judge(NAMED, inquiry, blank, time, recorded=recorded)
    assert verdict == expected


def test_the_checkpoint_of_a_restarted_kubelet_ends_an_init_containers_lease():
    said = (said_at(time, kubelet="second") for time in (5, 10))
    assert verdicts(INIT, *said, recorded=False)[-1] == ENDED


def test_the_kubelet_that_named_a_pod_is_believed_with_no_pod_left():
    assert verdicts(NAMED, *(said_at(time, [], synced=False) for time in (5, 6)))[-1] == ENDED


def test_a_restarted_kubelet_gets_time_to_take_up_each_of_its_pods():
    lists = {5: [], 50: ["a"], 50.75: ["a", "b"], 51.5: ["a", "b"], 51.75: ["a", "b"]}
    said = (said_at(time, x, kubelet="second", synced=bool(x)) for time, x in lists.items())
    assert verdicts(NAMED, *said) == [Wait.RESTARTED, SETTLING, SETTLING, SETTLING, ENDED]


@pytest.mark.parametrize(("held", "waiting"), [(NAMED, Wait.RESTARTED), (INIT, Wait.UNNAMED)])
def test_a_checkpoint_written_since_outweighs_the_answer(held, waiting):
    said = said_at(5, checkpoint=written(1)), said_at(600, checkpoint=written(2))
    assert verdicts(held, *said, recorded=True)[-1] == waiting


def test_it_outweighs_the_answer_whatever_other_pods_do():
    said = [said_at(5, checkpoint=written(1))]
    said += (said_at(time, ["agent", "other"], checkpoint=written(2)) for time in (6, 600))
    assert verdicts(NAMED, *said, recorded=True) == [SETTLING, Wait.RESTARTED, Wait.RESTARTED]


def test_an_init_containers_lease_lasts_while_a_pod_that_came_with_it_does():
    lists = {5: ["tenant", "twin"], 600: ["tenant"], 700: ["later"]}
    said = (said_at(time, ["agent", *pods]) for time, pods in lists.items())
    assert verdicts(INIT, *said, bystanders=BYSTANDERS) == [Wait.UNNAMED, Wait.UNNAMED, ENDED]


@pytest.mark.parametrize(("recorded", "expected"), [(True, Wait.UNNAMED), (None, ENDED)])
def test_a_grant_with_which_no_pod_came_stands_only_if_it_is_recorded(recorded, expected):
    said = (said_at(time, checkpoint=written(1), running=set()) for time in (5, 600))
    assert verdicts(INIT, *said, recorded=recorded, bystanders=BYSTANDERS)[-1] == expected


def test_the_kubelet_gets_a_second_to_write_that_a_pod_with_an_init_container_is_still_there():
    said = [said_at(5, WITH_TENANT, checkpoint=written(1))]
    said += (said_at(time, checkpoint=written(2)) for time in (600, 600.9, 601))
    found = verdicts(INIT, *said, recorded=True, bystanders=BYSTANDERS)
    assert found == [Wait.UNNAMED, SETTLING, SETTLING, ENDED]


@pytest.mark.parametrize(
    ("running", "expected"), [(None, Wait.UNNAMED), ({"uid"}, Wait.UNNAMED), ({"other"}, ENDED)]
)
def test_an_old_entry_goes_by_the_processes_of_its_pod(running, expected):
    said = (said_at(time, checkpoint=written(1), running=running) for time in (5, 600))
    assert verdicts(INIT, *said, recorded=True)[-1] == expected


@pytest.mark.parametrize(("ports", "expected"), [({"a"}, Wait.UNNAMED), (set(), ENDED)])
def test_with_no_checkpoint_any_pod_may_have_one_of_our_ports(ports, expected):
    said = (said_at(time, running=set()) for time in (5, 600))
    assert verdicts(lease(ports=ports), *said)[-1] == expected


@pytest.mark.parametrize(("held", "recorded"), [(NAMED, False), (NAMED, True), (INIT, False)])
def test_a_force_deleted_pod_keeps_its_lease_until_its_processes_end(held, recorded):
    seen = {5: {"uid"}, 600: {"uid"}, 601: {"other"}}
    said = (said_at(time, checkpoint=written(1), running=x) for time, x in seen.items())
    assert verdicts(held, *said, recorded=recorded) == [Wait.RUNNING, Wait.RUNNING, ENDED]


def test_a_claim_gets_the_grace_period_unless_its_pod_is_seen_to_end():
    unseen = said_at(5), said_at(39.9), said_at(40)
    seen = said_at(5, running=set()), said_at(6, running=set())

    assert verdicts(CLAIM, *unseen) == [Wait.GRACE, Wait.GRACE, ENDED]
    assert verdicts(CLAIM, *seen) == [SETTLING, ENDED]
    assert verdicts(lease(CLAIM.name, claim_uid="claim"), *seen) == [Wait.GRACE, Wait.GRACE]
