"""A private machine for one run: its own mounts and network, and a folder in memory."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_INSIDE = "BENCHMARK_SANDBOX"
_SCRIPT = f'ip link set lo up; export {_INSIDE}=$(readlink /proc/self/ns/mnt); exec "$@"'
#: Runs the command that follows it in new namespaces. It needs no root.
COMMAND = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", _SCRIPT, "sh"]


def enter():
    """Start this program again in new namespaces, unless it is in them already."""
    if os.environ.get(_INSIDE) != os.readlink("/proc/self/ns/mnt"):
        os.execvp(COMMAND[0], [*COMMAND, sys.executable, *sys.orig_argv[1:]])


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


@contextmanager
def memory_folder():
    with tempfile.TemporaryDirectory(prefix="fp-", dir="/tmp") as folder:
        mount("-t", "tmpfs", "none", folder)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def status(pid, field):
    """A number from /proc/PID/status, such as VmRSS (in KiB) or Threads."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def cpu_seconds(pid):
    # The ID of a process's CPU clock, which counts in nanoseconds where /proc counts in ticks.
    return time.clock_gettime(~pid << 3 | 2)
