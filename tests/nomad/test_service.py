import shutil
from contextlib import aclosing
from datetime import timedelta
from unittest.mock import AsyncMock, Mock

import grpc
import msgpack
import pytest

from fpgaplugin.frontends.nomad import groups, options, service
from fpgaplugin.frontends.nomad.provider import Provider
from fpgaplugin.frontends.nomad.service import Service
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.tasks import background
from fpgaplugin.wire import nomad_device_pb2 as api
from tests.nomad.plugin import health, until, until_health
from tests.support.waiting import eventually

FIRST, SECOND, REGION = (f"intel/fpga/{id_}" for id_ in (NLB0, NLB3, INTERFACE))


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.details()


async def test_the_stream_starts_empty_and_follows_each_change(launch, node):
    async with launch() as plugin:
        stream = plugin.fingerprints()
        assert not (await stream.read()).groups
        card = node.plug()
        await until_health(stream, {FIRST: {"dfl-port.0": ""}})
        node.program(card, NLB3)
        await until_health(stream, {SECOND: {"dfl-port.0": ""}})
        node.fault(card, "dead")
        await until_health(stream, {SECOND: {"dfl-port.0": "dead"}})
        await eventually(lambda: any("Unhealthy" in line for line in plugin.logged("warn")))
        shutil.rmtree(node.sysfs)
        await until_health(stream, {})


async def test_roots_that_do_not_exist_are_no_error(launch, root):
    async with launch(sysfs_root=f"{root}/no/sys", dev_root=f"{root}/no/dev") as plugin:
        await plugin.configure()
        assert not (await plugin.fingerprints().read()).groups


async def test_a_bug_in_describing_devices_empties_the_stream_without_ending_it(node, monkeypatch):
    node.plug()
    roots = {"sysfs_root": str(node.sysfs), "dev_root": str(node.dev)}
    provider = Provider()
    provider.configure(options.read(msgpack.packb(roots)))
    stream = Service(provider, stop=None)._fingerprint(api.Nothing(), None)
    async with background() as tasks, aclosing(stream):
        tasks.start("devices", provider.run())
        with monkeypatch.context() as patch:
            patch.setattr(groups, "fingerprint", lambda offer: 1 / 0)
            assert not (await anext(stream)).groups
        node.plug()
        assert FIRST in health(await anext(stream))


async def test_a_reservation_has_the_nodes_and_variables_of_a_grant(launch, node):
    address = node.plug()
    async with launch(mode="region-devel", host_dev_root="/host/dev") as plugin:
        await until_health(plugin.fingerprints(), {REGION: {"dfl-fme.0": ""}})
        grant = (await plugin.reserve("dfl-fme.0")).grant
        assert (await plugin.reserve("dfl-fme.0", "dfl-fme.0")).grant == grant
        assert (await plugin.reserve()).HasField("grant")
    assert [(n.task_path, n.host_path, n.permissions) for n in grant.nodes] == [
        ("/dev/dfl-port.0", "/host/dev/dfl-port.0", "rw"),
        ("/dev/dfl-fme.0", "/host/dev/dfl-fme.0", "rw"),
    ]
    assert dict(grant.variables) == {
        "FPGA_DEVICE_IDS": "dfl-fme.0",
        "FPGA_DEVICE_NODES": "/dev/dfl-port.0,/dev/dfl-fme.0",
        "FPGA_DEVICE_DFL_FME_0": "/dev/dfl-port.0,/dev/dfl-fme.0",
        "FPGA_PCI_ADDRESSES": address,
        "FPGA_MODELS": "PAC Arria 10 GX",
        "FPGA_INTERFACE_IDS": INTERFACE,
    }


def test_nodes_have_the_field_numbers_that_nomad_reads():
    # The agent of the end-to-end tests has no task driver that looks at them.
    node = api.Reservation.Node(task_path="t", host_path="h", permissions="r")
    reservation = api.Reservation(grant=api.Reservation.Grant(nodes=[node]))
    assert reservation.SerializeToString() == b"\x0a\x0b\x1a\x09\x0a\x01t\x12\x01h\x1a\x01r"


async def test_a_refused_reservation_names_the_device_and_holds_nothing(launch, node):
    for fault in (None, "hot", None):
        node.plug(fault=fault)
    async with launch(ignored_device_ids=["dfl-port.2"]) as plugin:
        stream = plugin.fingerprints()
        await until_health(stream, {FIRST: {"dfl-port.0": "", "dfl-port.1": "overheated"}})
        await eventually(lambda: any("not offered" in line for line in plugin.logged("info")))
        for other, cause in [
            ("dfl-port.1", "dfl-port.1: it is unhealthy (overheated: "),
            ("dfl-port.2", "dfl-port.2: it is unhealthy (ignored: "),
            ("../\n", "'../\\n': this node has no such device"),
        ]:
            assert cause in await refusal(plugin.reserve("dfl-port.0", other))
        node.program("dfl-port.0", NLB3)
        await until_health(
            stream, {FIRST: {"dfl-port.1": "overheated"}, SECOND: {"dfl-port.0": ""}}
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda node, card: node.fault(card, "dead"), "it is unhealthy (dead: "),
        (lambda node, card: node.fault(card, "hung"), "it is unhealthy (hung: "),
        (lambda node, card: node.program(card, NLB3), "it has just been reprogrammed"),
    ],
    ids=["dead", "hung", "reprogrammed"],
)
async def test_a_reservation_does_not_trust_the_last_poll(launch, node, change, cause):
    card = node.plug()
    async with launch(fingerprint_period="1h") as plugin:
        await until_health(plugin.fingerprints(), {FIRST: {"dfl-port.0": ""}})
        change(node, card)
        assert cause in await refusal(plugin.reserve("dfl-port.0"))


async def test_a_reserved_device_is_unhealthy_in_any_other_group(launch, node):
    card = node.plug(ports=2)
    async with launch() as plugin:
        stream = plugin.fingerprints()
        await until_health(stream, {FIRST: {"dfl-port.0": "", "dfl-port.1": ""}})
        await plugin.reserve("dfl-port.0")
        node.program(card, NLB3)
        moved = await until_health(stream, {SECOND: {"dfl-port.0": "held", "dfl-port.1": ""}})
        assert "fpgaplugin release" in moved.groups[0].devices[0].reason
        assert "fpgaplugin release" in await refusal(plugin.reserve("dfl-port.0"))
        await eventually(
            lambda: any("a Nomad task has it" in line for line in plugin.logged("info"))
        )
        node.program(card, NLB0)
        await until_health(stream, {FIRST: {"dfl-port.0": "", "dfl-port.1": ""}})

        node.unplug(card)
        await until_health(stream, {})
        node.plug(slot=3)
        renamed = await until_health(stream, {FIRST: {"dfl-port.0": "stale-path"}})
        assert "fpgaplugin release" in renamed.groups[0].devices[0].reason


async def test_a_bad_file_stops_a_starting_agent_and_is_waited_out_under_a_running_one(
    launch, node, root
):
    node.plug()
    file = root / "config.yaml"
    file.write_text("aliases: [{name: loop, model: '*'}]")
    async with launch(config_file=str(file)) as plugin:
        assert (await refusal(plugin.configure())).startswith(f"config_file: {file}, line 1: ")
        stream = plugin.fingerprints()
        assert not (await stream.read()).groups
        assert "config_file" in await refusal(plugin.reserve("dfl-port.0"))
        assert "needs a domain" in plugin.logged("error")[0]
        for name in ("loop", "renamed"):
            file.write_text(f"aliases: [{{name: example.com/{name}, model: '*'}}]")
            await until_health(stream, {f"intel/fpga/{name}": {"dfl-port.0": ""}})


async def test_the_options_can_be_set_again_until_devices_are_on_offer(launch, node):
    node.plug()
    async with launch() as plugin:
        assert (await refusal(plugin.configure(mode="x"))).startswith("mode: 'x' is not valid")
        await plugin.configure(mode="region")
        await until_health(plugin.fingerprints(), {REGION: {"dfl-fme.0": ""}})
        await plugin.configure(mode="region")
        assert "cannot change" in await refusal(plugin.configure(mode="af"))


@pytest.mark.parametrize(("asked", "slept"), [(7, 7), (0, 1), (-3, 1)])
async def test_stats_come_at_the_interval_asked_for(monkeypatch, asked, slept):
    sleep = AsyncMock()
    monkeypatch.setattr(service, "asyncio", Mock(sleep=sleep))
    monkeypatch.setattr(service, "time", Mock(monotonic=lambda: 100.0))
    pace = api.Pace(interval=timedelta(seconds=asked))
    async with aclosing(Service(AsyncMock(), stop=None)._stats(pace, None)) as stream:
        await anext(stream)
        sleep.assert_not_awaited()
        await anext(stream)
    sleep.assert_awaited_once_with(slept)


async def test_stats_follow_the_sensors_and_drop_a_card_that_has_left(launch, node):
    card = node.plug()
    async with launch() as plugin:
        stream = plugin.stats(20)
        await until(stream, lambda report: report.groups[0].devices)
        node.fault(card, "hot")
        await until(stream, lambda r: r.groups[0].devices["dfl-port.0"].summary.real.value == 97)
        node.unplug(card)
        await until(stream, lambda report: report.groups and not report.groups[0].devices)
