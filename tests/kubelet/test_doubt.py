"""Where the real daemon cannot tell who has a device, it withholds it and says why."""

import asyncio
import json

import grpc
import pytest

from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire.device_plugin_pb2 import Grants
from tests.kubelet.test_holds import swap_numbers
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import write
from tests.support.waiting import eventually

FIRST, SECOND = "0000:12:00.0", "0000:13:00.0"
HELD, FREE = ({AF3: {"dfl-port.0": health}} for health in ("Unhealthy", "Healthy"))
with_and_without_a_checkpoint = pytest.mark.parametrize("checkpoint", [False, True])


@pytest.fixture
def state(root):
    return f"--state-dir={root}/state"


@pytest.fixture
def cdi(root):
    return "--cdi", f"--cdi-dir={root}/cdi"


@pytest.fixture
def listed(cli):
    """What the daemon says of each device, by its ID."""

    async def listed():
        done = await asyncio.to_thread(cli, "list", "-o", "json")
        assert "by itself" not in done.stderr
        return {device["id"]: device for device in json.loads(done.stdout)["devices"]}

    return listed


def healthy_ever(kubelet):
    """The set of devices that are listed as Healthy from now on."""
    seen = set()
    kubelet.on_list = lambda _, to: seen.update(d.id for d in to.devices if d.health == "Healthy")
    return seen


async def more_answers(kubelet):
    """Enough for a lease to end, if these answers could end it: they come 0.25 s apart or more."""
    enough = kubelet.pods.answers + 6
    await eventually(lambda: kubelet.pods.answers >= enough)


def records(root):
    return sorted(root.glob("state/holds/*.json"))


async def hold_and_reprogram(kubelet, node, **how):
    await kubelet.until(lambda: AF0 in kubelet.view)
    await kubelet.allocate(AF0, "dfl-port.0", pod="tenant", **how)
    node.program("dfl-port.0", NLB3)
    await kubelet.until(lambda: kubelet.view == HELD)


@with_and_without_a_checkpoint
async def test_a_restarted_kubelet_that_lists_no_pod_ends_nothing(
    root, node, serve, listed, checkpoint
):
    node.plug()
    async with (
        StandInKubelet.running(root, checkpoint=checkpoint) as kubelet,
        serve("--node-name=n"),
    ):
        await hold_and_reprogram(kubelet, node)
        await more_answers(kubelet)  # until it is named, any pod could be its holder
        kubelet.pods.static, kubelet.pods.others = {("a", "proxy-n")}, {("a", "web")}
        await kubelet.stop()
        kubelet.pods.synced, healthy = False, healthy_ever(kubelet)
        await kubelet.start()
        await more_answers(kubelet)
        assert (kubelet.view, healthy) == (HELD, set())
        assert "to list its pods" in (await listed())["dfl-port.0"]["detail"]

        kubelet.containers.clear()
        kubelet.pods.synced = True
        await kubelet.until(lambda: kubelet.view == FREE)


async def test_with_no_state_folder_the_checkpoint_speaks_for_such_a_kubelet(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        async with serve():
            await hold_and_reprogram(kubelet, node)
        await kubelet.restart()
        kubelet.pods.synced, healthy = False, healthy_ever(kubelet)
        async with serve():
            await more_answers(kubelet)
            assert (kubelet.view, healthy) == (HELD, set())
            kubelet.containers.clear()
            kubelet.pods.synced = True
            await kubelet.until(lambda: kubelet.view == FREE)


async def test_a_failing_kubelet_ends_nothing(root, node, serve, listed):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await hold_and_reprogram(kubelet, node)
        kubelet.pods.failing = True
        kubelet.containers.clear()
        await until_metric(daemon, "pod_resources_up", 0)
        assert "pod-resources API to answer" in (await listed())["dfl-port.0"]["detail"]
        kubelet.pods.failing = False
        await kubelet.until(lambda: kubelet.view == FREE)


@with_and_without_a_checkpoint
async def test_an_init_containers_device_is_held_until_its_pod_ends(root, node, serve, checkpoint):
    node.plug()
    async with StandInKubelet.running(root, checkpoint=checkpoint) as kubelet, serve():
        await hold_and_reprogram(kubelet, node, init=True)
        await more_answers(kubelet)
        assert kubelet.view == HELD
        kubelet.containers.clear()
        await kubelet.until(lambda: kubelet.view == FREE)


@pytest.mark.parametrize("delay", [1.2, 2.5])
async def test_nothing_is_healthy_before_a_slow_kubelet_has_answered(root, node, serve, delay):
    node.plug(), node.plug()
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "old", "main"] = AF0, ["dfl-port.0"]
        kubelet.pods.delay, healthy = delay, healthy_ever(kubelet)
        async with serve("--mode=region") as daemon:
            await daemon.logged("unverified: waiting for the kubelet")
            await kubelet.until(lambda: healthy)
            assert healthy == {"dfl-fme.1"}
            assert kubelet.view[REGION]["dfl-fme.0"] == "Unhealthy"


@with_and_without_a_checkpoint
async def test_another_plugins_grant_by_path_keeps_its_path(root, node, serve, cdi, checkpoint):
    node.plug(), node.plug()
    by_path = Grants.Grant(nodes=[Grants.Node(host_path="/dev/dfl-port.0")])
    async with StandInKubelet.running(root, checkpoint=checkpoint) as kubelet:
        kubelet.pods.admit(("default", "old", "main"), AF0, ["dfl-port.0"], by_path)
        async with serve(*cdi) as daemon:
            await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
            swap_numbers(node)
            await until_metric(daemon, "device_healthy", 0, card=SECOND, reason="stale-path")
            # Only the checkpoint shows that the pod does not follow its card.
            await until_metric(daemon, "device_healthy", checkpoint, card=FIRST)


async def test_two_devices_of_one_inherited_grant_do_not_hold_each_other(root, node, serve, cdi):
    node.plug(), node.plug(), node.plug()
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        async with serve(*cdi):
            await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 3)
            await kubelet.allocate(AF0, "dfl-port.0", "dfl-port.1", pod="pair")
        await kubelet.until(lambda: not kubelet.view)
        async with serve(*cdi):
            await kubelet.until(lambda: [*kubelet.view.get(AF0, {}).values()] == ["Healthy"] * 3)
            node.program("dfl-port.1", NLB3)
            await kubelet.until(lambda: kubelet.view.get(AF3) == {"dfl-port.1": "Unhealthy"})


async def test_a_grant_is_stored_even_if_sigterm_follows_at_once(root, node, serve, state):
    node.plug(ports=4)
    async with StandInKubelet.running(root) as kubelet, serve(state) as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        kubelet.pods.delay = 5
        for number in range(4):
            await kubelet.allocate(AF0, f"dfl-port.{number}", pod=f"pod-{number}")
        assert await daemon.stop() == 0
    assert len(records(root)) == 4


@with_and_without_a_checkpoint
@pytest.mark.parametrize("damage", ['{"version": 1, "reso', '{"version": 1}', '{"version": 2}'])
async def test_a_record_that_cannot_be_read_is_still_a_lease(
    root, node, serve, state, cdi, checkpoint, damage
):
    node.plug(), node.plug()
    async with StandInKubelet.running(root, checkpoint=checkpoint) as kubelet:
        async with serve(state, *cdi):
            await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
        (record,) = records(root)
        record.write_text(damage)
        swap_numbers(node)
        healthy = healthy_ever(kubelet)
        async with serve(state, *cdi) as daemon:
            await more_answers(kubelet)
            assert healthy == ({"dfl-port.0"} if checkpoint else set())
            assert (await scrape(daemon)).value("state_healthy") == 0
            assert record.read_text() == damage

            kubelet.containers.clear()
            await kubelet.until(lambda: [*kubelet.view[AF0].values()] == ["Healthy"] * 2)
            await kubelet.allocate(AF0, "dfl-port.0", pod="next")
            await eventually(lambda: set(records(root)) - {record})
    kept = [path.read_text() for path in record.parent.glob(f"{record.stem}.*")]
    assert kept == [damage]


async def test_a_grant_of_a_name_leaves_the_card_that_used_to_have_it(root, node, serve, cdi):
    node.plug(), node.plug()
    async with StandInKubelet.running(root) as kubelet, serve(*cdi):
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
        await kubelet.allocate(AF0, "dfl-port.0", pod="one")
        swap_numbers(node)
        expected = {AF0: {"dfl-port.0": "Healthy", "dfl-port.1": "Unhealthy"}}
        await kubelet.until(lambda: kubelet.view == expected)
        await more_answers(kubelet)  # until it is named, the next pod could be its holder

        await kubelet.allocate(AF0, "dfl-port.0", pod="two")
        await more_answers(kubelet)
        assert kubelet.view == expected

        del kubelet.containers["default", "one", "main"]
        await kubelet.until(lambda: kubelet.view[AF0]["dfl-port.1"] == "Healthy")


async def test_a_cdi_grant_keeps_nobody_off_the_card_that_takes_its_name(root, node, serve, cdi):
    node.plug(), node.plug(function=NLB3)
    async with StandInKubelet.running(root) as kubelet, serve(*cdi):
        await kubelet.until(lambda: AF0 in kubelet.view)
        await kubelet.allocate(AF0, "dfl-port.0", pod="one")
        swap_numbers(node, (NLB0, NLB3))
        await kubelet.until(lambda: kubelet.view == FREE | {AF0: {"dfl-port.1": "Unhealthy"}})


async def test_a_force_deleted_pod_keeps_its_device_while_it_has_processes(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root, checkpoint=True) as kubelet, serve() as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        grant = await kubelet.allocate(AF0, "dfl-port.0")
        uid = kubelet.pods.admit(("default", "one", "main"), AF0, ["dfl-port.0"], grant)
        count = f"fs/cgroup/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/pids.current"
        write(node.sysfs, {count: "2\n"})
        await until_metric(daemon, "device_holder", 1, holder_pod="one")

        kubelet.containers.clear()
        with pytest.raises(grpc.aio.AioRpcError, match="force-deleted"):
            await kubelet.allocate(AF0, "dfl-port.0", pod="two")
        await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Unhealthy"}})

        write(node.sysfs, {count: "0\n"})
        await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Healthy"}})


async def test_cordons_that_cannot_be_listed_withhold_every_card(root, node, serve, state):
    node.plug()
    write(root, {"state/cordons": "a file"})
    async with StandInKubelet.running(root) as kubelet, serve(state) as daemon:
        healthy = healthy_ever(kubelet)
        await until_metric(daemon, "device_healthy", 0, reason="unverified")
        assert not healthy
        (root / "state/cordons").unlink()
        await kubelet.until(lambda: healthy)


async def test_a_region_that_is_busy_from_the_start_may_be_stuck(root, node, serve):
    card, other = node.plug("opae", fault="busy"), node.plug("opae")
    async with StandInKubelet.running(root) as kubelet, serve("--mode=region") as daemon:
        await until_metric(daemon, "device_healthy", 1, card=other)
        await until_metric(daemon, "device_healthy", 0, card=card, reason="programming")
        node.fault(other, "busy")
        node.heal(card)
        await kubelet.until(lambda: [*kubelet.view[REGION].values()] == ["Healthy"] * 2)


async def test_a_second_daemon_on_a_state_folder_grants_nothing_until_the_first_has_gone(
    root, node, serve, state
):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve(state) as first:
        await hold_and_reprogram(kubelet, node)
        await eventually(lambda: records(root))
        registrations = kubelet.registrations
        async with serve(state) as second:
            await second.logged("standing by")
            assert (await second.get("/readyz"))[0] == 200
            assert (await scrape(second)).series("device_healthy") == []
            assert kubelet.registrations == registrations

            healthy = healthy_ever(kubelet)
            first.process.kill()
            await kubelet.until(lambda: kubelet.registrations > registrations and kubelet.view)
            assert (kubelet.view, healthy) == (HELD, set())


async def test_a_held_card_that_comes_late_is_never_offered(root, node, serve):
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "tenant", "main"] = AF0, ["dfl-port.0"]
        healthy = healthy_ever(kubelet)
        async with serve("--mode=region"):
            await eventually(lambda: kubelet.pods.answers)
            node.plug()
            await kubelet.until(lambda: REGION in kubelet.view)
    assert not healthy
