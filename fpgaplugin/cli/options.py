"""Flags that several commands share."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.settings import SETTINGS

Command = Callable[..., Any]

#: What decides which devices there are.
DISCOVERY = (
    "mode",
    "naming",
    "match",
    "ignore",
    "require-alias",
    "sysfs-root",
    "dev-root",
    "temperature-limit",
    "jtag",
)
#: What a command needs to learn who holds them, and which are cordoned.
_HOLDERS = ("api", "cdi", "plugin-dir", "pod-resources-socket", "cgroup-root", "state-dir")
NODE = (*DISCOVERY, *_HOLDERS, "run-socket")
EVERYTHING = tuple(key for key, setting in SETTINGS.items() if setting.metavar)


def _option(key: str) -> Callable[[Command], Command]:
    setting = SETTINGS[key]
    notes = [
        f"default: {setting.default}" if setting.default else "",
        "repeatable" if setting.repeatable else "",
        f"also ${setting.also}" if setting.also else "",
    ]
    text = f"{setting.help}  [{'; '.join(filter(None, notes))}]" if any(notes) else setting.help
    # As in Go, a bare boolean flag is true.
    is_boolean = setting.metavar == "[BOOL]"
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if is_boolean else {}
    return click.option(
        f"--{key}", metavar=setting.metavar, help=text, multiple=setting.repeatable, **bare
    )


def settings(*keys: str) -> Callable[[Command], Command]:
    """Give a command these settings as flags, and ``--config``. It receives them as ``sources``."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_sources(**arguments: Any) -> Any:
            flags = {key: arguments.pop(key.replace("-", "_")) for key in (*keys, "config")}
            try:
                return command(sources=Sources(flags, os.environ), **arguments)
            except ConfigError as error:
                raise click.UsageError(str(error)) from None

        decorated: Command = with_sources
        for key in reversed(keys):
            decorated = _option(key)(decorated)
        text = (
            "YAML whose keys are the flags' names. A flag beats $FPGAPLUGIN_<NAME>, which beats it."
        )
        return click.option("--config", metavar="FILE", help=text)(decorated)

    return decorate


def output(command: Command) -> Command:
    """Add ``-o json``. The command receives ``as_json``."""
    return click.option(
        "-o",
        "--output",
        "as_json",
        type=click.Choice(["text", "table", "json"], case_sensitive=False),
        metavar="text|json",
        default="text",
        callback=lambda context, option, value: value == "json",
        help="For people, or for programs.",
    )(command)


@contextmanager
def failing_on(*kinds: type[Exception]) -> Iterator[None]:
    """End the command with one line and status 1 on these errors."""
    try:
        yield
    except kinds as error:
        raise click.ClickException(str(error)) from None
