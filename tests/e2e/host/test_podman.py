"""``fpgaplugin run`` with Debian's Podman, real users and the systemd unit, on simulated cards."""

import pytest

from fpgaplugin.sim.upkeep import memory
from tests.e2e import packages
from tests.e2e.host.machine import ALICE, STRANGER, UNIT, booted
from tests.support.waiting import eventually

CONTAINERS_CONF = """
[containers]
netns = "none"
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""
MAKE_IMAGE = """
for program in /bin/sh /bin/sleep; do echo $program; ldd $program | grep -o '/[^ ]*'; done |
    sort -u | tar -chT - | podman import - image
"""


def in_container(command, flags=""):
    """The line that docs/host.md shows."""
    podman = f'exec podman run --rm {flags} $FPGA_CDI_FLAGS --env "FPGA_*" image {command}'
    return f"fpgaplugin run -- sh -c '{podman}'"


@pytest.fixture
def machine():
    with booted(packages.layer("podman", "runc")) as machine:
        machine.write("/etc/containers/containers.conf", CONTAINERS_CONF)
        storage = 'driver = "vfs"\ngraphroot = "/var/lib/containers"\nrunroot = "/run/containers"'
        machine.write("/etc/containers/storage.conf", f"[storage]\n{storage}\n")
        yield machine


async def test_a_container_keeps_its_card_for_as_long_as_it_runs(machine):
    machine.sh(MAKE_IMAGE)
    hot, cordoned, card = (machine.node.plug("xrt") for _ in range(3))
    machine.node.fault(hot, "hot")
    await machine.serve(clean="wipe")
    machine.sh(f"fpgaplugin cordon {cordoned}")

    look = r'sh -c "echo \$FPGA_DEVICE_IDS \$FPGA_DEVICE_NODES /dev/dri/*"'
    assert machine.sh(in_container(look)).split() == [card, *["/dev/dri/renderD130"] * 2]

    machine.start("client", in_container("sleep 600", "--name tenant"))
    await eventually(lambda: "tenant" in machine.sh("podman ps"))
    memory(machine.node, card).write_bytes(b"secret")
    await machine.stop("client", "KILL")
    await machine.stop("fpgaplugin", "KILL")
    await machine.serve(clean="wipe")
    refused = machine.attempt("fpgaplugin run true")
    assert (refused.returncode, "has the card runs on" in refused.stderr) == (1, True)

    machine.start("next", "fpgaplugin run --wait printenv FPGA_DEVICE_IDS")
    await eventually(lambda: "waiting" in machine.log("next"))
    assert memory(machine.node, card).read_bytes() == b"secret"
    machine.sh("podman kill tenant")
    await eventually(lambda: machine.log("next").endswith(f"\n{card}\n"))
    assert memory(machine.node, card).read_bytes() == b""


async def test_a_user_may_run_and_look_and_no_more(machine):
    card = machine.node.plug("xrt")
    await machine.serve()

    assert "games/pid-" in machine.sh("fpgaplugin run fpgaplugin list", ALICE)
    assert "--run-group" in machine.attempt("fpgaplugin run true", STRANGER).stderr
    for command in ("cordon", "release", "clean --clean reset"):
        assert (
            "only the administrator"
            in machine.attempt(f"fpgaplugin {command} {card}", ALICE).stderr
        )
    assert machine.sh("fpgaplugin run printenv FPGA_DEVICE_IDS", ALICE) == f"{card}\n"


def test_systemd_accepts_the_unit(machine):
    packages.system("systemd")

    verdict = machine.attempt(f"systemd-analyze verify {UNIT}")

    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
