"""Programming through the real driver's ioctl."""

import asyncio
import hashlib
import random

import grpc
import pytest
from click.testing import CliRunner

from fpgaplugin.cli import fpgaplugin
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.bitstreams.files import BAD, HASH_A, OPENCL, OTHER_INTERFACE, fill, put
from tests.e2e.dfl.cards import AGILEX_7, ARRIA_10, NO_PLL, STRATIX_10, Workload
from tests.e2e.dfl.plugin import PATIENCE, ask_for
from tests.support.api_server import ApiServer
from tests.support.metrics import scrape
from tests.support.names import REGION
from tests.support.waiting import eventually

BODY = random.Random(7).randbytes(20_000)


@pytest.fixture
def flags(root):
    put(fill(root / "store") / "nlb3.gbs", gbs(NLB3, "nlb3", body=BODY))
    return f"--bitstream-dir={root}/store", f"--state-dir={root}/state"


@pytest.fixture
def program(root, flags):
    """The command, in this process: a new one takes many seconds to start on this machine."""

    def run(*arguments, status=0):
        words = ["program", *map(str, arguments), *flags, f"--plugin-dir={root}/device-plugins"]
        result = CliRunner().invoke(fpgaplugin, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def of_each_port(cards, key):
    return [card.port(index)[key] for card in cards for index in card.PORTS]


def sha256(function, body):
    return hashlib.sha256(bytes.fromhex(function) + body).hexdigest()


def test_one_port_gets_the_payload_once(cards, cli, flags, program):
    resets = of_each_port(cards, "resets")
    done = cli("program", cards[1].ports[1], "nlb3", *flags)
    assert done.returncode == 0, done.stderr
    assert of_each_port(cards, "afu_id") == [NLB0, NLB0, NLB0, NLB3]
    assert of_each_port(cards, "resets")[:3] == resets[:3]
    state = cards[1].port(1)
    assert state["payload_sha256"] == sha256(NLB3, BODY)

    assert "already" in program(cards[1].ports[1], "nlb3")
    assert cards[1].port(1) == state

    program(cards[1].ports[1], HASH_A)
    assert cards[1].port(1)["payload_sha256"] == sha256(OPENCL, HASH_A.encode())
    assert "already" in program(cards[1].ports[1], HASH_A)


async def test_a_refusal_leaves_the_card_untouched(root, cards, program):
    port, before = cards[0].ports[0], cards[0].port(0)
    foreign = put(root / "foreign.gbs", gbs(NLB3, "nlb3", interface=OTHER_INTERFACE))
    assert "incompatible" in await asyncio.to_thread(program, port, foreign, status=1)
    await asyncio.to_thread(program, port, "nlb3", "--dry-run")
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "tenant", "main"] = REGION, [cards[0].fme]
        refusal = await asyncio.to_thread(program, port, "nlb3", status=1)
    assert "held by default/tenant/main" in refusal
    assert cards[0].port(0) == before


def test_an_open_port_is_not_programmed(cards, program):
    with Workload(cards[0].ports[0]):
        before = cards[0].port(0)
        assert "is open in another process" in program(cards[0].ports[0], "nlb3", status=1)
        assert cards[0].port(0) == before


def test_an_image_that_fails_its_crc_reaches_no_second_card(cards, program):
    cards[0].set(pr_error=2)
    assert "reconfig CRC error" in program(cards[0].ports[0], "nlb3", status=1)
    assert "stuck" in program(cards[0].ports[0], "nlb0", status=1)
    before = cards[1].port(0)
    assert "held back" in program(cards[1].ports[0], "nlb3", status=1)
    assert cards[1].port(0) == before


def test_user_clocks_are_set_on_each_kind_of_pll(root, cards, program):
    ports = [(card, index) for card in cards for index in card.PORTS]
    for (card, index), pll in zip(ports, (ARRIA_10, STRATIX_10, AGILEX_7, NO_PLL), strict=True):
        card.port(index, pll=pll)
    for card in cards:
        card.unbind(), card.bind()

    def load(card, index, high, low):
        image = put(root / "clocked.gbs", gbs(NLB3, "clocked", high=high, low=low))
        return program(card.ports[index], image)

    expected = of_each_port(cards, "clocks")
    for n, (card, index) in enumerate(ports[:3]):
        for high, low in (400, 200), (312, 156):  # the payload is the same
            assert "not set" not in load(card, index, high, low)
            expected[n] = pytest.approx([high, low], rel=0.005)
            assert of_each_port(cards, "clocks") == expected
        assert card.port(index)["clocks_at_reset"] == expected[n]
        card.port(index, pll_broken=1)
        assert "not set to 100 and 50 MHz: its PLL did not lock" in load(card, index, 100, 50)
        expected[n] = [0, 0]
    assert "its driver shows no user clocks" in load(*ports[3], 312, 156)
    assert of_each_port(cards, "afu_id") == [NLB3] * 4


async def test_a_rebuild_reaches_new_pods_and_no_running_one(root, cards, serve, flags):
    async def start(card):
        await kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=[card.fme]), PATIENCE)

    async def admit(pod, card):
        await kubelet.allocate(REGION, card.fme, pod=pod)
        ask_for(server, "nlb3", pod)
        await start(card)

    def events(reason):
        return [e for e in server.all("events") if e["reason"] == reason]

    old, new = sha256(NLB3, BODY), sha256(NLB3, b"improved")
    rebuilt = put(root / "rebuilt.gbs", gbs(NLB3, "nlb3", body=b"improved", high=312, low=156))
    with ApiServer.running(root) as server:
        async with (
            StandInKubelet.running(root) as kubelet,
            serve(*flags, "--mode=region", f"--kubeconfig={server.kubeconfig}"),
        ):
            await kubelet.until(lambda: len(kubelet.view.get(REGION, ())) == 2, PATIENCE)
            await admit("early", cards[0])
            words = ["bitstream", "install", str(rebuilt), "--replace", flags[0]]
            installed = await asyncio.to_thread(CliRunner().invoke, fpgaplugin, words)
            assert installed.exit_code == 0, installed.output

            cards[1].port(1, pll_broken=1)
            await admit("late", cards[1])
            (warning,) = await eventually(lambda: events("FPGAClocksNotSet"), PATIENCE)
            assert warning["involvedObject"]["name"] == "late"
            assert "dfl-port.3: its PLL did not lock" in warning["message"]

            before = [cards[0].port(index) for index in cards[0].PORTS]
            await start(cards[0])  # its container restarts
            assert [cards[0].port(index) for index in cards[0].PORTS] == before
            assert of_each_port(cards, "payload_sha256") == [old, old, new, new]

            del kubelet.containers["default", "early", "main"]
            await admit("next", cards[0])
            assert of_each_port(cards, "payload_sha256") == [new] * 4
            assert cards[0].port(0)["clocks"] == pytest.approx([312, 156])


async def test_the_daemon_answers_while_it_programs_and_is_killed_safely(root, cards, serve, flags):
    def start(card):
        return kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=[card.fme]), PATIENCE)

    with ApiServer.running(root) as server:
        flags = *flags, "--mode=region", f"--kubeconfig={server.kubeconfig}"
        async with StandInKubelet.running(root) as kubelet:
            async with serve(*flags) as daemon:
                await kubelet.until(lambda: len(kubelet.view.get(REGION, ())) == 2, PATIENCE)
                await kubelet.allocate(REGION, cards[0].fme, pod="first")
                ask_for(server, "nlb3", "first")
                await scrape(daemon)  # the first is slow, and must not use up the delay
                cards[0].set(pr_delay_ms=7000)
                slow = start(cards[0])
                await eventually(lambda: cards[0].is_busy(0), PATIENCE)
                await kubelet.allocate(REGION, cards[1].fme, pod="second")
                metrics = await scrape(daemon)
                assert metrics.value("programmings_total", result="success") == 0
                cards[0].set(pr_delay_ms=0)
                await slow
                assert of_each_port(cards, "afu_id") == [NLB3, NLB3, NLB0, NLB0]
                assert of_each_port(cards, "payload_sha256")[:2] == [sha256(NLB3, BODY)] * 2

                ask_for(server, "bad", "second")
                cards[1].set(pr_delay_ms=6000, pr_error=2)
                doomed = start(cards[1])
                await eventually(lambda: cards[1].is_busy(0), PATIENCE)
                daemon.process.kill()
                with pytest.raises((grpc.aio.AioRpcError, asyncio.CancelledError)):
                    await doomed
            assert not any("rejected" in line for line in daemon.log)

            await kubelet.until(lambda: not kubelet.view, PATIENCE)
            async with serve(*flags):
                await kubelet.until(lambda: len(kubelet.view.get(REGION, ())) == 2, PATIENCE)
                with pytest.raises(grpc.aio.AioRpcError, match=r"stuck.*reconfig CRC error"):
                    await start(cards[1])
                ask_for(server, BAD, "first")
                with pytest.raises(grpc.aio.AioRpcError, match=r"held back.*reconfig CRC error"):
                    await start(cards[0])
    assert of_each_port(cards, "afu_id")[:2] == [NLB3, NLB3]
