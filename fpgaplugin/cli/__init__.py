"""The ``fpgaplugin`` command. Each subcommand has a module, imported only when it is needed."""

import importlib
import sys
from typing import NoReturn

import click

from fpgaplugin import __version__, runtime
from fpgaplugin.text import printable

#: In the order of ``--help``, each with its module.
_COMMANDS = {
    "serve": "serve",
    "run": "run",
    "list": "list_devices",
    "watch": "watch",
    "topology": "topology",
    "doctor": "doctor",
    "snapshot": "snapshot",
    "config": "config",
    "cordon": "maintenance",
    "uncordon": "maintenance",
    "drain": "maintenance",
    "release": "maintenance",
    "forget": "maintenance",
    "clean": "upkeep",
    "recover": "upkeep",
    "bitstream": "bitstream",
    "program": "program",
    "slurm": "slurm",
    "pre-delete": "pre_delete",
    "simulate": "simulate",
    "demo": "demo",
}
_OWN_FLAGS = ("-h", "--help", "--version")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with runtime.loading():
            module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        return next(
            command
            for command in vars(module).values()
            if isinstance(command, click.Command) and command.name == cmd_name
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="fpgaplugin %(version)s")
def fpgaplugin() -> None:
    """The FPGA device service for clusters.

    With no command it serves, so the command line of Intel's plugin works as it is.
    To see it work with no hardware, run `fpgaplugin demo`.
    """


def normalize(arguments: list[str]) -> list[str]:
    """Accept Go's single-dash flags, and make ``serve`` the default command."""
    if arguments[:1] == ["run"]:  # its command's words must reach that command as they are
        return arguments
    end = arguments.index("--") if "--" in arguments else len(arguments)
    spelt: list[str] = []
    for word in arguments[:end]:
        spelt.append(word if spelt[-1:] == ["--reason"] else _respelt(word))  # that is free text
    spelt += arguments[end:]
    if not spelt or (spelt[0].startswith("-") and spelt[0] not in _OWN_FLAGS):
        return ["serve", *spelt]
    return spelt


def _respelt(word: str) -> str:
    if word.startswith("-o="):
        return f"--output={word[3:]}"
    name = word.partition("=")[0]
    short = name in ("-h", "-ojson", "-otable", "-otext") or word == "-o"
    return f"-{word}" if name[:1] == "-" and name[1:2].isalpha() and not short else word


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"fpgaplugin: {printable(' '.join(message.split()))}", err=True)
    sys.exit(status)


def main() -> None:
    """Status 2 means a mistake in the command or the config, and 1 any other failure."""
    runtime.prepare()
    try:
        sys.exit(fpgaplugin.main(normalize(sys.argv[1:]), "fpgaplugin", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
