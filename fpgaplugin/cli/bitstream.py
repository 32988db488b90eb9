"""``fpgaplugin bitstream list``, ``inspect``, ``install`` and ``release``"""

import json
import re
from pathlib import Path

import click

from fpgaplugin.bitstreams.errors import BitstreamError, ProgrammingError
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.install import install as install_image
from fpgaplugin.bitstreams.store import SUFFIXES, Store
from fpgaplugin.cli import display, options
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.text import printable, quoted

_SETTINGS = "bitstream-dir", "state-dir", "sysfs-root"
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")

_file = click.argument("file", type=click.Path(path_type=Path))


def store_of(config: Config) -> Store:
    if config.bitstream_dir is None:
        raise ConfigError("this needs --bitstream-dir, set to the folder that the daemon uses")
    return Store(config.bitstream_dir)


def _describe(image: Image, history: History) -> dict[str, str | int | None]:
    header, contents = image.header, image.contents
    return {
        "file": image.label,
        "format": header.format,
        "name": header.name,
        "function_id": header.function_id,
        "interface_id": header.interface_id,
        "aocx_hash": header.build_id,
        "file_sha256": contents.file_sha256,
        "payload_sha256": contents.payload_sha256,
        "payload_bytes": contents.payload_size,
        "held_back": history.objection_to(contents.payload_sha256),
    }


@click.group()
def bitstream() -> None:
    """Look at bitstream files, and manage the store of them."""


@bitstream.command("list")
@options.output
@options.settings(*_SETTINGS)
def list_store(sources: Sources, as_json: bool) -> None:
    """Check every file in the store, and list them. The status is 1 if any cannot be used."""
    config = sources.load()
    index, history = store_of(config).index(), History(config.state_dir, config.sysfs_root)
    found, problems = [], [*index.problems]
    with options.failing_on(ProgrammingError):
        for name in sorted(index.images):
            try:
                found.append(_describe(index.verify(name), history))
            except BitstreamError as error:
                problems.append(str(error))
    if as_json:
        click.echo(json.dumps({"bitstreams": found, "problems": problems}, indent=2))
    elif found:
        keys = "name", "function_id", "interface_id", "aocx_hash", "file", "held_back"
        display.print_table(
            ("NAME", "FUNCTION", "INTERFACE", "AOCX HASH", "FILE", "HELD BACK"),
            ([str(facts[key] or "") for key in keys] for facts in found),
        )
    elif not problems:
        click.echo(printable(f"{config.bitstream_dir} has no {' or '.join(SUFFIXES)} file"))
    for problem in () if as_json else problems:
        click.echo(f"fpgaplugin: {printable(problem)}", err=True)
    if problems:
        raise click.exceptions.Exit(1)


@bitstream.command()
@_file
@options.output
@options.settings(*_SETTINGS[1:])
def inspect(sources: Sources, file: Path, as_json: bool) -> None:
    """Check a GBS or AOCX file, and show what is in it."""
    config = sources.load()
    with options.failing_on(ProgrammingError):
        facts = _describe(Image(file), History(config.state_dir, config.sysfs_root))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        for key, value in facts.items():
            if value is not None:
                click.echo(f"{key.replace('_', ' '):<16}{value}")


@bitstream.command()
@_file
@click.option("--replace", is_flag=True, help="Overwrite another build of the same function.")
@options.settings("bitstream-dir")
def install(sources: Sources, file: Path, replace: bool) -> None:
    """Check a file, and copy it into the store as <interface>/<function>.

    If the store has a SHA256SUMS, the file is added to it.
    """
    store = store_of(sources.load())
    with options.failing_on(ProgrammingError):
        image = Image(file)
        path = install_image(store, image, replace=replace)
        click.echo(printable(f"{image.header} is installed as {path}"))
        # Fails if another file answers to the same name, since no pod could then ask for either.
        store.index().find(str(image.header), image.header.interface_id)


@bitstream.command()
@click.argument("image", metavar="HASH-OR-NAME")
@options.settings(*_SETTINGS)
def release(sources: Sources, image: str) -> None:
    """Let an image that a card rejected be tried again."""
    config = sources.load()
    history = History(options.state_dir_of(config), config.sysfs_root)
    with options.failing_on(ProgrammingError):
        hashes = {image.lower()}
        if not _SHA256.fullmatch(image):
            named = store_of(config).index().matching(image).values()
            hashes = {found.contents.payload_sha256 for found in named}
        held = sorted(filter(history.objection_to, hashes))
        if not held:
            raise click.ClickException(f"{quoted(image)} names no image that is held back")
        for sha256 in held:
            history.release(sha256)
            click.echo(f"{sha256} is released")
