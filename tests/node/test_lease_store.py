"""Leases in the state folder."""

import json

import pytest
from attrs import evolve

from fpgaplugin.node.lease import Binding, Lease, Name, Scheduler
from fpgaplugin.node.lease_store import LeaseStore
from fpgaplugin.state.records import Records, StateError
from tests.support.leases import TENANT, A, B, lease
from tests.support.trees import write

NONE = frozenset()
SOUND = {"version": 1, "resource": "example.com/x", "device": "dfl-port.0", "ports": [A]}
NEWER = json.dumps(SOUND | {"version": 2})


def opened(root, scheduler=Scheduler.KUBELET):
    store = LeaseStore(root)
    return store, store.load(scheduler)


def files(root):
    return {path.name: path.read_text() for path in root.glob("holds/*")}


def test_every_field_comes_back(root):
    full = lease(
        Name("example.com/x", "y", "default/claim"),
        key="full",
        scheduler=Scheduler.NOMAD,
        ports={A, B},
        nodes={"dri/renderD128"},
        binding=Binding.UNKNOWN,
        kin={"z"},
        holders={TENANT, evolve(TENANT, container="a/b")},
        pods={"uid"},
        claim_uid="claim",
        superseded=True,
    )
    leases, ended = [full, lease(key="plain")], frozenset({"mark"})
    store, _ = opened(root)
    assert store.is_behind(leases, NONE)
    assert store.is_behind([], ended)

    store.save(leases, ended)

    assert not store.is_behind(leases, ended)
    again, loaded = opened(root)
    assert (loaded, again.ended, again.problems) == (leases, ended, {})
    assert not again.is_behind(leases, ended)


@pytest.mark.parametrize(("nodes", "binding"), [([], Binding.CDI), (["n"], Binding.PATH)])
def test_a_record_with_no_binding_goes_by_its_nodes(root, nodes, binding):
    write(root, {"holds/a.json": json.dumps(SOUND | {"nodes": nodes})})

    (held,) = opened(root, Scheduler.NOMAD)[1]
    assert (held.binding, held.scheduler) == (binding, Scheduler.KUBELET)


def test_only_changes_are_written_and_deletions_come_last(root, monkeypatch):
    store, _ = opened(root)
    store.save([lease(key="same"), lease(key="gone")], NONE)
    steps = []
    monkeypatch.setattr(Records, "put", lambda self, key, record: steps.append(f"put {key}"))
    monkeypatch.setattr(Records, "delete", lambda self, key: steps.append(f"delete {key}"))

    for _ in range(2):
        store.save([lease(key="same"), lease(key="new")], frozenset({"mark"}))

    assert steps == ["put new", "put checkpoint", "delete gone"]


def test_the_record_of_a_lease_that_has_ended_is_deleted(root):
    store, _ = opened(root)
    store.save([lease(key="a")], NONE)
    store.save([], NONE)

    assert not files(root)


@pytest.mark.parametrize(
    "content",
    [
        "",
        json.dumps(SOUND)[:40],
        *(json.dumps(SOUND | {field: None}) for field in ("resource", "device", "ports")),
        *(json.dumps(SOUND | {field: "unheard of"}) for field in ("binding", "scheduler")),
        json.dumps(SOUND | {"holders": ["no slashes"]}),
    ],
)
def test_a_damaged_record_is_a_lease_and_is_kept(root, content):
    write(root, {"holds/bad.json": content, "holds/good.json": json.dumps(SOUND)})

    store, (good, bad) = opened(root, Scheduler.NOMAD)
    assert bad == Lease(key="bad", name=None, scheduler=Scheduler.NOMAD, damaged=True)

    store.save([good, lease(key="bad", damaged=True)], NONE)
    assert files(root)["bad.json"] == content
    assert "bad.json is damaged" in store.problems["bad"]

    store.save([good], NONE)
    (aside,) = root.glob("holds/bad.*")
    assert (aside.suffix[:9], aside.read_text(), store.problems) == (".damaged-", content, {})


def test_a_damaged_record_may_be_removed_by_hand(root):
    write(root, {"holds/bad.json": ""})
    store, _ = opened(root)
    (root / "holds/bad.json").unlink()

    store.save([], NONE)

    assert not store.problems


def test_a_newer_versions_record_is_never_touched_and_stops_no_other(root):
    write(root, {"holds/newer.json": NEWER})
    store, (newer,) = opened(root)

    store.save([lease(key="other")], NONE)

    assert newer.damaged
    assert (files(root).keys(), files(root)["newer.json"]) == ({"newer.json", "other.json"}, NEWER)
    assert "newer fpgaplugin" in store.problems["newer"]


def test_a_write_that_failed_stops_no_other_and_is_tried_again(root, monkeypatch):
    store, _ = opened(root)
    leases, put = [lease(key="a"), lease(key="b")], Records.put

    def full(self, key, record):
        if key != "b":
            raise StateError("the disk is full")
        put(self, key, record)

    with monkeypatch.context() as patch:
        patch.setattr(Records, "put", full)
        store.save([*leases, lease(key="brief")], NONE)
        store.save(leases, frozenset({"mark"}))
    assert store.problems == dict.fromkeys(["a", "checkpoint"], "the disk is full")
    assert [*files(root)] == ["b.json"]

    store.save(leases, frozenset({"mark"}))
    assert (opened(root)[1], store.problems) == (leases, {})


def test_a_folder_that_cannot_be_listed_may_hide_any_lease(root):
    write(root, {"holds": "a file", "ended": "a file"})

    store, (hidden,) = opened(root)
    assert (hidden.name, hidden.damaged) == (None, True)
    assert "cannot list" in store.problems[hidden.key]
    store.save([], NONE)
    assert ["cannot list" in problem for problem in store.problems.values()] == [True, True]

    (root / "holds").unlink()
    store.save([], NONE)
    assert [*store.problems] == ["checkpoint"]


def test_a_file_in_place_of_the_state_folder_hides_none(root):
    write(root, {"state": "a file"})

    store, leases = opened(root / "state")
    store.save([], NONE)

    assert (leases, len(store.problems)) == ([], 1)
