"""``fpgaplugin snapshot``, and the ``--snapshot`` flag of the commands that can read one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from attrs import evolve

from fpgaplugin import __version__
from fpgaplugin.cli import options
from fpgaplugin.cli.visit import Visit
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.control.client import Client, CommandError

option = click.option(
    "--snapshot",
    "snapshot_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Look at what `fpgaplugin snapshot` wrote, instead of this node.",
)


@contextmanager
def looking_at(file: Path, config: Config) -> Iterator[Config]:
    """The settings under which a snapshot stands in for all of this machine."""
    import tempfile

    from fpgaplugin.sim import manifest

    with tempfile.TemporaryDirectory(prefix="fpgaplugin-") as name:
        folder = Path(name)
        try:
            manifest.load(file, folder)
        except manifest.ManifestError as error:
            raise ConfigError(str(error)) from None
        yield evolve(
            config,
            sysfs_root=folder / "sys",
            dev_root=folder / "dev",
            state_dir=None,
            pod_resources_socket=False,
        )


@contextmanager
def node_or_replay(visit: Visit, file: Path | None) -> Iterator[Client]:
    if file is None:
        with visit.node() as node:
            yield node
        return
    with (
        looking_at(file, visit.config) as config,
        options.failing_on(CommandError),
        visit.here(replay=config) as node,
    ):
        yield node


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@options.settings("sysfs-root", "dev-root")
def snapshot(sources: Sources, file: str) -> None:
    """Record this node's FPGAs as text, for a bug report.

    It goes to FILE, or to standard output. Serial numbers are masked, and no card is disturbed.
    `list --snapshot`, `doctor --snapshot` and `simulate load` read it.
    """
    import asyncio

    from fpgaplugin.diagnosis.recording import record
    from fpgaplugin.sim import manifest

    config = sources.load()
    config.require_sysfs()
    entries = asyncio.run(record(config.discovery))
    comment = f"Taken by fpgaplugin {__version__} on Linux {os.uname().release}."
    text = manifest.render(entries, comment)
    with options.failing_on(OSError), click.open_file(file, "w") as output:
        output.write(text)
        output.flush()
    with options.failing_on(manifest.ManifestError):  # said now, while the node is at hand
        manifest.check(text.encode(), "the snapshot just written")
