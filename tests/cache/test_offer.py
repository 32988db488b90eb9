import pytest
from attrs import evolve

from fpgaplugin.cache import Alias, Hold, Naming, Policy, compare
from fpgaplugin.cache.naming import function_resource, objection_to
from fpgaplugin.cache.offer import Restrictions, make_offer, unmatched_patterns
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import look, summary

FIRST, SECOND = "0000:12:00.0", "0000:13:00.0"


@pytest.fixture
def inventory(root, node):
    """dfl-port.0 and .1 on the first card with NLB0, and .2 on the second with NLB3."""
    node.plug(ports=2)
    node.plug(function=NLB3)
    return look(root).inventory


def offer(inventory, holds=(), cordons=None, **policy):
    restrictions = Restrictions(holds=frozenset(holds), cordons=cordons or {})
    return make_offer(inventory, Policy(**policy), restrictions)


def offered(result):
    return {device.id for device in result.devices() if device.resource}


@pytest.mark.parametrize(
    ("mode", "naming", "resource", "device", "nodes"),
    [
        ("af", "id", AF0, "dfl-port.1", ["dfl-port.1"]),
        ("region", "id", REGION, "dfl-fme.0", ["dfl-port.0", "dfl-port.1"]),
        (
            "regiondevel",
            "intel",
            f"fpga.intel.com/region-{INTERFACE}",
            "dfl-fme.0",
            ["dfl-port.0", "dfl-port.1", "dfl-fme.0"],
        ),
    ],
)
def test_modes(inventory, mode, naming, resource, device, nodes):
    found = offer(inventory, mode=mode, naming=naming).resources[resource].devices[device]

    assert [node.name for node in found.nodes] == nodes
    assert found.function_id == (NLB0 if mode == "af" else None)


def test_intel_names_match_intels_plugin():
    name = function_resource(Naming.INTEL, NLB3, "bfac4d851ee856fe8c95865ce1bbaa2d")

    assert name == "fpga.intel.com/af-bfa.f7d.v6xNhR7oVv6MlYZc4buqLfffQFy9es9yIvFEsLk6zRg"
    assert objection_to(name) is None


@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "a.com/",
        "A.com/x",
        "a.com/x y",
        "a.com/x_",
        "a.com/x/y",
        "a.com/x\n",
        "/x",
        "kubernetes.io/x",
        "node.kubernetes.io/x",
        "requests.a.com/x",
        "a.com/" + "x" * 64,
    ],
)
def test_names_that_the_kubelet_would_refuse(name):
    assert objection_to(name)


def test_a_diff_names_only_what_changed(root, node, inventory):
    before = offer(inventory)
    node.program("dfl-port.2", "1" * 32)
    node.plug()
    after = look(root).offer

    changes = [(kind, resource.name) for kind, resource in compare(before, after).changes()]

    assert changes == [("removed", AF3), ("updated", AF0), ("added", "intel.com/fpga-" + "1" * 32)]
    assert not compare(after, look(root).offer)


def test_reprogramming_is_no_change_in_region_mode(root, node, inventory):
    node.program("dfl-port.0", NLB3)
    node.fault(SECOND, "busy")

    assert not compare(offer(inventory, mode="region"), look(root, mode="region").offer)


@pytest.mark.parametrize(
    ("pattern", "picked"),
    [
        ("0000:13:00.0", {2}),
        ("13:00.0", {2}),
        ("DFL-PORT.[01]", {0, 1}),
        ("pac arria*", {0, 1, 2}),
        ("F7DF405C-BD7A-CF72-22F1-44B0B93ACD18", {2}),
        ("d8424dc4-a4a3-*", {0, 1}),
        (INTERFACE, {0, 1, 2}),
        ("3:00.0", set()),
    ],
)
def test_selection(inventory, pattern, picked):
    ports = {f"dfl-port.{number}" for number in picked}

    assert offered(offer(inventory, match=[pattern])) == ports
    assert offered(offer(inventory, ignore=[pattern])) == offered(offer(inventory)) - ports
    assert unmatched_patterns(inventory, Policy(ignore=pattern)) == ([] if picked else [pattern])


def test_ignore_beats_match_and_takes_the_region_that_has_the_port(inventory):
    result = offer(inventory, mode="region", match=["*"], ignore=["dfl-port.1"])

    assert summary(result) == {REGION: {"dfl-fme.1": None}, None: {"dfl-fme.0": "ignored"}}


def test_the_first_alias_that_matches_wins(inventory):
    aliases = [
        Alias(name="a.com/never", function=NLB3, model="other"),
        Alias(name="a.com/nlb3", function=NLB3),
        Alias(name="a.com/rest", interface=INTERFACE),
    ]

    assert summary(offer(inventory, aliases=aliases)) == {
        "a.com/rest": {"dfl-port.0": None, "dfl-port.1": None},
        "a.com/nlb3": {"dfl-port.2": None},
    }
    assert list(offer(inventory, aliases=aliases, mode="region").resources) == ["a.com/rest"]


@pytest.mark.parametrize(
    ("hold", "policy", "held"),
    [
        ((AF0, "dfl-port.0"), {}, set()),
        ((AF0, "dfl-port.2"), {}, {"dfl-port.2"}),
        ((AF0, "dfl-port.0"), {"mode": "region"}, {"dfl-fme.0"}),
        ((REGION, "dfl-fme.0"), {}, {"dfl-port.0", "dfl-port.1"}),
        ((AF0, "dfl-port.0"), {"naming": "intel"}, {"dfl-port.0"}),
        ((AF0, "dfl-port.1"), {"aliases": [Alias(name="a.com/x", model="*")]}, {"dfl-port.1"}),
        (("nvidia.com/gpu", "GPU-1"), {}, set()),
    ],
    ids=["own", "function", "to-region", "to-af", "naming", "alias", "foreign"],
)
def test_one_port_has_one_holder(inventory, hold, policy, held):
    result = offer(inventory, [Hold(resource=hold[0], device_id=hold[1])], **policy)

    assert {d.id: d.fault.reason for d in result.devices() if d.fault} == dict.fromkeys(
        held, "held"
    )


def test_after_a_renumbering_a_hold_covers_what_its_container_would_get(inventory):
    # The pod got the second card, when that one's port was number 0.
    hold = Hold(resource=AF3, device_id="dfl-port.0", ports=frozenset({f"{SECOND}-port0"}))

    through_cdi = summary(offer(inventory, [hold]))
    by_path = summary(offer(inventory, [evolve(hold, nodes=frozenset({"dfl-port.0"}))]))

    assert through_cdi[AF3] == {"dfl-port.2": "held"}
    assert by_path == {
        AF0: {"dfl-port.0": "stale-path", "dfl-port.1": None},
        AF3: {"dfl-port.2": None},
    }


def test_a_cordon_outranks_a_fault(root, node, inventory):
    node.fault(FIRST, "hot")

    result = offer(look(root).inventory, cordons={FIRST: "new shell"})

    assert str(result.resources[AF0].devices["dfl-port.1"].fault) == "cordoned: new shell"
    assert summary(result)[AF3] == {"dfl-port.2": None}


def test_a_name_that_two_cards_claim_is_handed_out_for_neither(inventory):
    second = inventory[SECOND]
    clash = evolve(second, ports=(evolve(second.ports[0], name="dfl-port.0"),))

    result = summary(offer(inventory | {SECOND: clash}))

    assert (result[AF0]["dfl-port.0"], result[AF3]["dfl-port.0"]) == ("conflict", "conflict")
