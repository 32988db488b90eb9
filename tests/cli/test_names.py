"""A card has one identity and several names, and any of them will do anywhere."""

import json

import pytest

from fpgaplugin.cache import Alias, Policy, scan
from fpgaplugin.cache.offer import unmatched_patterns
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.control.desk import Desk
from fpgaplugin.node.placement.topology import linked_cards
from fpgaplugin.sim import INTERFACE, SHELL
from fpgaplugin.state.records import Records
from tests.support.pci_trees import U55C, folder, management, remove, survey, u30_chip, user
from tests.support.service import service
from tests.support.trees import discovery, summary

MANAGEMENT, USER, SERIAL = "0000:12:00.0", "0000:12:00.1", "XFL1SIM00000"
OTHER = "0000:13:00.1"
POOL = "example.com/pool"


@pytest.fixture
def ask(root, node):
    """``await ask("cordon", ...)`` has a service of its own, as a command with no daemon does."""
    flags = {"sysfs-root": node.sysfs, "dev-root": node.dev, "state-dir": root / "state"}
    config = Sources({"pod-resources-socket": "off"} | {k: str(v) for k, v in flags.items()}).load()

    async def ask(command, *arguments):
        async with service(config, serving=None) as served:
            return await getattr(Desk(served), command)(*arguments)

    return ask


async def cordoned(ask):
    status = await ask("status")
    return [d.id for d in status.devices() if d.fault and d.fault.reason == "cordoned"]


def on_factory_image(root):
    management(root, MANAGEMENT, 4608, ids="10ee:d05c", files={"mfg": "1\n"})


@pytest.mark.parametrize(
    "name",
    [USER, MANAGEMENT, "12:00.0", SERIAL.lower(), "/dev/dri/renderD128", "fpga-0000-12-00-1"],
)
async def test_a_command_takes_any_name(node, ask, name):
    node.plug("xrt"), node.plug("xrt")
    assert await ask("cordon", name, "") == USER
    assert await cordoned(ask) == [USER]
    assert await ask("uncordon", name) == f"{USER} is uncordoned"
    assert await cordoned(ask) == []


async def test_the_second_chip_of_a_u30_names_the_card(root, ask):
    u30_chip(root, "0000:00:1e.0", 128), u30_chip(root, "0000:00:1f.0", 129)
    assert await ask("cordon", "00:1f.0", "") == "0000:00:1e.0"
    remove(root, "0000:00:1e.0")
    assert await cordoned(ask) == ["0000:00:1f.0"]


@pytest.mark.parametrize("name", [MANAGEMENT, USER])
async def test_a_cordon_outlasts_flashing_a_factory_image(root, ask, name):
    on_factory_image(root)
    assert await ask("cordon", MANAGEMENT, "flashing") == MANAGEMENT
    (folder(root, MANAGEMENT) / "mfg").write_text("0\n")
    (folder(root, MANAGEMENT) / "device").write_text("0x505c\n")
    user(root, USER, 128)

    assert await cordoned(ask) == [USER]
    assert await ask("uncordon", name) == f"{USER} is uncordoned"
    assert (await cordoned(ask), list(root.glob("state/cordons/*"))) == ([], [])


async def test_records_that_have_one_name_outlast_a_fall_back_to_the_factory_image(root, ask):
    Records(root / "state", "cordons").put(USER, {"reason": ""})
    Records(root / "state", "cards").put(USER, {"serial": SERIAL})
    on_factory_image(root)

    status = await ask("status")
    assert (await cordoned(ask), status.state.missing(status.inventory)) == ([MANAGEMENT], [])
    assert await ask("uncordon", SERIAL) == f"{MANAGEMENT} is uncordoned"
    assert await cordoned(ask) == []


@pytest.fixture
def alveo(root):
    """Put the card with this serial at this address, in place of any that is there."""

    def alveo(address, render, serial):
        if folder(root, address).exists():
            remove(root, address)
        user(root, address, render, files={"xmc.u.9/serial_num": f"{serial}\n"})

    return alveo


async def test_a_spare_that_is_cordoned_in_a_cordoned_slot_has_a_cordon_of_its_own(ask, alveo):
    alveo(USER, 128, "FAULTY")
    await ask("cordon", USER, "")
    alveo(USER, 128, "SPARE")
    await ask("cordon", USER, "")

    alveo(USER, 128, "THIRD"), alveo(OTHER, 129, "SPARE"), alveo("0000:14:00.1", 130, "FAULTY")
    await ask("uncordon", "third")
    assert await cordoned(ask) == [OTHER, "0000:14:00.1"]


async def test_cards_that_swap_slots_keep_their_names(ask, alveo):
    alveo(USER, 128, "ONE"), alveo(OTHER, 129, "TWO")
    await ask("cordon", "one", "")
    alveo(USER, 128, "TWO"), alveo(OTHER, 129, "ONE")

    assert await ask("cordon", "one", "") == OTHER
    assert await ask("uncordon", USER) == f"{USER} is uncordoned"
    assert await cordoned(ask) == [OTHER]


async def test_a_card_that_cannot_tell_its_serial_may_be_a_cordoned_one(root, ask, alveo):
    alveo(USER, 128, "FAULTY")
    await ask("cordon", USER, "")
    remove(root, USER)
    alveo(OTHER, 129, "!EIO")

    assert [d.fault.reason for d in (await ask("status")).devices()] == ["unverified"]
    await ask("forget", "faulty")
    assert [d.fault for d in (await ask("status")).devices()] == [None]


async def test_a_cordon_follows_a_card_to_another_slot_and_stays_with_it(root, ask, alveo):
    alveo(USER, 128, "FAULTY")
    await ask("cordon", "faulty", "")
    remove(root, USER)
    alveo(OTHER, 129, "FAULTY"), alveo(USER, 130, "SPARE")

    assert await cordoned(ask) == [USER, OTHER]
    await ask("uncordon", "spare")
    assert await cordoned(ask) == [OTHER]


@pytest.mark.parametrize("pattern", [MANAGEMENT, "12:00.0", USER, SERIAL, "fpga-0000-12-00-1"])
def test_a_pattern_takes_any_name(root, node, pattern):
    node.plug("xrt"), node.plug("xrt")
    assert summary(survey(root, ignore=pattern).offer) == {
        None: {USER: "ignored"},
        U55C: {OTHER: None},
    }
    assert summary(survey(root, aliases=[Alias(name=POOL, match=pattern)]).offer) == {
        POOL: {USER: None},
        U55C: {OTHER: None},
    }


def test_an_alias_tells_two_builds_of_one_shell_apart(root):
    user(root, USER, 128, files={"rom.u.7/timestamp": "1561465320\n"})
    user(root, OTHER, 129, files={"rom.u.7/timestamp": "1542252769\n"})
    text = f"aliases: [{{name: {POOL}, shell: {SHELL}, timestamp: 1561465320}}]"
    policy = Sources({"config": "a.yaml"}).combine(text.encode()).policy

    assert summary(survey(root, aliases=policy.aliases).offer) == {
        POOL: {USER: None},
        f"amd.com/{SHELL}-1542252769": {OTHER: None},
    }


@pytest.mark.parametrize("given", [["a", "b"], "a, b"])
def test_an_aliass_match_is_spelt_as_the_flags_is(given):
    text = json.dumps({"aliases": [{"name": POOL, "match": given}]})
    policy = Sources({"config": "a.yaml"}).combine(text.encode()).policy
    assert policy == Policy(aliases=[Alias(name=POOL, match=("a", "b"))])


@pytest.mark.parametrize("empty", ["[]", ""])
def test_a_pool_whose_list_is_emptied_does_not_take_every_card(empty):
    text = f"aliases:\n- name: {POOL}\n  model: '*'\n  match: {empty}\n"
    with pytest.raises(ConfigError, match="match is empty"):
        Sources({"config": "a.yaml"}).combine(text.encode())


@pytest.mark.parametrize("answer", ["!EIO", ""])
@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ({}, None),
        ({"ignore": [OTHER, "Alveo U250", "xilinx_u250_*"]}, None),
        ({"ignore": SERIAL}, "unverified"),
        ({"ignore": "XFL1*"}, "unverified"),
        ({"aliases": [Alias(name=POOL, match=SERIAL)]}, "unverified"),
        ({"aliases": [Alias(name=POOL, match=[USER, SERIAL])]}, None),
    ],
)
def test_a_serial_that_cannot_be_read_escapes_no_pattern(root, node, answer, policy, reason):
    node.plug("xrt")
    for file in node.sysfs.glob("devices/**/serial_num"):
        file.write_text(f"{answer}\n")
    assert [*summary(survey(root, **policy).offer).values()] == [{USER: reason}]


@pytest.mark.parametrize(("pattern", "reason"), [(INTERFACE, "unverified"), ("dfl-port.9", None)])
def test_nor_does_an_interface_id(root, node, pattern, reason):
    node.plug()
    next(node.sysfs.glob("devices/**/compat_id")).write_text("!EIO\n")
    assert [*summary(survey(root, ignore=pattern).offer).values()] == [{"dfl-port.0": reason}]


def test_nor_does_a_serial_whose_controller_is_away(root):
    user(root, USER, 128)
    assert summary(survey(root, ignore=SERIAL).offer) == {U55C: {USER: "unverified"}}


def test_a_typo_in_a_pool_is_reported(root, node):
    node.plug("xrt")
    policy = Policy(aliases=[Alias(name=POOL, match=[SERIAL, "XFL1TYPO"])])
    assert unmatched_patterns(survey(root).inventory, policy) == ["XFL1TYPO"]


def test_a_link_takes_serials(root, node):
    node.plug("xrt"), node.plug("xrt")
    text = f"links: [[{SERIAL.lower()}, 13:00.0]]"
    links = Sources({"config": "a.yaml"}).combine(text.encode()).links
    assert linked_cards(links, [*survey(root).offer.devices()]) == {(MANAGEMENT, "0000:13:00.0")}


async def test_an_agilex_card_answers_to_functions_that_are_not_under_vfio(root, node, ask):
    card = node.plug("ofs")
    (node.sysfs / f"bus/pci/devices/{USER}/driver").unlink()

    assert await ask("cordon", USER, "") == card
    for policy in ({"mode": "region", "ignore": USER}, {"ignore": "dfl-port.0"}):
        snapshot = await scan(discovery(root), Policy(**policy))
        assert {device.fault.reason for device in snapshot.offer.devices()} == {"ignored"}
