import asyncio
import json
import subprocess

import pytest

from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.commands import FPGAPLUGIN
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0
from tests.support.trees import write
from tests.support.waiting import eventually

FIRST, SECOND = "0000:12:00.0", "0000:13:00.0"


@pytest.fixture
def state(root):
    return f"--state-dir={root}/state"


@pytest.fixture
def run(cli, state):
    """In a thread, since the stand-in kubelet has to answer meanwhile."""
    return lambda *arguments: asyncio.to_thread(cli, *arguments, state)


def healths(kubelet):
    return list(kubelet.view.get(AF0, {}).values())


async def test_a_cordon_applies_at_once_and_lasts(root, node, serve, run, state):
    node.plug(ports=2), node.plug()
    cordoned = ["Unhealthy", "Unhealthy", "Healthy"]
    async with StandInKubelet.running(root) as kubelet:
        async with serve(state, "--poll-interval=1h") as daemon:
            await kubelet.until(lambda: healths(kubelet) == ["Healthy"] * 3)
            assert (await run("cordon", "dfl-port.1", "--reason", "new\x1b shell")).returncode == 0
            await kubelet.until(lambda: healths(kubelet) == cordoned)
            metrics = await scrape(daemon)
            assert metrics.value("card_cordoned", card=FIRST) == 1
            assert metrics.value("temperature_celsius", card=FIRST) == 45
        await kubelet.until(lambda: not kubelet.view)

        seen = set()
        kubelet.on_list = lambda _, listed: seen.update((d.id, d.health) for d in listed.devices)
        async with serve(state):
            await kubelet.until(lambda: healths(kubelet) == cordoned)
            assert ("dfl-port.0", "Healthy") not in seen
            assert "dfl-port.0: new\\x1b shell" in (await run("list")).stdout

            assert (await run("uncordon", "12:00.0")).stdout == f"{FIRST} is uncordoned\n"
            await kubelet.until(lambda: healths(kubelet) == ["Healthy"] * 3)


async def test_drain_names_the_holder_and_waits_for_it(root, node, run):
    node.plug(), node.plug()
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["team", "trainer", "main"] = AF0, ["dfl-port.0"]

        held, free = await asyncio.gather(run("drain", FIRST, "--timeout=1s"), run("drain", SECOND))

    assert (held.returncode, free.returncode) == (1, 0)
    assert "cordoned but not drained: held by team/trainer/main (dfl-port.0)" in held.stderr
    assert free.stdout.endswith(f"{SECOND} is drained\n")


async def test_drain_never_succeeds_without_the_kubelets_word(root, node, run):
    node.plug()
    absent = await run("drain", FIRST)
    write(root, {"pod-resources": None})
    down = await run("drain", FIRST, "--timeout", "10ms")

    assert (absent.returncode, down.returncode) == (1, 1)
    assert "cannot tell who holds" in absent.stderr
    assert "cannot tell who holds" in down.stderr


async def test_a_card_is_missing_until_it_returns_or_is_forgotten(root, node, serve, run, state):
    node.plug(), node.plug(), node.plug(fault="dead")
    async with serve(state):
        await eventually(lambda: len(list(root.glob("state/cards/*.json"))) == 2)
    for card in node.cards():
        node.unplug(card.address)

    async with serve(state) as daemon:
        series = (await scrape(daemon)).series("card_present")
        assert {s.labels["card"]: s.value for s in series} == {FIRST: 0, SECOND: 0}
        listed = json.loads((await run("list", "-o", "json")).stdout)["devices"]
        assert [(d["card"], d["reason"]) for d in listed] == [
            (FIRST, "missing"),
            (SECOND, "missing"),
        ]

        node.plug()
        await until_metric(daemon, "card_present", 1, card=FIRST)
        assert "is present" in (await run("forget", FIRST)).stderr
        assert (await run("forget", SECOND)).returncode == 0
        await until_metric(daemon, "card_present", None, card=SECOND)


async def test_a_broken_folder_is_reported_and_serving_goes_on(root, node, serve, run, state):
    node.plug()
    write(root, {"state": "a file"})
    async with StandInKubelet.running(root) as kubelet, serve(state) as daemon:
        await kubelet.until(lambda: healths(kubelet) == ["Healthy"])
        await kubelet.allocate(AF0, "dfl-port.0")
        await daemon.logged("state folder: cannot")
        await until_metric(daemon, "state_healthy", 0)

        cordon = await run("cordon", FIRST)

    assert cordon.returncode == 1
    assert "was NOT stored" in cordon.stderr


@pytest.mark.parametrize(
    ("mount", "cause"),
    [
        ("mount -t tmpfs -o ro none .", "Read-only"),
        ("mount -t tmpfs -o size=4k none . && echo >$PWD/x", "No space"),
    ],
)
def test_a_cordon_on_a_read_only_or_full_disk_fails_loudly(root, node, state, mount, cause):
    node.plug()
    write(root, {"state": None})
    script = f'cd {root}/state && {mount} && exec "$@"'
    cordon = [
        *FPGAPLUGIN,
        "cordon",
        FIRST,
        state,
        f"--sysfs-root={node.sysfs}",
        "--pod-resources-socket=off",
    ]

    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *cordon],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )

    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("name", "message"), [("nope", "is not a card"), ("*", "more than one card")]
)
def test_the_card_has_to_be_named_clearly(node, cli, state, name, message):
    node.plug(), node.plug()

    done = cli("cordon", name, state)

    assert (done.returncode, message in done.stderr, FIRST in done.stderr) == (2, True, True)


async def test_drain_cannot_vouch_for_a_card_that_does_not_answer(root, node, run):
    node.plug(fault="hung")
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["team", "trainer", "main"] = AF0, ["dfl-port.0"]

        done = await run("drain", FIRST)

    assert (done.returncode, "its ports cannot be listed" in done.stderr) == (1, True)


async def test_a_file_name_that_is_not_text_breaks_no_scrape(root, serve, state):
    write(root, {"state/cordons/\udcff.json": "{}"})
    async with serve(state) as daemon:
        assert (await scrape(daemon)).value("card_cordoned") == 1
