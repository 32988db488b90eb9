"""A script stands in for `kubectl exec`, and notes what it was asked to run."""

import pytest

from fpgaplugin.kubectl import maintenance
from tests.kubectl.samples import card, held_by, routes
from tests.support.fleet import refusal

EXEC = "exec --namespace=fpgaplugin --container=fpgaplugin daemon-a -- fpgaplugin"


@pytest.fixture(autouse=True)
def ran(tmp_path, monkeypatch):
    script = f'echo "$@" >>{tmp_path}/ran; echo done; echo "$COMPLAINT" >&2; exit ${{STATUS:-0}}'
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "kubectl").chmod(0o755)
    (tmp_path / "ran").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(maintenance, "INTERVAL", 0.001)
    return lambda: (tmp_path / "ran").read_text().splitlines()


@pytest.fixture
def held(fleet):
    """A node whose cordoned card a pod holds, and that pod."""
    answers = routes(card("01", "cordoned", serial="S1", holds=held_by("team", "job", "uid-job")))
    fleet.add_node("a", answers)
    return answers, fleet.put("pods", "job", "team", spec={"nodeName": "a"})


def evictions(fleet):
    return [path for _, path, _ in fleet.requests if path.endswith("/eviction")]


def test_a_serial_number_finds_its_node(fleet, fpga, ran):
    fleet.add_node("b", routes(card("01", serial="S2")))
    fleet.add_node("a", routes(card("01", serial="S1")))
    assert fpga("cordon s1 --reason=-x;y").out == "a: done\n"
    fpga("--context test uncordon a/-rf --as ann")
    assert ran() == [
        f"{EXEC} cordon --reason=-x;y -- s1",
        f"{EXEC} uncordon -- -rf".replace("exec", "exec --context=test --as=ann"),
    ]


def test_nothing_is_done_to_a_card_that_is_in_doubt(fleet, fpga, ran):
    fleet.add_node("a", routes(card("01", serial="S1"), card("02")))
    fleet.add_node("b", routes(card("01", serial="S1")))
    fleet.add_node("c", {})
    assert "a/0000:01:00.1, b/0000:01:00.1" in fpga("cordon S1", status=2).err
    assert "choose from: a/0000:02:00.1" in fpga("cordon 0000:02:00.1", status=2).err
    assert "but c did not answer" in fpga("cordon S3", status=1).err
    assert "cannot read the cards of c" in fpga("drain c/01:00.1 --evict", status=1).err
    assert ran() == []


@pytest.mark.parametrize("status", [1, 2])
def test_the_nodes_refusal_is_passed_on(held, fpga, monkeypatch, status):
    monkeypatch.setenv("STATUS", str(status))
    monkeypatch.setenv("COMPLAINT", f"fpgaplugin: no\ncommand terminated with exit code {status}")
    assert fpga("cordon a/x", status=status).err == "error: a: no\n"


def test_an_older_node_drains_by_itself(fleet, fpga, ran):
    fleet.add_node("a", {})
    fpga("drain a/01:00.1")
    assert ran() == [f"{EXEC} cordon --reason= -- 01:00.1", f"{EXEC} drain --timeout=0s -- 01:00.1"]


def test_a_plain_drain_evicts_nobody_and_fails_in_its_time(held, fleet, fpga, ran):
    error = fpga("drain S1 --timeout 50ms", status=1).err
    assert "is cordoned but not drained: held by team/job/main" in error
    assert (len(ran()), evictions(fleet)) == (1, [])


def test_an_eviction_waits_for_the_disruption_budget(held, fleet, fpga, ran):
    def evict(namespace, name, eviction):
        assert eviction["deleteOptions"]["preconditions"] == {"uid": "uid-job"}
        if len(evictions(fleet)) < 3:
            return refusal(429, "it would violate the budget")
        held[0].update(routes(card("01", "cordoned")))
        return 201, {}

    fleet.evict = evict
    out = fpga("drain S1 --evict").out
    assert (out.count("would violate the budget"), out.count("evicted team/job")) == (1, 1)
    assert ran()[-1] == f"{EXEC} drain --timeout=0s -- 0000:01:00.1"


@pytest.mark.parametrize(
    ("part", "change"), [("metadata", {"uid": "new"}), ("spec", {"nodeName": "b"})]
)
def test_another_pod_of_the_holders_name_is_left_alone(held, fleet, fpga, part, change):
    held[1][part] |= change
    fpga("drain S1 --evict --timeout 20ms", status=1)
    assert evictions(fleet) == []


def test_a_pod_that_takes_an_evicted_pods_name_is_left_alone(held, fleet, fpga):
    held[0].update(routes(card("01", "cordoned", holds=held_by("team", "job"))))
    looks, answer = [], fleet.daemons["a"]

    def daemon(route):
        looks.append(route)
        if len(looks) == 5:
            held[0].update(routes(card("01", "cordoned")))
        return answer(route)

    def evict(*_):
        held[1]["metadata"]["uid"] += "+"
        return 201, {}

    fleet.daemons["a"], fleet.evict = daemon, evict
    fpga("drain a/01:00.1 --evict")
    assert len(evictions(fleet)) == 1


def test_an_uncordon_ends_the_drain_and_its_evictions(held, fleet, fpga):
    held[0].update(routes(card("01", holds=held_by("team", "job"))))
    assert "has been uncordoned" in fpga("drain a/01:00.1 --evict", status=1).err
    assert evictions(fleet) == []


def test_a_refused_eviction_ends_the_drain(held, fleet, fpga):
    fleet.forbidden.add("eviction")
    assert "cannot evict team/job" in fpga("drain S1 --evict", status=1).err
