"""``fpgaplugin slurm``"""

import functools
import os
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from fpgaplugin.cli import options
from fpgaplugin.cli.run import connect
from fpgaplugin.cli.visit import Visit, say
from fpgaplugin.config import Sources
from fpgaplugin.control.client import CommandError
from fpgaplugin.frontends.host import gres_conf
from fpgaplugin.frontends.host.controller import Controller
from fpgaplugin.frontends.host.hooks import FAILURES, Hooks
from fpgaplugin.frontends.host.requests import Stock
from fpgaplugin.text import printable

# In seconds, for a daemon that is restarting.
_PATIENCE = 10.0

_node = click.option(
    "--node",
    metavar="NAME",
    envvar="SLURMD_NODENAME",
    default=lambda: socket.gethostname().partition(".")[0],
    help="This node's name in Slurm; by default, its short host name.",
)
_job = click.option("--job", type=int, envvar="SLURM_JOB_ID", required=True, show_envvar=True)


@click.group()
def slurm() -> None:
    """Give FPGAs to Slurm's jobs."""


def _stock(sources: Sources) -> Stock:
    """Only the daemon knows what its own config makes of the cards."""
    with options.failing_on(CommandError), closing(connect(Visit(sources).run_socket())) as node:
        stock = node.ask(Stock, "stock")
    for note in stock.left_out:
        say(note)
    if not stock.gres:
        raise click.ClickException("this host offers no FPGA; `fpgaplugin doctor` says why")
    return stock


@slurm.command()
@_node
@options.settings("run-socket")
def gres(sources: Sources, node: str) -> None:
    """Print this node's lines for gres.conf."""
    for line in gres_conf.render(node, _stock(sources)):
        click.echo(printable(line))


@slurm.command("node")
@options.settings("run-socket")
def node_settings(sources: Sources) -> None:
    """Print the Gres and Features for this node's line in slurm.conf."""
    click.echo(gres_conf.node_settings(_stock(sources)))


def _hook(command: Callable[..., None]) -> options.Command:
    """The command receives :class:`Hooks`."""

    @_node
    @click.option(
        "--gres-conf",
        "file",
        type=click.Path(path_type=Path),
        default=lambda: Path(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf").with_name(
            "gres.conf"
        ),
        help="By default, the one beside $SLURM_CONF or in /etc/slurm.",
    )
    @options.settings("run-socket")
    @functools.wraps(command)
    def with_hooks(sources: Sources, node: str, file: Path, **arguments: Any) -> None:
        path = Visit(sources).run_socket()
        hooks = Hooks(
            controller=Controller(node),
            connect=functools.partial(connect, path, _PATIENCE),
            gres_conf=file,
            folder=path.with_suffix(".jobs"),
        )
        with options.failing_on(*FAILURES):
            command(hooks, **arguments)

    return with_hooks


@slurm.command()
@_job
@click.option("--uid", type=int, envvar="SLURM_JOB_UID", required=True, show_envvar=True)
@_hook
def prolog(hooks: Hooks, job: int, uid: int) -> None:
    """Lease and clean the FPGAs that Slurm has given a job."""
    hooks.prolog(job, uid)


@slurm.command()
@_job
@_hook
def epilog(hooks: Hooks, job: int) -> None:
    """End a job's leases."""
    hooks.epilog(job)


@slurm.command("health-check")
@_hook
def health_check(hooks: Hooks) -> None:
    """Drain the node while one of its FPGAs is unfit, and bring it back afterwards."""
    hooks.check_health()
