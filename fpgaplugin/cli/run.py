"""``fpgaplugin run``"""

import os
import re
import shutil
import signal
import time
from contextlib import closing
from pathlib import Path

import click
from attrs import asdict

from fpgaplugin.cli import options
from fpgaplugin.cli.visit import Visit, say
from fpgaplugin.config import Sources
from fpgaplugin.control import address
from fpgaplugin.control.client import Client, CommandError, HungUp
from fpgaplugin.frontends.host.requests import Progress, Wish
from fpgaplugin.text import quoted

_RETRY_INTERVAL = 0.2
_CONNECT_PATIENCE = 5.0
# In seconds, for a daemon that is restarting.
_RESTART_PATIENCE = 30.0
# As in a shell.
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127
# A grant leaves out those that its devices lack. One from an outer command or job would stand in.
_FACTS = re.compile(rb"FPGA_(PCI_ADDRESSES|MODELS|INTERFACE_IDS|FUNCTION_IDS|DRIVER_VERSION)")


def connect(path: Path, within: float = 0.0) -> Client:
    """Raises CommandError."""
    deadline = time.monotonic() + within
    while True:
        try:
            return Client(address.connect(path, _CONNECT_PATIENCE))
        except PermissionError:
            raise CommandError(
                f"this user may not use {path}; ask to join the daemon's --run-group"
            ) from None
        except OSError as error:
            if time.monotonic() >= deadline:
                raise CommandError(
                    f"no daemon answers at {path} ({error.strerror or error}); "
                    "start `fpgaplugin serve --api host`"
                ) from None
        time.sleep(_RETRY_INTERVAL)


def _lease(path: Path, wish: Wish, program: str) -> dict[str, str]:
    patience = 0.0
    while True:
        try:
            with closing(connect(path, patience)) as node:
                for progress in node.follow(Progress, "run", wish=asdict(wish), program=program):
                    if progress.variables:
                        return progress.variables
                    say(f"waiting: {progress.waiting}")
        except HungUp as error:
            if not wish.wait:
                raise
            say(f"waiting: {error}")
            patience = _RESTART_PATIENCE
            time.sleep(_RETRY_INTERVAL)


def _environment_as_given() -> dict[bytes, bytes]:
    """``os.environ`` has what Python and this program have added."""
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    return {name: value for name, _, value in entries if name and not _FACTS.fullmatch(name)}


def _unrunnable(program: str, why: str, status: int) -> SystemExit:
    say(f"cannot run {quoted(program)}: {why}")
    return SystemExit(status)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--resource", metavar="NAME", help="As `list` shows it, or a glob; any by default.")
@click.option("--function", metavar="F", help="Have this function loaded, by its name or ID.")
@click.option(
    "--count", metavar="N", type=click.IntRange(min=1), default=1, help="How many devices."
)
@click.option("--wait", is_flag=True, help="If too few are free, wait instead of failing.")
@options.settings("run-socket")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    sources: Sources,
    resource: str | None,
    function: str | None,
    count: int,
    wait: bool,
    command: tuple[str, ...],
) -> None:
    """Run a command with FPGAs of its own.

    It gets the closest healthy free devices, cleaned and programmed, and finds them in the FPGA_*
    variables. They are its own until it ends. The daemon needs `--api host`.
    """
    for flag, value in {"--resource": resource, "--function": function}.items():
        if value is not None and not value.strip():  # as from a variable that is not set
            raise click.UsageError(f"{flag} is empty")
    program = command[0]
    if not shutil.which(program):  # before any wait, and before a card is made dirty
        if os.sep in program and os.path.exists(program):
            raise _unrunnable(program, "it is not an executable file", _CANNOT_EXECUTE)
        raise _unrunnable(program, "no such command", _NOT_FOUND)
    wish = Wish(resource=resource, function=function, count=count, wait=wait)
    with options.failing_on(CommandError):
        variables = _lease(Visit(sources).run_socket(), wish, program)
    given = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    # This process becomes the command, so no go-between can be killed apart from it.
    try:
        os.execvpe(program, command, _environment_as_given() | given)
    except OSError as error:
        raise _unrunnable(program, str(error.strerror), _CANNOT_EXECUTE) from None
