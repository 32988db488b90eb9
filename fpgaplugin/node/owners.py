"""Whether the process that has a lease is still there. All of it blocks."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from fpgaplugin.boot import this_boot
from fpgaplugin.drivers.linux import sysfs, users
from fpgaplugin.node.grant import container_path
from fpgaplugin.node.lease import Lease, Owner

# Of /proc/PID/stat, counted from the one after the name. See proc_pid_stat(5).
_STATE, _THREADS, _STARTED = 0, 17, 19


def _pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def _started(pid: int) -> int | None:
    """None if it has ended. Raises OSError if that cannot be told."""
    try:
        # The name is the process's own choice, and can hold anything.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    # A process reads as a zombie as soon as its first thread has ended.
    has_ended = fields[_STATE] in (b"Z", b"X") and int(fields[_THREADS]) <= 1
    return None if has_ended else int(fields[_STARTED])


def of_process(pid: int) -> Owner | None:
    """None if no such process can be seen. Raises OSError."""
    if (started := _started(pid)) is None:
        return None
    return Owner(boot=this_boot(), pid_namespace=_pid_namespace(), pid=pid, started=started)


def of_job(job: str) -> Owner:
    return Owner(boot=this_boot(), job=job)


def _is_in_a_container_with(pid: int, nodes: Iterable[str], dev_root: Path) -> bool:
    root = f"/proc/{pid}/root"
    for name in nodes:
        with suppress(OSError):
            ours, theirs = os.stat(dev_root / name), os.stat(root + container_path(name))
            has_own_dev = os.stat(f"{root}/dev").st_dev != os.stat(dev_root).st_dev
            if has_own_dev and ours.st_rdev == theirs.st_rdev:
                return True
    return False


def _is_survived(owner: Owner, nodes: Collection[str], dev_root: Path) -> bool:
    """A container outlives the client that started it, and need not have opened its card yet."""
    everyone = map(int, filter(str.isdecimal, sysfs.listing("/proc")))
    later = {pid for pid in everyone if (_started(pid) or 0) >= owner.started}
    enclosed = any(_is_in_a_container_with(pid, nodes, dev_root) for pid in later)
    return enclosed or bool(users.of(dev_root / name for name in nodes))


def departed(leases: Iterable[Lease], dev_root: Path) -> tuple[list[Lease], list[Lease]]:
    """Of the leases whose owners have gone: those that are over, and those with survivors."""
    ended: list[Lease] = []
    survived: list[Lease] = []
    for lease in leases:
        owner = lease.owner
        assert owner
        with suppress(OSError):  # which is no evidence of an end
            if owner.boot != this_boot():
                ended.append(lease)
            elif owner.pid_namespace == _pid_namespace() and _started(owner.pid) != owner.started:
                (survived if _is_survived(owner, lease.nodes, dev_root) else ended).append(lease)
    return ended, survived
