"""``fpgaplugin bitstream list``, ``inspect``, ``install`` and ``release``"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from fpgaplugin.bitstreams import listings
from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.bitstreams.formats import SUFFIXES
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.install import install as install_image
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.cli import display, options
from fpgaplugin.cli.visit import say
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.drivers.images import SIZE_LIMIT, TOO_LARGE
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.text import as_key, printable, quoted

_SETTINGS = "bitstream-dir", "state-dir", "sysfs-root"
_UPLOAD = ".upload-"
_ABANDONED_AFTER = 24 * 3600
_HASH_DIGITS = 64
_HASH = re.compile(rf"(?:sha256:)?([0-9a-f]{{8,{_HASH_DIGITS}}})")

_file = click.argument("file", type=click.Path(path_type=Path))


def store_of(config: Config) -> Store:
    if config.bitstream_dir is None:
        raise ConfigError("this needs --bitstream-dir, set to the folder that the daemon uses")
    return Store(config.bitstream_dir)


def _describe(build: Build, history: History) -> dict[str, object]:
    header, contents = build.header, build.image.contents
    return {
        "file": build.label,
        "format": header.format,
        "name": header.name,
        "names": [*map(printable, build.names)],
        "kernels": [*header.kernels],
        "function_id": header.function_id,
        "interface_id": header.interface_id,
        "fits": str(header.platform),
        "aocx_hash": header.build_id,
        "clocks": header.clocks and str(header.clocks),
        "file_sha256": contents.file_sha256,
        "payload_sha256": contents.payload_sha256,
        "payload_bytes": contents.payload_size,
        "held_back": history.objection_to(contents.payload_sha256),
    }


def _row(build: Build, facts: dict[str, object]) -> list[str]:
    names = ", ".join(dict.fromkeys(filter(None, (*build.names, build.header.name))))
    keys = "function_id", "fits", "aocx_hash", "file", "held_back"
    return [printable(names), build.sha256[:12], *(str(facts[key] or "") for key in keys)]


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
    found, rows, problems = [], [], [*index.problems]
    with options.failing_on(OperationError):
        for name in sorted(index.builds):
            try:
                found.append(_describe(index.verify(name), history))
                rows.append(_row(index.builds[name], found[-1]))
            except BitstreamError as error:
                problems.append(str(error))
    if as_json:
        click.echo(json.dumps({"bitstreams": found, "problems": problems}, indent=2))
    elif found:
        headings = "NAME", "SHA256", "FUNCTION", "FITS", "AOCX HASH", "FILE", "HELD BACK"
        display.print_table(headings, rows)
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
    """Check a bitstream file, and show what is in it."""
    config = sources.load()
    with options.failing_on(OperationError):
        facts = _describe(Build(Image(file)), History(config.state_dir, config.sysfs_root))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        for key, value in facts.items():
            if shown := ", ".join(value) if isinstance(value, list) else value:
                click.echo(printable(f"{key.replace('_', ' '):<16}{shown}"))


def _remove_abandoned_uploads(store: Store) -> None:
    """Each is left by a command that was killed, and would take up the volume unseen."""
    for upload in store.folder.glob(f"{_UPLOAD}*"):
        with suppress(OSError):
            if upload.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                upload.unlink()


@contextmanager
def _received(file: Path, store: Store) -> Iterator[Image]:
    if str(file) != "-":
        yield Image(file)
        return
    # In the store, since a pod may have no other room. Its hidden name keeps it from any card.
    store.folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_uploads(store)
    with tempfile.NamedTemporaryFile(dir=store.folder, prefix=_UPLOAD) as upload:
        while chunk := sys.stdin.buffer.read(2**16):
            if upload.tell() + upload.write(chunk) > SIZE_LIMIT:
                raise BitstreamError(f"standard input: it is {TOO_LARGE}")
        upload.flush()
        os.utime(upload.name, (time.time() - 60,) * 2)  # it is not a copy in progress
        yield Image(Path(upload.name), "standard input")


@bitstream.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--name", help="A name for pods to ask for, beside those in the file.")
@click.option("--replace", is_flag=True, help="Overwrite another build of the same function.")
@click.option("--keep", is_flag=True, help="Keep another build too. Pods must then pin one.")
@click.option("--sha256", metavar="HASH", help="Refuse a file for which sha256sum prints another.")
@options.settings("bitstream-dir")
def install(
    sources: Sources, file: Path, name: str | None, replace: bool, keep: bool, sha256: str | None
) -> None:
    """Check a file, and copy it into the store. With - for FILE, read standard input.

    If the store has a SHA256SUMS, the file is added to it.
    """
    if replace and keep:
        raise ConfigError("--replace and --keep exclude each other")
    if name is not None and not listings.NAME.fullmatch(name):
        raise ConfigError(f"--name {quoted(name)} must be up to 128 letters, digits and . _ + -")
    store = store_of(sources.load())
    with options.failing_on(OperationError, OSError), _received(file, store) as image:
        actual = image.contents.file_sha256
        if sha256 is not None and sha256.strip().lower().removeprefix("sha256:") != actual:
            raise BitstreamError(f"{image.label}: its hash is {actual}, so it was not installed")
        build = Build(image, (name,) if name else ())
        path = install_image(store, build, replace=replace, keep=keep)
        click.echo(printable(f"{build.design} is installed as {path}"))
        try:
            store.index().find(Reference(as_key(build.name)), build.header.platform)
        except OperationError as error:  # as after --keep
            say(str(error))


def _payloads_meant_by(text: str, config: Config, history: History) -> set[str]:
    """By a name, or by as much of a hash as `list` shows. Its file may have left the store."""
    if found := _HASH.fullmatch(text.strip().lower()):
        if recorded := {sha256 for sha256 in history.images() if sha256.startswith(found[1])}:
            return recorded
        if len(found[1]) == _HASH_DIGITS:
            return set()
    wanted = Reference.parse(text)
    named = store_of(config).index().matching(wanted.key).values()
    return {b.sha256 for b in named if wanted.allows(b.sha256, b.image.contents.file_sha256)}


@bitstream.command()
@click.argument("image", metavar="HASH-OR-NAME")
@options.settings(*_SETTINGS)
def release(sources: Sources, image: str) -> None:
    """Let an image that a card rejected be tried again."""
    config = sources.load()
    history = History(config.state_dir, config.sysfs_root)
    with options.failing_on(OperationError):
        held = sorted(filter(history.objection_to, _payloads_meant_by(image, config, history)))
        if not held:
            raise click.ClickException(f"{quoted(image)} names no image that is held back")
        for sha256 in held:
            history.release(sha256)
            click.echo(f"{sha256} is released")
