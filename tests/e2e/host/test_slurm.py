"""The shipped hooks under Debian's slurmctld and slurmd, on simulated cards."""

import asyncio
import re

import pytest

from fpgaplugin.sim.upkeep import memory
from tests.e2e import packages
from tests.e2e.host.machine import ALICE, BOB, DEPLOY, booted
from tests.support.waiting import eventually

SLURM_CONF = """
ClusterName=test
SlurmctldHost=host1(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/lib/slurmctld
SlurmdSpoolDir=/var/lib/slurmd
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MpiDefault=none
Include /etc/slurm/fpgaplugin/fpgaplugin.conf
NodeName=host1 NodeAddr=127.0.0.1 CPUs=4 {node}
PartitionName=all Nodes=host1 Default=YES
"""
LOOK = '#!/bin/sh\necho "$FPGA_PCI_ADDRESSES"\n'
HEALTH_CHECK = "/etc/slurm/fpgaplugin/health-check"


class Slurm:
    def __init__(self, machine):
        self.machine, self.sh = machine, machine.sh

    async def start(self, interval=3600):
        """Where a test runs the health check itself, it need not wait for Slurm to."""
        self.sh(f"mkdir -p /etc/slurm /run/munge; cp -r {DEPLOY}/slurm /etc/slurm/fpgaplugin")
        self.sh(
            f"sed -i 's/Interval=30/Interval={interval}/' /etc/slurm/fpgaplugin/fpgaplugin.conf"
        )
        self.sh("fpgaplugin slurm gres >/etc/slurm/gres.conf; mungekey --create --force")
        # As Debian's alternatives would. Slurm ignores Gres= unless its programs have these names.
        self.sh("for x in slurmctld slurmd slurmstepd; do ln -sf $x-wlm /usr/sbin/$x; done")
        self.sh("mkdir /var/lib/slurmd /var/lib/slurmctld /var/lib/munge /var/log/munge")
        node = self.sh("fpgaplugin slurm node")
        self.machine.write("/etc/slurm/slurm.conf", SLURM_CONF.format(node=node))
        self.machine.write("/run/look", LOOK)
        self.sh("chmod +x /run/look; munged --force")
        self.machine.start("slurmctld", "slurmctld -D")
        await eventually(lambda: self.machine.attempt("scontrol ping").returncode == 0)
        self.start_slurmd()
        await self.becomes("idle none")

    def start_slurmd(self):
        self.machine.start("slurmd", "slurmd -D")

    def state(self):
        return self.sh("sinfo -h -o '%T %E'").strip()

    async def becomes(self, pattern, *, checking=False):
        async def is_so():
            await asyncio.sleep(0.2)  # each look starts a process or two
            if checking:
                self.machine.attempt(HEALTH_CHECK)
            return re.match(pattern, self.state())

        await eventually(is_so, timeout=60)

    async def check(self, pattern):
        """Run the health check until it leaves the node in this state."""
        await self.becomes(pattern, checking=True)

    def look(self, flags, user=ALICE):
        """The cards that a job is told of."""
        return self.sh(f"srun --quiet {flags} /run/look", user).strip()


@pytest.fixture
def slurm():
    with booted(packages.layer("slurmctld", "slurmd", "slurm-client", "munge")) as machine:
        yield Slurm(machine)


async def test_a_job_gets_the_card_that_slurm_chose_and_gets_it_clean(slurm):
    machine = slurm.machine
    alveo, intel = machine.node.plug("xrt"), machine.node.plug(ports=2)
    other = machine.node.plug("xrt")
    await machine.serve(mode="region", clean="wipe")
    await slurm.start()
    kinds = dict(
        re.findall(r"Type=(\S+) (File|MultipleFiles)", slurm.sh("cat /etc/slurm/gres.conf"))
    )
    as_alveo, as_intel = (f"--gres=fpga:{k}:1" for k in sorted(kinds, key=kinds.get))

    # A job that another submits inherits its variables, but not its card.
    theirs = "FPGA_DEVICE_IDS=a.0,b:1 FPGA_DEVICE_A_0=x FPGA_DEVICE_B_1=y FPGA_CDI_FLAGS=z"
    inherited = slurm.sh(f"{theirs} FPGA_DEVICE_PART=own srun env | grep ^FPGA_", ALICE)
    assert inherited == "FPGA_DEVICE_PART=own\n"
    assert slurm.look(f"{as_intel} --constraint=fpga_intel") == intel

    job = slurm.sh(f"sbatch --parsable -o /dev/null {as_alveo} --wrap 'sleep 600'", ALICE).strip()
    await eventually(machine.path(f"/run/fpgaplugin.jobs/{job}").exists)
    assert slurm.look(as_alveo, BOB) == other
    holder = {"namespace": "games", "pod": f"job-{job}", "container": "slurm"}
    assert machine.devices()[alveo]["holders"] == [holder]

    # Its epilog finds no daemon. A simulated reset would die with the daemon, so that ends first.
    await eventually(lambda: f"cleaned {other}" in machine.log("fpgaplugin").partition("job-4")[2])
    memory(machine.node, alveo).write_bytes(b"secret")
    await machine.stop("fpgaplugin", "KILL")
    slurm.sh(f"scancel {job}")
    await slurm.check("drained fpgaplugin: no daemon answers")
    await machine.serve(mode="region", clean="wipe")
    await slurm.check("idle.? none")
    assert (slurm.look(as_alveo, BOB), memory(machine.node, alveo).read_bytes()) == (alveo, b"")

    slurm.sh("mkdir -m 777 /run/out")
    slurm.sh(f"sbatch --array=1-2 -o /run/out/%a {as_alveo} --wrap '/run/look; sleep 600'", ALICE)
    outputs = [machine.path(f"/run/out/{task}") for task in (1, 2)]
    await eventually(lambda: all(path.exists() and path.read_text() for path in outputs))
    assert {path.read_text().split()[0] for path in outputs} == {alveo, other}


async def test_slurm_drains_the_node_while_a_card_is_hot(slurm):
    card = slurm.machine.node.plug()
    await slurm.machine.serve()
    await slurm.start(interval=4)

    slurm.machine.node.fault(card, "hot")
    await slurm.becomes("drained fpgaplugin: dfl-port.0 is overheated")
    slurm.machine.node.heal(card)
    await slurm.becomes("idle none")


async def test_a_persons_drain_stays_and_renumbered_cards_are_followed(slurm):
    machine, cards = slurm.machine, slurm.machine.node
    first, second = cards.plug(slot=0), cards.plug(slot=1)
    await machine.serve()
    await slurm.start()

    slurm.sh("scontrol update NodeName=host1 State=DRAIN Reason=fans")
    for fault, status in (("hot", 1), (None, 0)):
        cards.fault(second, fault)
        await eventually(lambda s=status: machine.attempt(HEALTH_CHECK).returncode == s)
        assert slurm.state() == "drained fans"
    slurm.sh("scontrol update NodeName=host1 State=RESUME")

    # The two swap numbers. Slurm's first device is a file, and that is now the other card's.
    assert slurm.look("--gres=fpga:1") == first
    cards.unplug(first), cards.unplug(second), cards.plug(slot=1), cards.plug(slot=0)
    await eventually(lambda: machine.attempt(HEALTH_CHECK).returncode == 0)
    assert slurm.look("--gres=fpga:1") == second

    # One comes back under a number that gres.conf does not have.
    cards.unplug(first)
    await slurm.check("drained fpgaplugin: ")
    spare = cards.plug(slot=2)
    cards.plug(slot=0), cards.unplug(spare)
    await eventually(lambda: {"dfl-port.1", "dfl-port.2"} & {*machine.devices()} == {"dfl-port.2"})
    await slurm.check("idle.? none")
    assert sorted(slurm.look("--gres=fpga:2").split(",")) == [first, second]

    # Where Slurm confines jobs by those files, it has to learn the new ones.
    machine.write("/etc/slurm/cgroup.conf", "ConstrainDevices=yes\n")
    await slurm.check(r"drained fpgaplugin: \S+dfl-port.1 is no device")
    slurm.sh("rm /etc/slurm/cgroup.conf")
    slurm.sh("fpgaplugin slurm gres >/etc/slurm/gres.conf")
    await slurm.check("drained fpgaplugin: .* has changed since slurmd started")
    await machine.stop("slurmd")
    slurm.start_slurmd()
    await slurm.check("idle.? none")
    assert sorted(slurm.look("--gres=fpga:2").split(",")) == [first, second]


async def test_a_job_never_starts_on_a_card_that_failed_since_the_last_check(slurm):
    machine = slurm.machine
    card = machine.node.plug()
    await machine.serve()
    await slurm.start()

    machine.node.fault(card, "hot")
    job = slurm.sh("sbatch --parsable -o /run/out --gres=fpga:1 /run/look").strip()
    await slurm.becomes("drained fpgaplugin: .*overheated")
    await eventually(lambda: slurm.sh(f"squeue -h -j {job} -o %T") == "PENDING\n")
    assert not machine.path("/run/out").exists()

    machine.node.heal(card)
    await slurm.check("idle.? none")
    assert "held" not in slurm.sh(f"squeue -h -j {job} -o %r").lower()

    # A comment that reads like the line which says what the job was given.
    machine.write("/run/comment", "x\n     Nodes=host1 CPU_IDs=0 Mem=0 GRES=\nx")
    slurm.sh(f"scancel {job}")
    refused = machine.attempt('srun --comment "$(cat /run/comment)" --gres=fpga:1 /run/look', ALICE)
    assert (refused.returncode != 0, refused.stdout) == (True, "")
    await slurm.becomes("drain.* fpgaplugin: job .* was cancelled")
