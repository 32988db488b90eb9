"""Every command, with its own options."""

import inspect
from collections.abc import Iterator

import click

from fpgaplugin.cli import fpgaplugin
from fpgaplugin.config.settings import SETTINGS
from manual.markdown import code, page, table


def _sections(command: click.Command, context: click.Context) -> Iterator[str]:
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (inner := command.get_command(context, name)) and not inner.hidden:
                yield from _sections(inner, click.Context(inner, context, name))
        return
    yield f"## {context.command_path}"
    yield f"    {' '.join((context.command_path, *command.collect_usage_pieces(context)))}"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    options = [
        each for each in command.params if isinstance(each, click.Option) and not each.hidden
    ]
    settings = [each.opts[0] for each in options if each.opts[0][2:] in (*SETTINGS, "config")]
    own = filter(None, (o.get_help_record(context) for o in options if o.opts[0] not in settings))
    if rows := [[code(name), text] for name, text in own]:
        yield table(["Option", "Meaning"], rows)
    if len(settings) > sum(bool(each.metavar) for each in SETTINGS.values()):
        yield "It takes every [setting](settings.md)."
    elif settings:
        yield f"It takes these [settings](settings.md): {code(*settings)}."


def render() -> str:
    return page(
        "Commands",
        "A command exits with 0 on success, with 2 for a mistake in the command or the config, and "
        "with 1 for any\nother failure. With no command, `fpgaplugin` serves.",
        *_sections(fpgaplugin, click.Context(fpgaplugin, info_name="fpgaplugin")),
    )
