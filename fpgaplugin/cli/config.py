"""``fpgaplugin config``"""

import sys

import click
from attrs import evolve

from fpgaplugin.cli import options
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.advice import warnings_about
from fpgaplugin.text import printable


@click.group()
def config() -> None:
    """Check a config file before it reaches a node."""


@config.command()
@click.argument("file", required=False)
@click.option("--strict", is_flag=True, help="End with status 1 if there is a warning.")
@options.settings(*options.EVERYTHING)
def check(sources: Sources, file: str | None, strict: bool) -> None:
    """Read FILE, with the flags and variables, as the daemon would. It needs no card or cluster.

    FILE is - for standard input, and by default that of --config. The status is 2 for a mistake.
    """
    if file is not None:
        path = "/dev/stdin" if file == "-" else file
        sources = evolve(sources, flags={**sources.flags, "config": path})
    if sources.file is None:
        raise ConfigError("name the file to check, or - for standard input")
    loaded = sources.load()
    from fpgaplugin.daemon import require_servable

    require_servable(evolve(loaded, node_name=loaded.node_name or "any"))  # each node has its own
    warnings = [*warnings_about(loaded)]
    for warning in warnings:
        click.echo(printable(f"fpgaplugin: warning: {warning}"), err=True)
    click.echo(printable(f"{sources.file} is valid"))
    sys.exit(1 if strict and warnings else 0)
