"""The real daemon, spoken to over real sockets."""

import signal

import grpc
import pytest

from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.support.commands import FPGAPLUGIN
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import attribute, write
from tests.support.waiting import eventually


def sockets(kubelet):
    return {path.name for path in kubelet.plugin_dir.iterdir()} - {"kubelet.sock"}


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.details()


async def test_a_resource_from_arrival_to_removal(root, node, serve):
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h") as daemon:
        await daemon.logged("no FPGA")
        sizes = []
        kubelet.on_list = lambda resource, listed: sizes.append(len(listed.devices))
        first = node.plug()
        await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Healthy"}})
        assert sockets(kubelet) == {f"intel-fpga-{NLB0}.sock"}

        second = node.plug(slot=4)
        await kubelet.until(lambda: len(kubelet.view[AF0]) == 2)
        numa = [[n.id for n in device.affinity.nodes] for device in kubelet.lists[AF0].devices]
        assert numa == [[0], [1]]

        node.unplug(first)
        node.unplug(second)
        await kubelet.until(lambda: AF0 not in kubelet.lists)
        assert sizes[-1] == 0
        await eventually(lambda: not sockets(kubelet))


async def test_a_grant(root, node, serve):
    node.plug(), node.plug("opae")
    write(node.sysfs, {"module/intel_fpga_pci/version": "0.14.0\n"})
    async with StandInKubelet.running(root) as kubelet, serve("--host-dev-root=/host/dev"):
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)

        grant = await kubelet.allocate(AF0, "intel-fpga-port.0", "dfl-port.0")

    assert [(n.container_path, n.host_path, n.permissions) for n in grant.nodes] == [
        ("/dev/intel-fpga-port.0", "/host/dev/intel-fpga-port.0", "rw"),
        ("/dev/dfl-port.0", "/host/dev/dfl-port.0", "rw"),
    ]
    assert dict(grant.variables) == {
        "FPGA_DEVICE_IDS": "intel-fpga-port.0,dfl-port.0",
        "FPGA_DEVICE_NODES": "/dev/intel-fpga-port.0,/dev/dfl-port.0",
        "FPGA_PCI_ADDRESSES": "0000:13:00.0,0000:12:00.0",
        "FPGA_MODELS": "PAC Arria 10 GX,PAC Arria 10 GX",
        "FPGA_INTERFACE_IDS": f"{INTERFACE},{INTERFACE}",
        "FPGA_FUNCTION_IDS": f"{NLB0},{NLB0}",
        "FPGA_DRIVER_VERSION": "0.14.0,",
        "FPGA_DEVICE_INTEL_FPGA_PORT_0": "/dev/intel-fpga-port.0",
        "FPGA_DEVICE_DFL_PORT_0": "/dev/dfl-port.0",
    }


@pytest.mark.parametrize(
    ("flags", "resource", "management"),
    [
        (["-mode=region", "-v=2", "-logtostderr"], REGION, []),
        (
            [
                "-logtostderr=true",
                "-mode",
                "regiondevel",
                "-v",
                "4",
                "-naming=intel",
                "-log_dir=/x",
            ],
            f"fpga.intel.com/region-{INTERFACE}",
            ["/dev/dfl-fme.0"],
        ),
    ],
)
async def test_intels_command_line_serves_the_region_modes(
    root, node, serve, flags, resource, management
):
    node.plug(ports=2)
    async with StandInKubelet.running(root) as kubelet, serve(*flags, command=FPGAPLUGIN):
        await kubelet.until(lambda: kubelet.view == {resource: {"dfl-fme.0": "Healthy"}})

        grant = await kubelet.allocate(resource, "dfl-fme.0")

    assert [n.host_path for n in grant.nodes] == ["/dev/dfl-port.0", "/dev/dfl-port.1", *management]
    assert "FPGA_FUNCTION_IDS" not in grant.variables


async def test_the_rest_of_the_api(root, node, serve):
    node.plug(ports=3)
    ports = [f"dfl-port.{number}" for number in range(3)]
    question = {"available": [*ports, "gone"], "required": ports[2:], "size": 2}
    async with StandInKubelet.running(root) as kubelet, serve():
        await kubelet.until(lambda: AF0 in kubelet.view)
        asked = api.PreferenceQuestions(containers=[question])
        (preferred,) = (await kubelet.call(AF0, "GetPreferredAllocation", asked)).containers
        started = await kubelet.call(AF0, "PreStartContainer", api.DeviceIds(ids=ports))
        both = api.Demands(containers=[{"ids": ports[:1]}, {"ids": ports[1:]}])
        grants = (await kubelet.call(AF0, "Allocate", both)).containers

    assert kubelet.options[AF0] == api.Options(wants_pre_start=False, has_preferences=True)
    assert (sorted(preferred.ids), started) == (["dfl-port.0", "dfl-port.2"], api.Nothing())
    assert [len(grant.nodes) for grant in grants] == [1, 2]


async def test_allocate_checks_again_and_says_why(root, node, serve):
    for fault in (None, None, "hot"):
        node.plug(fault=fault)
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h"):
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 3)
        attribute(node, "dfl-port.1").rename(root / "gone")  # of which no event tells

        assert "is not in" in await refusal(kubelet.allocate(AF0, "dfl-port.0", "../null"))
        assert "has just gone" in await refusal(kubelet.allocate(AF0, "dfl-port.1"))
        assert "limit of 95 °C" in await refusal(kubelet.allocate(AF0, "dfl-port.2"))


async def test_a_card_that_is_faulty_at_start_is_never_listed_healthy(root, node, serve):
    node.plug(fault="fatal"), node.plug(fault="hot"), node.plug()
    seen = set()
    async with StandInKubelet.running(root) as kubelet, serve():
        kubelet.on_list = lambda _, listed: seen.update((d.id, d.health) for d in listed.devices)
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 3)

    assert {device for device, health in seen if health == "Healthy"} == {"dfl-port.2"}


async def test_sighup_rescans_and_registers_again(root, node, serve):
    node.plug(), node.plug()
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h") as daemon:
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
        node.program("dfl-port.1", NLB3)

        daemon.process.send_signal(signal.SIGHUP)

        await kubelet.until(lambda: AF3 in kubelet.view and kubelet.registrations >= 3)
        await kubelet.until(lambda: kubelet.view[AF0] == {"dfl-port.0": "Healthy"})

        bound = {name: (kubelet.plugin_dir / name).stat().st_mtime_ns for name in sockets(kubelet)}
        for _ in range(6):
            expected = kubelet.registrations + 2
            daemon.process.send_signal(signal.SIGHUP)
            await kubelet.until(lambda: kubelet.registrations >= expected)  # noqa: B023
        assert {name: (kubelet.plugin_dir / name).stat().st_mtime_ns for name in bound} == bound


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
async def test_a_signal_ends_it_cleanly_despite_a_hung_card(root, node, serve, number):
    node.plug(), node.plug(fault="hung")
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        write(kubelet.plugin_dir, {"other-plugin.sock": "", "kubelet_internal_checkpoint": ""})

        daemon.process.send_signal(number)

        assert await daemon.process.wait() == 0
        assert sockets(kubelet) == {"other-plugin.sock", "kubelet_internal_checkpoint"}
        await daemon.logged("stopped")
        assert not [line for line in daemon.log if "Traceback" in line or "ERROR" in line]
