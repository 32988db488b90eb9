"""The plugin under a real Nomad agent, on simulated cards.

Most tests share one agent, which can take half a minute to register. Each has cards and a function
of its own, so they can run in any order.
"""

import re
import uuid
from pathlib import Path

import pytest

from fpgaplugin.sim import INTERFACE, NLB0, NLB3, SHELL, SimulatedNode
from tests.e2e.host.nomad.agent import running
from tests.support.waiting import eventually

IGNORED, HOT, LATE, BEFORE, AFTER, ALIASED = (f"{n}{'ab' * 15}c" for n in range(6))
ALL_DIGITS = "12345678" * 4
CARDS = {
    # By slot, in which order the DFL ports are numbered too.
    0: {"function": NLB0},
    1: {"function": NLB3},
    2: {"function": IGNORED},
    3: {"function": HOT, "fault": "hot"},
    4: {"function": BEFORE},
    5: {"function": ALL_DIGITS},
    6: {"function": ALIASED, "driver": "opae"},
    7: {"driver": "xrt"},
    8: {"driver": "xrt", "shell": "5004"},
}
ALVEO = f"amd/fpga/{SHELL}-0"
SPARE_SLOT = 15


def intel(name):
    return f"intel/fpga/{name}"


STEADY_GROUPS = {ALVEO, "amd/fpga/5004-0", *map(intel, (NLB0, NLB3, HOT, ALL_DIGITS, "loopback"))}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = SimulatedNode.create(tmp_path_factory.mktemp("node"))
    for slot, card in CARDS.items():
        node.plug(slot=slot, **card)
    return node


@pytest.fixture(scope="module")
def shared_agent(tmp_path_factory, node):
    folder = tmp_path_factory.mktemp("agent")
    file = folder / "fpgaplugin.yaml"
    file.write_text(f"aliases: [{{name: example.com/loopback, function: {ALIASED}}}]")
    with running(
        folder,
        sysfs_root=node.sysfs,
        dev_root=node.dev,
        config_file=file,
        ignored_device_ids=["dfl-port.2"],
        fingerprint_period="200ms",
    ) as agent:
        yield agent


@pytest.fixture
async def agent(shared_agent):
    try:
        await eventually(lambda: shared_agent.groups().keys() >= STEADY_GROUPS, timeout=120)
        yield shared_agent
    finally:
        print(shared_agent.log)  # shown if the test has failed


def test_intel_cards_appear(agent, node):
    group = agent.groups()[intel(NLB0)]
    assert {name: value["String"] for name, value in group["Attributes"].items()} == {
        "model": "PAC Arria 10 GX",
        "driver": "dfl",
        "interface": INTERFACE,
        "function": NLB0,
    }
    (device,) = group["Instances"]
    assert (device["ID"], device["Healthy"]) == ("dfl-port.0", True)
    assert device["Locality"] == {"PciBusID": node.find("dfl-port.0").address}
    assert agent.device(intel("loopback"), "intel-fpga-port.0")["Healthy"]


async def test_a_job_constrained_to_a_function_gets_its_variables(agent, node):
    agent.submit("constrained", "intel/fpga", function=NLB3)
    assert await eventually(lambda: agent.variables("constrained"), timeout=60) == {
        "FPGA_DEVICE_IDS": "dfl-port.1",
        "FPGA_DEVICE_NODES": "/dev/dfl-port.1",
        "FPGA_DEVICE_DFL_PORT_1": "/dev/dfl-port.1",
        "FPGA_PCI_ADDRESSES": node.find("dfl-port.1").address,
        "FPGA_MODELS": "PAC Arria 10 GX",
        "FPGA_INTERFACE_IDS": INTERFACE,
        "FPGA_FUNCTION_IDS": NLB3,
    }


async def test_an_alveo_card_appears_and_runs_a_job(agent):
    (device,) = agent.groups()[ALVEO]["Instances"]
    agent.submit("alveo", "amd/fpga", driver="xrt", shell=SHELL)
    variables = await eventually(lambda: agent.variables("alveo"), timeout=60)
    assert variables["FPGA_DEVICE_NODES"] == "/dev/dri/renderD128"
    assert variables["FPGA_PCI_ADDRESSES"] == device["Locality"]["PciBusID"] == device["ID"]


def test_text_that_looks_like_a_number_can_be_asked_for(agent):
    assert agent.would_place("fpga", shell="5004")
    assert agent.would_place("fpga", function=uuid.UUID(ALL_DIGITS))
    assert not agent.would_place("fpga", function=uuid.UUID(ALL_DIGITS[:-1] + "9"))


def test_an_ignored_or_unhealthy_card_gets_no_job(agent):
    assert agent.would_place(intel(NLB0))
    assert not agent.would_place(intel(IGNORED))
    assert intel(IGNORED) not in agent.groups()
    assert not agent.would_place(intel(HOT))
    assert agent.device(intel(HOT), "dfl-port.3")["HealthDescription"].startswith("overheated: ")


async def test_a_waiting_job_starts_after_a_hot_plug(agent, node):
    agent.submit("waiting", intel(LATE))
    evaluations = "/v1/job/waiting/evaluations"
    await eventually(lambda: any(e["Status"] == "blocked" for e in agent.get(evaluations)))
    address = node.plug(function=LATE, slot=SPARE_SLOT)
    variables = await eventually(lambda: agent.variables("waiting"), timeout=60)
    assert variables["FPGA_PCI_ADDRESSES"] == address


@pytest.mark.parametrize(
    "line",
    [
        rf"intel/fpga/{NLB0}\[dfl-port.0\] +45 / 95 C",
        rf"{ALVEO}\[[0-9a-f:.]+\] +52 / 92 C",
        r"temperature.dfl_fme_thermal.temp1 += 97 / 95 C",
        r"power.dfl_fme_power.power1 += 25 / 66 W",
        r"link-speed.\S+ += 8 / 8 GT/s",
        r"aer-count.\S+.fatal += 0",
        r"error-bits.dfl-port.0.port_errors += 0x0",
    ],
    ids=["intel", "alveo", "temperature", "power", "link", "aer", "errors"],
)
async def test_node_status_shows_the_sensors(agent, line):
    await eventually(lambda: re.search(f"^{line} *$", agent.statistics(), re.MULTILINE))


def test_the_job_in_the_docs_is_valid(agent):
    page = (Path(__file__).parents[3] / "docs/nomad.md").read_text()
    (job,) = re.findall(r"```hcl\n(job .*?)```", page, re.DOTALL)
    (agent.folder / "docs.hcl").write_text(job)
    assert "validation successful" in agent.nomad("job", "validate", "docs.hcl")


async def test_a_reserved_card_that_changes_group_is_unhealthy_until_the_plugin_is_killed(
    agent, node
):
    agent.submit("holder", intel(BEFORE))
    await eventually(lambda: agent.variables("holder"), timeout=60)
    node.program("dfl-port.4", AFTER)
    moved = await eventually(lambda: agent.device(intel(AFTER), "dfl-port.4"), timeout=60)
    assert "run `fpgaplugin release`" in moved["HealthDescription"]
    assert not agent.would_place(intel(AFTER))

    (plugin,) = agent.plugins()
    agent.shell(f"kill -KILL {plugin}")
    await eventually(lambda: agent.would_place(intel(AFTER)), timeout=60)
    (allocation,) = agent.get("/v1/job/holder/allocations")
    assert allocation["ClientStatus"] == "running"
    assert len(agent.sockets()) == 1


async def test_a_terminated_plugin_returns_even_with_a_broken_config_file(agent):
    file = agent.folder / "fpgaplugin.yaml"
    good = file.read_text()
    file.write_text("mode: sideways")
    try:
        (plugin,) = agent.plugins()
        agent.shell(f"kill -TERM {plugin}")
        await eventually(lambda: re.search(r"\[ERROR\].*offering no device until", agent.log))
        await eventually(lambda: not agent.would_place(intel(NLB0)), timeout=60)
        await eventually(lambda: "dfl-port.0" not in agent.statistics())
    finally:
        file.write_text(good)
    await eventually(lambda: agent.would_place(intel(NLB0)), timeout=60)


async def test_the_plugin_ends_with_its_agent_and_leaves_no_socket(tmp_path):
    empty = SimulatedNode.create(tmp_path)
    with running(tmp_path, sysfs_root=empty.sysfs, dev_root=empty.dev) as agent:
        await eventually(lambda: agent.shell("grep 'no FPGA under' agent.log")[0] == 0, timeout=60)
        assert (len(agent.plugins()), len(agent.sockets())) == (1, 1)
        agent.shell("kill -KILL $agent")
        await eventually(lambda: not agent.plugins())
        assert not agent.sockets()


def test_a_bad_value_stops_the_agent_with_the_name_of_its_key(tmp_path):
    with running(tmp_path, fingerprint_period="soon") as agent:
        assert agent.shell("wait $agent")[0] == 1
        assert "fingerprint_period: 'soon' is not valid: expected a duration" in agent.log
