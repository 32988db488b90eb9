"""kubectl's own flags, which may stand before the command or after it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, TypeVar

import click
from attrs import define

from fpgaplugin.durations import duration
from fpgaplugin.kubectl import kubeconfig
from fpgaplugin.kubectl.api import Api
from fpgaplugin.kubectl.errors import Mistake
from fpgaplugin.kubectl.fleet import Fleet

F = TypeVar("F", bound=Callable[..., Any])

_PATIENCE = 5.0


@define(slots=False)
class Session:
    file: str | None = None
    context: str | None = None
    #: As it was given, if it was.
    namespace: str | None = None
    plugin_namespace: str = "fpgaplugin"
    user: str | None = None
    groups: tuple[str, ...] = ()
    request_timeout: float | None = None

    @cached_property
    def access(self) -> kubeconfig.Access:
        return kubeconfig.load(self.file, self.context)

    @property
    def own_namespace(self) -> str:
        return self.namespace or self.access.namespace

    @property
    def kubectl_flags(self) -> list[str]:
        given = [("kubeconfig", self.file), ("context", self.context), ("as", self.user)]
        given += [("as-group", group) for group in self.groups]
        return [f"--{flag}={value}" for flag, value in given if value]

    @asynccontextmanager
    async def fleet(
        self, selector: str | None = None, patience: float = _PATIENCE
    ) -> AsyncIterator[Fleet]:
        user = self.user or self.access.user.get("as")
        groups = self.groups or self.access.user.get("as-groups") or ()
        if groups and not user:
            raise Mistake("--as-group needs --as")
        headers = [("Impersonate-User", user)] if user else []
        headers += [("Impersonate-Group", group) for group in groups]
        limit = patience if self.request_timeout is None else self.request_timeout or None
        async with Api(self.access, headers, limit) as api:
            yield Fleet(api, self.plugin_namespace, limit, selector)


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    session = context.ensure_object(Session)
    # A variable is read again after the command, and must not undo a flag before it.
    source = context.get_parameter_source(option.name or "")
    is_echo = source is click.core.ParameterSource.ENVIRONMENT and context.parent
    if value not in (None, ()) and not is_echo:
        setattr(session, option.name or "", value)


def _option(*names: str, **more: Any) -> Callable[[F], F]:
    return click.option(*names, callback=_keep, expose_value=False, **more)


def connection(command: F) -> F:
    options: list[Callable[[F], F]] = [
        _option("-n", "--namespace", metavar="NAME", help="Of the pod, or of the cards' holders."),
        _option("--kubeconfig", "file", metavar="FILE", help="In place of $KUBECONFIG."),
        _option("--context", metavar="NAME", help="In place of the kubeconfig's current one."),
        _option("--as", "user", metavar="USER", help="Impersonate this user."),
        _option("--as-group", "groups", multiple=True, metavar="GROUP", help="With this group."),
        _option("--request-timeout", type=duration, help="For a node's answer; 0 is no limit."),
        _option(
            "--plugin-namespace",
            metavar="NAME",
            envvar="KUBECTL_FPGA_NAMESPACE",
            show_envvar=True,
            help="Where fpgaplugin is installed, if not in fpgaplugin.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def output(*forms: str) -> Callable[[F], F]:
    return click.option("-o", "--output", "form", type=click.Choice(forms), help="The format.")


selector = click.option("-l", "--selector", metavar="LABELS", help="Only nodes with these labels.")
