"""Which ports a lease reaches, and which devices that keeps back."""

import pytest
from attrs import evolve

from fpgaplugin.cache import Fault, Reason
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.hardware import Node
from fpgaplugin.node.lease import Binding, Holder, Name, Scheduler, Wait
from fpgaplugin.node.reach import Reach, is_blind
from tests.support.leases import (
    PORT0,
    PORT1,
    TENANT,
    A,
    B,
    C,
    by_path,
    card,
    inventory,
    lease,
    offer_under,
)
from tests.support.names import AF0, AF3

IN_ORDER, SWAPPED, ROTATED = inventory(0, 1, 2), inventory(1, 0, 2), inventory(1, 2, 0)
HELD, STALE = Reason.HELD, Reason.STALE_PATH
PATH = {"binding": Binding.PATH, "nodes": {"dfl-port.0"}}
UNKNOWN = {"binding": Binding.UNKNOWN, "nodes": {"dfl-port.0"}}
UNPINNED = {"binding": Binding.UNKNOWN, "ports": set()}
BOTH_PATHS = by_path("dfl-port.0", "dfl-port.1")


def kept_back(leases, cards, **how):
    devices = offer_under(leases, cards, **how).devices()
    return {device.ports[0]: device.fault.reason for device in devices if device.fault}


def with_port(**changes):
    first = card(0, 0)
    return {first.id: evolve(first, ports=(evolve(first.ports[0], **changes),))}


@pytest.mark.parametrize(
    ("name", "more", "blind"),
    [
        (None, {}, True),
        (PORT0, {}, True),
        (PORT0, {"damaged": False}, False),
        (PORT0, {"ports": {A}}, False),
        (PORT0, {"nodes": {"dfl-port.0"}}, False),
        (Name(AF0, "0000:3b:00.1"), {}, False),
        (Name(CLAIMED, claimed_name(A)), {}, False),
    ],
)
def test_a_damaged_record_is_blind_unless_something_says_which_card_it_is_on(name, more, blind):
    assert is_blind(lease(name, **{**UNPINNED, "damaged": True, **more})) == blind


@pytest.mark.parametrize(
    ("name", "before", "ports", "nodes"),
    [
        (PORT0, UNPINNED, {B}, {"dfl-port.0"}),
        (PORT0, {"ports": set()}, {B}, set()),
        (PORT0, {}, {A}, set()),
        (PORT0, {**UNPINNED, "damaged": True}, set(), set()),
        (Name("other.com/gpu", "0"), UNPINNED, set(), set()),
        (Name("other.com/fpga", "0"), by_path("dfl-port.2", "x"), {C}, {"dfl-port.2", "x"}),
        (Name(AF0, "0000:10:00.0"), by_path("dfl-port.0"), {A}, {"dfl-port.0"}),
        (PORT0, {**BOTH_PATHS, "kin": {"dfl-port.1"}}, {A, B}, BOTH_PATHS["nodes"]),
        (PORT0, {**BOTH_PATHS, "kin": {"dfl-port.9"}}, set(), BOTH_PATHS["nodes"]),
        (Name("other.com/fpga", "0"), {**BOTH_PATHS, "kin": {"1"}}, {A, B}, BOTH_PATHS["nodes"]),
    ],
)
def test_pinning(name, before, ports, nodes):
    pinned = Reach(SWAPPED).pinned(lease(name, **before))

    assert (pinned.ports, pinned.nodes) == (ports, nodes)


@pytest.mark.parametrize(("index", "ports"), [(None, set()), (0, {A})])
def test_a_faulty_port_is_pinned_only_if_it_can_tell_its_number(index, ports):
    cards = with_port(index=index, fault=Fault(Reason.DEAD, ""))

    assert Reach(cards).pinned(lease(**UNPINNED)).ports == ports


def test_a_node_that_all_cards_share_leads_to_none():
    reach = Reach(with_port(nodes=(Node("vfio/7"), Node("vfio/vfio", shared=True))))

    assert reach.pinned(lease(**UNPINNED)).nodes == {"vfio/7"}
    assert not reach.of(lease(Name("other.com/nic", "0"), **by_path("vfio/vfio")))


@pytest.mark.parametrize(
    ("fields", "reaches", "shown_on"),
    [
        ({}, {A}, {A}),
        (PATH, {A, B}, {B}),
        (UNKNOWN, {A, B}, {A}),
        ({"ports": set()}, {B}, {B}),
        ({"name": Name("other.com/fpga", "0"), **by_path("dfl-port.2")}, {C}, {C}),
    ],
)
def test_after_a_renumbering(fields, reaches, shown_on):
    held, reach = lease(**fields, holders={TENANT}), Reach(SWAPPED)

    assert reach.of(held) == reaches
    assert reach.holders_by_port([held]) == {key: {TENANT} for key in shown_on}


def test_a_port_shows_the_holders_of_all_of_its_leases():
    other = Holder("ops", "monitor", "main")
    leases = [lease(holders={TENANT}), lease(PORT1, holders={other})]

    assert Reach(IN_ORDER).holders_by_port(leases) == {A: {TENANT, other}}


@pytest.mark.parametrize(
    ("fields", "cards", "expected"),
    [
        ({}, IN_ORDER, {}),
        (PATH, IN_ORDER, {}),
        ({"name": Name(AF3, "dfl-port.0")}, IN_ORDER, {A: HELD}),
        ({"name": Name(AF3, "dfl-port.0"), "ports": set()}, IN_ORDER, {A: HELD}),
        ({"name": Name(AF0, "x"), **PATH}, IN_ORDER, {A: HELD}),
        ({"name": Name(AF0, "x"), "binding": Binding.PATH}, IN_ORDER, {A: HELD}),
        ({}, SWAPPED, {A: HELD}),
        (PATH, SWAPPED, {B: STALE}),
        (UNKNOWN, SWAPPED, {A: HELD, B: STALE}),
        ({"name": None}, IN_ORDER, {}),
        # The kubelet takes these for free, so their own names do not keep them.
        ({"superseded": True}, IN_ORDER, {A: HELD}),
        ({"superseded": True}, SWAPPED, {A: HELD}),
        ({"waiting": Wait.RUNNING}, IN_ORDER, {A: HELD}),
        ({"waiting": Wait.GRACE, "ports": set()}, IN_ORDER, {A: HELD}),
        ({"waiting": Wait.RUNNING, **PATH}, IN_ORDER, {A: HELD}),
        ({"waiting": Wait.RESTARTED}, IN_ORDER, {}),
    ],
)
def test_what_a_lease_keeps_back(fields, cards, expected):
    assert kept_back([lease(**fields)], cards) == expected


@pytest.mark.parametrize(
    ("fields", "cards", "expected"),
    [
        ({"ports": {A, B}}, IN_ORDER, {}),
        ({"ports": {A, B}}, SWAPPED, {}),
        ({"ports": {A, B}}, ROTATED, {B: HELD}),
        (BOTH_PATHS, IN_ORDER, {}),
        ({**BOTH_PATHS, "ports": {A, B}}, ROTATED, {C: STALE}),
    ],
)
def test_devices_that_were_granted_together_do_not_keep_each_other_back(fields, cards, expected):
    leases = lease(kin={PORT1.device_id}, **fields), lease(PORT1, kin={PORT0.device_id}, **fields)

    assert kept_back(leases, cards) == expected


@pytest.mark.parametrize(
    ("scheduler", "serving", "expected"),
    [
        (Scheduler.NOMAD, Scheduler.KUBELET, {A: HELD}),
        (Scheduler.NOMAD, Scheduler.NOMAD, {}),
        (Scheduler.NOMAD, None, {}),
        (Scheduler.COMMAND, None, {A: HELD}),
    ],
)
def test_only_its_own_scheduler_counts_a_lease(scheduler, serving, expected):
    assert kept_back([lease(scheduler=scheduler)], IN_ORDER, serving=serving) == expected


def test_claims_and_the_device_plugin_keep_each_other_off():
    leases = lease(Name(CLAIMED, claimed_name(A), "default/claim")), lease(PORT1, ports={B})

    assert kept_back(leases, IN_ORDER) == {A: HELD}
    assert kept_back(leases, IN_ORDER, claims=True) == {B: HELD}


@pytest.mark.parametrize(
    ("fields", "beginning", "end"),
    [
        ({}, "a pod has it as dfl-port.0 of", AF0),
        ({"waiting": Wait.SILENT}, "a pod has it", Wait.SILENT),
        ({"scheduler": Scheduler.NOMAD}, "a Nomad task has it", "once it has ended"),
        (PATH, "/dev/dfl-port.0 was another card's", "; delete that pod"),
        ({**PATH, "waiting": Wait.SILENT}, "/dev/dfl-port.0 was", Wait.SILENT),
    ],
)
def test_a_device_says_what_it_waits_for_and_does_not_name_the_tenant(fields, beginning, end):
    devices = offer_under([lease(holders={TENANT}, **fields)], SWAPPED).devices()

    (detail,) = (device.fault.detail for device in devices if device.fault)
    assert detail.startswith(beginning)
    assert detail.endswith(end)
    assert TENANT.pod not in detail
