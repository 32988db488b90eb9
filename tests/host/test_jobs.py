import asyncio
import subprocess
from pathlib import Path

import pytest
from attrs import asdict

from fpgaplugin.config import ConfigError
from fpgaplugin.control.desk import Refusal
from fpgaplugin.frontends.host import gres_conf, renumbering
from fpgaplugin.frontends.host.requests import Gres, gres_type
from fpgaplugin.sim import NLB0, NLB3
from tests.support.waiting import eventually

PORT = [{"type": f"fpga-{NLB0}", "files": ["/dev/dfl-port.0"]}]


async def says(host, text):
    async def found():
        return text in "".join(await host.ask("obstacles", gres=PORT))

    await eventually(found)


async def test_a_jobs_lease_outlasts_a_restart_and_ends_with_its_epilog(node, hosting, command):
    node.plug()
    async with hosting() as host:
        await host.ask("begin_job", job=7, uid=0, gres=PORT)
    async with hosting() as host:
        assert (await host.ask("jobs"), await host.ask("obstacles", gres=PORT)) == ([7], [])
        with pytest.raises(Refusal, match="held by root/job-7"):
            await host.run(command())
        await host.ask("end_job", job=7)
        await host.run(command())
        await says(host, "dfl-port.0 is held by")
        with pytest.raises(Refusal, match="is held by"):
            await host.ask("begin_job", job=8, uid=0, gres=PORT)


async def test_whatever_slurm_could_wrongly_hand_out_is_an_obstacle(node, hosting):
    card = node.plug()
    async with hosting() as host:
        node.fault(card, "hot")
        await says(host, "overheated")
        node.heal(card), node.program(card, NLB3)
        await says(host, f"is now of type fpga-{NLB3}")
        node.unplug(card)
        await says(host, "has gone or was renumbered")


async def test_a_card_that_has_lost_its_nodes_is_not_said_to_be_renumbered(node, hosting):
    card = node.plug("xrt")
    async with hosting() as host:
        gres = [*map(asdict, (await host.ask("stock")).gres)]
        node.fault(card, "resetting")
        (obstacle,) = await eventually(lambda: host.ask("obstacles", gres=gres))
    assert "is resetting" in obstacle


async def test_a_job_may_reset_its_own_card_without_draining_the_node(node, hosting):
    def reasons():
        return [d.fault and d.fault.reason for d in host.served.snapshot().offer.devices()]

    own, other = node.plug("xrt"), node.plug("xrt")
    async with hosting() as host:
        gres = [*map(asdict, (await host.ask("stock")).gres)]
        await host.ask("begin_job", job=7, uid=0, gres=gres[:1])
        node.fault(own, "resetting"), node.unplug(other)
        await eventually(lambda: reasons() == ["resetting"])
        assert await host.ask("obstacles", gres=gres[:1]) == []
        assert await host.ask("obstacles", gres=gres[1:]) != []
        await host.ask("end_job", job=7)
        assert await host.ask("obstacles", gres=gres[:1]) != []


def test_gres_conf_is_read_as_slurm_would(root):
    (root / "gres.conf").write_bytes(
        b"\xef\xbb\xbf# cards\r\nName=gpu File=/dev/nvidia0\r\nInclude more.conf\r\n"
        b'nodename=a,b name=FPGA Type=U55C \\\r\n File="/dev/x,/dev/y" # two\r\n'
        b"NodeName=c Name=fpga File=/dev/z\r\n"
    )
    (root / "more.conf").write_text("Name=fpga MultipleFiles=/dev/p,/dev/q")

    assert gres_conf.read(root / "gres.conf", "b", lambda names: names.split(",")) == [
        Gres("", ("/dev/p", "/dev/q")),
        Gres("u55c", ("/dev/x",)),
        Gres("u55c", ("/dev/y",)),
    ]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("Name=fpga Count=2", "no File"),
        ("Include gres.conf", "deep"),
        ("Include no", "cannot read"),
    ],
)
def test_a_gres_conf_that_cannot_be_followed_is_refused(root, text, why):
    (root / "gres.conf").write_text(text)
    with pytest.raises(ConfigError, match=why):
        gres_conf.read(root / "gres.conf", "a", str.split)


def test_a_type_is_never_a_count_or_an_expression():
    assert [*map(gres_type, ["example.com/U55C:a&b", "amd.com/5004-0"])] == [
        "u55c_a_b",
        "fpga_5004-0",
    ]


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ({"a": "x0", "b": "x2"}, "x0 x2"),
        ({"a": "x1", "b": "x0"}, "x0 x1"),
        ({"a": "x2", "b": "x0"}, "x0 x2"),
        ({"b": "x2", "a": "x3"}, "x3 x2"),
        ({"a": "x2", "b": "x3", "other": "y0"}, "x2 x3"),
        ({"a": "x0", "kept back": "x2"}, "x0 x1"),
        ({"a": "x0", "b": "y2"}, "x0 x1"),
        ({"a": "x2"}, "x2 x1"),
    ],
)
def test_a_line_follows_only_a_card_of_its_type_that_slurm_has_had(present, expected):
    def gres(text):
        return Gres(text[0], (text[1],))

    listed = [gres("x0"), gres("x1")]
    _, before = renumbering.follow(listed, dict(zip("ab", listed, strict=True)), {})
    now, _ = renumbering.follow(listed, {k: gres(its) for k, its in present.items()}, before)
    assert now == [*map(gres, expected.split())]


@pytest.mark.parametrize(
    ("text", "confined"),
    [(None, False), ("#ConstrainDevices=yes", False), ("constraindevices=YES\r\n", True)],
)
def test_cgroup_conf_says_whether_jobs_are_tied_to_their_files(root, text, confined):
    if text:
        (root / "cgroup.conf").write_text(text)
    assert gres_conf.confines_jobs(root / "gres.conf") == confined


async def test_a_job_keeps_no_variable_of_the_job_that_submitted_it(node, hosting, command):
    node.plug(), node.plug("xrt")
    async with hosting() as host:
        inherited = await host.run(command(), count=2)
    script = Path(__file__).parents[2] / "deploy/slurm/task-prolog"
    environ = inherited | {"SLURM_JOB_ID": "none", "FPGA_DEVICE_PART": "the user's own"}
    said = await asyncio.to_thread(subprocess.check_output, [script], env=environ, text=True)
    unset = {line.removeprefix("unset ") for line in said.splitlines()}
    assert environ.keys() - unset == {"SLURM_JOB_ID", "FPGA_DEVICE_PART"}
