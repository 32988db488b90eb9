"""What Slurm's controller knows of one node, through its own commands. It blocks."""

import re
import subprocess

from attrs import frozen

from fpgaplugin.frontends.host.requests import NAME
from fpgaplugin.text import printable

#: Begins the reason of each drain of ours, so that a person's is never lifted.
MARK = "fpgaplugin: "
_REASON_LIMIT = 300
# Slurm kills a health check after 60 s.
_PATIENCE = 20.0


class SlurmError(Exception):
    pass


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise SlurmError(f"`{' '.join(command[:3])}` failed: {done.stderr or done.stdout}")
    return done.stdout


def expand(names: str) -> list[str]:
    return (
        _ask("scontrol", "show", "hostnames", names).split() if "[" in names else names.split(",")
    )


def _field(text: str, pattern: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""


@frozen(kw_only=True)
class NodeState:
    #: The types of its FPGAs, in the order in which Slurm numbers them. Empty if it has none.
    types: tuple[str, ...]
    slurmd_started: str
    is_drained: bool
    reason: str

    @property
    def is_ours(self) -> bool:
        return self.reason.startswith(MARK)


@frozen
class Controller:
    """Its methods raise SlurmError."""

    node: str

    def state(self) -> NodeState:
        text = _ask("scontrol", "show", "node", self.node)
        entries = re.sub(r"\(.*?\)", "", _field(text, r"^ +Gres=(\S*)")).lower().split(",")
        ours = [parts for entry in entries if (parts := entry.split(":"))[0] == NAME]
        return NodeState(
            types=tuple(parts[1] if len(parts) > 2 else "" for parts in ours),
            slurmd_started=_field(text, r"\bSlurmdStartTime=(\S+)"),
            is_drained="DRAIN" in _field(text, r"^ +State=(\S+)"),
            # Slurm adds who gave the reason, and when.
            reason=_field(text, r"^ +Reason=(.*?)( \[[^][]*\])?$"),
        )

    def jobs(self) -> dict[int, str]:
        """Those on the node, even if suspended or completing, each with a name of its own.

        A job's number can also stand for a whole array or heterogeneous job. ``7_2`` cannot.
        """
        states = "--states=CONFIGURING,RUNNING,SUSPENDED,STOPPED,COMPLETING,SIGNALING,RESIZING"
        listed = _ask("squeue", "--all", "-h", "--format=%A %i", states, f"--nodelist={self.node}")
        return {int(number): name for number, name in map(str.split, listed.splitlines())}

    def indices(self, number: int) -> list[int]:
        """Which of the node's FPGAs a job has. Slurm tells a prolog that only of GPUs."""
        job = self.jobs().get(number, str(number))
        text = _ask("scontrol", "--details", "show", "job", job)
        places = re.findall(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)$", text, re.MULTILINE)
        here = [gres for nodes, gres in places if self.node in expand(nodes)]
        # A job's name or comment can hold line breaks, and so such a line of its owner's making.
        if len(here) > 1:
            _ask("scancel", job)  # or it would be requeued, and drain one node after another
            raise SlurmError(f"job {job} was cancelled: its own text imitates scontrol's")
        if not here:
            raise SlurmError(f"scontrol does not say what job {job} has on this node")
        spans = ",".join(re.findall(rf"(?:^|,){NAME}(?::[^(]*)?\(IDX:([\d,-]+)\)", here[0]))
        ends = (span.split("-") for span in spans.split(",") if span)
        return [index for each in ends for index in range(int(each[0]), int(each[-1]) + 1)]

    def drain(self, why: str) -> None:
        """A node that is out for another reason keeps that reason."""
        state, reason = self.state(), (MARK + printable(why).replace('"', "'"))[:_REASON_LIMIT]
        if not state.reason or (state.is_ours and (state.reason != reason or not state.is_drained)):
            _ask("scontrol", "update", f"NodeName={self.node}", "State=DRAIN", f"Reason={reason}")

    def undrain(self) -> None:
        if (state := self.state()).is_ours and state.is_drained:
            _ask("scontrol", "update", f"NodeName={self.node}", "State=UNDRAIN")
