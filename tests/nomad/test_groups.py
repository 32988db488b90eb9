import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpgaplugin.cache import Alias, Device, Discovery, Fault, Offer, Policy, Reason, Resource, scan
from fpgaplugin.frontends.nomad.groups import fingerprint
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.nomad.plugin import by_address, health


async def groups_on(node, **policy):
    discovery = Discovery(sysfs_root=node.sysfs, dev_root=node.dev)
    return fingerprint((await scan(discovery, Policy(**policy))).offer)


def group_of(**facts):
    blank = {"id": "a", "key": "a", "card": "a", "ports": (), "nodes": (), "driver": "custom"}
    device = Device(resource="example.com/card", **(blank | {"fault": None} | facts))
    offer = Offer({device.resource: Resource(device.resource, {device.id: device})})
    (group,) = fingerprint(offer).groups
    return group


def attributes(group):
    return {name: getattr(f, f.WhichOneof("value")) for name, f in group.attributes.items()}


async def test_af_mode_has_a_group_per_function(node):
    address = node.plug(ports=2)
    node.program("dfl-port.1", NLB3)
    group = by_address(await groups_on(node))[f"intel/fpga/{NLB3}"]
    assert [(d.id, d.healthy, d.place.pci_address) for d in group.devices] == [
        ("dfl-port.1", True, address)
    ]
    assert attributes(group) == {
        "model": "PAC Arria 10 GX",
        "driver": "dfl",
        "interface": INTERFACE,
        "function": NLB3,
    }


async def test_a_region_has_no_function(node):
    node.plug()
    groups = await groups_on(node, mode="region")
    assert health(groups) == {f"intel/fpga/{INTERFACE}": {"dfl-fme.0": ""}}
    assert attributes(groups.groups[0]).keys() == {"model", "driver", "interface"}


async def test_a_group_has_only_the_attributes_that_its_devices_share(node):
    node.plug("dfl")
    node.plug("opae", interface=NLB3)
    (group,) = (await groups_on(node)).groups
    assert attributes(group) == {"model": "PAC Arria 10 GX", "function": NLB0}


async def test_aliases_that_differ_only_in_domain_are_one_group(node):
    node.plug(function=NLB0)
    node.plug(function=NLB3)
    aliases = [Alias(name="a.com/loop", function=NLB0), Alias(name="b.com/loop", function=NLB3)]
    (group,) = (await groups_on(node, aliases=aliases)).groups
    assert (group.name, len(group.devices)) == ("loop", 2)
    assert "function" not in group.attributes


async def test_a_bad_card_has_its_reason_and_a_nameless_or_ignored_one_is_left_out(node):
    for fault in ("hot", "garbled", None):
        node.plug(fault=fault)
    groups = await groups_on(node, ignore=["dfl-port.2"])
    assert health(groups) == {f"intel/fpga/{NLB0}": {"dfl-port.0": "overheated"}}


def test_what_a_card_does_not_report_is_left_out():
    group = group_of(model="")
    assert (group.vendor, attributes(group)) == ("unknown", {"driver": "custom"})
    assert not group.devices[0].HasField("place")


@pytest.mark.parametrize(
    ("field", "text", "published"),
    [
        ("model", "5004", 5004),
        ("model", "12e4", 120000.0),
        ("model", "1e999", "1e999"),
        ("model", "10ee:5004", "10ee:5004"),
        ("driver_version", "2.16", "2.16"),
        ("function_id", "1" * 32, "11111111-1111-1111-1111-111111111111"),
        ("interface_id", "1" * 30 + "e1", "11111111-1111-1111-1111-1111111111e1"),
    ],
)
def test_text_that_looks_like_a_number_can_still_be_matched(field, text, published):
    value = attributes(group_of(**{field: text}))[field.removesuffix("_id")]
    assert (value, type(value)) == (published, type(published))


ANY_TEXT = st.text(st.characters() | st.sampled_from("/\x1b\udc80"))


@given(text=ANY_TEXT)
def test_no_text_makes_a_group_invalid(text):
    facts = dict.fromkeys(("vendor", "model", "shell", "interface_id", "driver_version"), text)
    group = group_of(fault=Fault(Reason.DEAD, text), **facts)
    assert group.vendor
    assert "/" not in group.vendor
    assert group.devices[0].reason.isprintable()
    assert all(str(value).isprintable() for value in attributes(group).values())
