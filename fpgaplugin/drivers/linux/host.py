"""The machine as an operation sees it: its sysfs, its nodes, and the programs installed on it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.text import printable

_PATH = "/opt/xilinx/xrt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OUTPUT_LIMIT = 4096
_QUOTED_LINES = 3
# The statuses with which timeout and chroot say that they could not start a program.
_NOT_STARTED = (125, 126, 127)


def script(path: Path) -> list[str]:
    """The command that runs one of our own programs, which need only the standard library."""
    return [sys.executable, "-I", "-S", str(path)]


@frozen(kw_only=True)
class Outcome:
    #: None if it was killed at its time limit.
    status: int | None
    #: The end of what it wrote, to either stream.
    output: str

    @property
    def started(self) -> bool:
        return self.status not in _NOT_STARTED

    @property
    def last_words(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        return printable(" ".join(lines[-_QUOTED_LINES:]))[-400:]


@frozen(kw_only=True)
class Host:
    discovery: Discovery = field(factory=Discovery)
    #: Where this process sees the host's root, if programs are to run there.
    root: Path | None = None
    #: Descriptors that every program inherits. A card's lock is among them, so that the card stays
    #: locked while a program that has outlived us is at work on it.
    locks: tuple[int, ...] = ()

    def run(
        self,
        command: Sequence[str],
        seconds: float,
        *,
        variables: Mapping[str, str] | None = None,
        files: Sequence[int] = (),
        prelude: Sequence[str] = (),
    ) -> Outcome:
        """Run a program, with no shell and none of our own variables. It inherits ``files``.

        ``prelude`` is a command under our own root, which prepares the process and runs the rest.
        """
        # The limit is timeout's to enforce, so that it holds even if this process is killed.
        wrappers = ["timeout", "--signal=KILL", f"{seconds:f}", *prelude]
        wrappers += ["chroot", "--", str(self.root)] if self.root else []
        path = _PATH if self.root else f"{os.environ.get('PATH', os.defpath)}:{_PATH}"
        with open(os.memfd_create("output"), "w+b") as output:
            with subprocess.Popen(
                [*wrappers, *command],
                env={"PATH": path, "HOME": "/tmp", **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(*self.locks, *files),
                process_group=0,
            ) as process:
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                with suppress(ProcessLookupError):  # nothing that it started may go on working
                    os.killpg(process.pid, signal.SIGKILL)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_LIMIT))
            status = None if process.returncode == -signal.SIGKILL else process.returncode
            return Outcome(status=status, output=output.read().decode(errors="replace"))
