"""Blank images and a site's own commands."""

import json
import os
import sys

import pytest

from fpgaplugin.cache import Mode, Reason
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.cleaning import CleaningRule, Level, Step
from fpgaplugin.sim import NLB0, NLB3
from tests.bitstreams.files import fill
from tests.support.waiting import eventually

P0, FME = "dfl-port.0", "dfl-fme.0"


def rules(text):
    return Sources().combine(f"cleaning: {text}".encode()).cleaning


def commands(**steps):
    return tuple((Step(step), ("sh", "-c", script)) for step, script in steps.items())


async def detail_once_dirty(yard, id_):
    await eventually(lambda: yard.reason(id_) is Reason.DIRTY)
    return yard.device(id_).fault.detail


def test_a_command_is_a_list_of_words_or_a_line():
    (rule,) = rules(
        """{cards: a, timeout: 5m, commands: {wipe: "zero -b 'a b'", check: [x, '']}}"""
    )
    assert (rule.cards, rule.timeout) == (("a",), 300)
    assert (rule.command(Step.WIPE), rule.command(Step.CHECK)) == (("zero", "-b", "a b"), ("x", ""))
    (rule,) = rules("""{commands: {wipe: "sh -c 'zero $FPGA_CARD'"}}""")
    assert rule.command(Step.WIPE) == ("sh", "-c", "zero $FPGA_CARD")


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("{commands: {wipe: zero $FPGA_CARD}}", "no shell runs it"),
        ("{commands: {whipe: zero}}", "unknown key 'whipe'.*wipe"),
        ("{commands: {wipe: []}}", "needs a program"),
        ("""{commands: {wipe: "zero 'open"}}""", "No closing quotation"),
        ("{blank: a, commands: {blank: b}}", "not both"),
        ("{cards: [], blank: a}", "cards is empty"),
        ("{timeout: 0}", "timeout"),
    ],
)
def test_a_mistake_in_a_rule_is_named(text, mistake):
    with pytest.raises(ConfigError, match=mistake):
        rules(text)


async def test_the_blank_image_replaces_the_last_tenants_design(yard, node):
    card, other = node.plug(ports=2, function=NLB3), node.plug(function=NLB3)
    cleaning = CleaningRule(cards=(other,)), CleaningRule(blank="nlb0")
    store = fill(node.root / "store")
    await yard.start(clean=Level.RESET, mode=Mode.REGION, bitstream_dir=store, cleaning=cleaning)
    await yard.until(FME, "free, reset")
    await yard.until("dfl-fme.1", "free, reset")
    assert (node.find(card).functions, node.find(other).functions) == ([NLB0, NLB0], [NLB3])
    assert yard.condition(FME).detail.startswith("reset; loaded nlb0@sha256:")


async def test_in_af_mode_a_port_keeps_the_function_that_names_it(yard, node):
    card, store = node.plug(function=NLB3), fill(node.root / "store")
    await yard.start(clean=Level.RESET, bitstream_dir=store, cleaning=(CleaningRule(blank="nlb0"),))
    await yard.until(P0, "free, reset")
    assert node.find(card).functions == [NLB3]


async def test_a_blank_image_that_is_missing_is_not_passed_over(yard, node):
    node.plug()
    await yard.start(clean=Level.RESET, mode=Mode.REGION, cleaning=(CleaningRule(blank="x"),))
    assert "bitstream-dir is not set" in await detail_once_dirty(yard, FME)
    await yard.start(bitstream_dir=fill(node.root / "store"))
    assert "has no bitstream 'x'" in await detail_once_dirty(yard, FME)
    assert yard.journal == []


async def test_commands_take_the_drivers_place_and_get_facts_as_variables(yard, node, monkeypatch):
    monkeypatch.setenv("DAEMONS_SECRET", "1")
    card, seen, serial = node.plug("xrt"), node.root / "seen", "$(touch pwned);`x`"
    for file in node.sysfs.glob("devices/**/serial_num"):
        file.write_text(serial)
    note = f"import json, os; print(json.dumps(dict(os.environ)), file=open({str(seen)!r}, 'a'))"
    rule = CleaningRule(commands=tuple((step, (sys.executable, "-Sc", note)) for step in Step))
    await yard.start(cleaning=(rule,))
    done = await yard.desk.clean(card, "wipe")

    calls = [json.loads(line) for line in seen.read_text().splitlines()]
    assert [call["FPGA_STEP"] for call in calls] == ["reset", "blank", "wipe", "check"]
    assert (calls[0]["FPGA_CARD"], calls[0]["FPGA_SERIAL"]) == (card, serial)
    assert calls[0]["FPGA_DEVICE_NODES"].startswith("/dev/dri/renderD128")
    assert "DAEMONS_SECRET" not in calls[0]
    assert ("wiped by the site's command" in done, yard.journal) == (True, [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("sh", "-c", r"printf 'bank 2\033[0m is stuck'; exit 3"), "status 3: bank 2"),
        (("no-such-program",), "could not be started"),
    ],
)
async def test_a_command_that_fails_keeps_the_card_back_until_it_is_mended(
    yard, node, command, cause
):
    node.plug("opae")
    port = "intel-fpga-port.0"
    await yard.start(clean=Level.WIPE, cleaning=(CleaningRule(commands=((Step.WIPE, command),)),))
    detail = await detail_once_dirty(yard, port)
    assert (cause in detail, "\x1b" in detail) == (True, False)
    yard.configure(cleaning=(CleaningRule(commands=commands(wipe="true")),))
    await yard.until(port, "free, wiped")


async def test_a_command_is_killed_at_its_limit_with_all_that_it_started(yard, node):
    node.plug()
    script = f"sleep 600 & echo $! > {node.root}/child; wait"
    rule = CleaningRule(commands=commands(check=script), timeout=0.5)
    await yard.start(clean=Level.RESET, cleaning=(rule,))
    assert "was killed after 0.5 s" in await detail_once_dirty(yard, P0)
    child = f"/proc/{(node.root / 'child').read_text().strip()}/exe"
    await eventually(lambda: not os.path.exists(child))
