"""Programming a simulated Open FPGA Stack card, whose port never shows its function."""

import pytest

from fpgaplugin.cache import Mode
from fpgaplugin.config import FunctionRule
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.programming import CORRUPT, opened
from fpgaplugin.tenant import Tenant
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import fill, put
from tests.support.api_server import ApiServer
from tests.support.names import REGION

VF0 = "0000:12:00.1"


@pytest.fixture
def card(node):
    return node.plug("ofs")


async def test_what_was_loaded_is_remembered(node, card):
    async with Bench.running(node) as bench:
        await bench.ensure("nlb3", card)
        bench.restart()
        await bench.ensure("nlb3", card)
        await bench.ensure(NLB3, card)
        assert (bench.ioctls, bench.functions(card)) == (["dfl-port.0"], [NLB3])
        await bench.ensure("nlb0", card)
        assert bench.functions(card) == [NLB0]


async def test_nothing_is_programmed_while_a_function_is_open(node, card):
    async with Bench.running(node) as bench:
        with opened(node, VF0), pytest.raises(OperationError, match=f"{VF0} is open"):
            await bench.ensure("nlb3", card)
        assert bench.ioctls == []


async def test_the_holder_of_one_function_cannot_program_the_card(node, card):
    async with Bench.running(node, mode=Mode.AF) as bench:
        with pytest.raises(OperationError, match="only one function"):
            await bench.programmer.ensure("nlb3", [f"{VF0}-port0"], Tenant(namespace="default"))
        assert bench.ioctls == []


async def test_a_barred_function_is_not_inherited(node, card):
    rules = (FunctionRule(function="nlb3", namespaces=("team-a",)),)
    async with Bench.running(node, functions=rules) as bench:
        with pytest.raises(OperationError, match="cannot tell whether"):
            await bench.ensure(None, card, refusal="only checking")
        await bench.ensure("nlb3", card, "team-a")
        with pytest.raises(OperationError, match="not allowed in namespace default"):
            await bench.ensure(None, card, refusal="only checking")
        await bench.ensure("nlb0", card)
        await bench.ensure(None, card)


async def test_a_rejected_image_is_held_back_and_its_port_left_alone(node, card):
    async with Bench.running(node) as bench:
        put(bench.store / "broken.gbs", gbs("1" * 32, "broken", body=CORRUPT))
        with pytest.raises(OperationError, match="now held back"):
            await bench.ensure("broken", card)
        with pytest.raises(OperationError, match="stuck"):
            await bench.ensure("nlb3", card)
        assert len(bench.ioctls) == 1


@pytest.mark.parametrize("name", ["dfl-port.0", "0000:12:00.0"])
def test_the_program_command(root, node, card, cli, name):
    flags = f"--bitstream-dir={fill(root / 'store')}", f"--state-dir={root}/state"
    assert "now has nlb3" in cli("program", name, "nlb3", *flags).stdout
    assert "already" in cli("program", name, "nlb3", *flags).stdout
    assert node.find(card).functions == [NLB3]


async def test_a_pods_annotation(root, node, card, serve):
    with ApiServer.running(root) as server:
        metadata = {"namespace": "default", "name": "tenant"}
        metadata["annotations"] = {"fpgaplugin.io/function": "nlb3"}
        server.put("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})
        flags = f"--kubeconfig={server.kubeconfig}", f"--bitstream-dir={fill(root / 'store')}"
        async with StandInKubelet.running(root) as kubelet, serve("--mode=region", *flags):
            await kubelet.until(lambda: kubelet.view)
            await kubelet.allocate(REGION, "dfl-fme.0", pod="tenant")
            await kubelet.call(REGION, "PreStartContainer", api.DeviceIds(ids=["dfl-fme.0"]))
    assert node.find(card).functions == [NLB3]
