"""The command line."""

import asyncio
import gc
import re
import sys
import time
from asyncio import sleep
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, NoReturn

import click

from fpgaplugin import __version__, routes
from fpgaplugin.durations import duration
from fpgaplugin.kubectl import cards, describe, doctor, finding, options, output, resources
from fpgaplugin.kubectl.errors import Failure, Mistake, did_you_mean
from fpgaplugin.kubectl.fleet import Fleet
from fpgaplugin.kubectl.maintenance import Console, Drain, Evictions
from fpgaplugin.kubectl.options import Session
from fpgaplugin.kubectl.supply import Supply
from fpgaplugin.kubectl.why.subject import explain
from fpgaplugin.reports import FindingReport, NodeReport
from fpgaplugin.text import quoted

WATCH_INTERVAL = 2.0
# The daemon gives any request 10 s, and an examination can need them.
_DOCTOR_PATIENCE = 12.0
_KINDS = ("cards", "resources", "functions")

_card = click.argument("card")
_reason = click.option(
    "--reason", default="", help="Shown to operators, and to the card's holders."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="kubectl-fpga %(version)s")
@options.connection
def fpga() -> None:
    """The cluster's FPGAs, for operators and for tenants.

    A CARD is a serial number, or NODE/CARD with any name that the card has on its node.
    """


def _command(name: str) -> Callable[[Callable[..., Coroutine[Any, Any, None]]], click.Command]:
    def register(work: Callable[..., Coroutine[Any, Any, None]]) -> click.Command:
        @wraps(work)
        def run(**arguments: Any) -> None:
            asyncio.run(work(click.get_current_context().ensure_object(Session), **arguments))

        return options.connection(fpga.command(name)(run))

    return register


def _kind(given: str, *known: str) -> str:
    if (kind := given.lower().removesuffix("s") + "s") not in known:
        hint = did_you_mean(given, known) or f"; choose from: {', '.join(known)}"
        raise Mistake(f"there is nothing called {quoted(given)} to show{hint}")
    return kind


async def _watch(look: Callable[[], Awaitable[output.Table]], printer: output.Printer) -> NoReturn:
    complaint = None
    while True:
        await sleep(WATCH_INTERVAL)
        try:
            printer.show(await look())
            complaint = None
        except Failure as error:  # a watch outlasts a restart of the API server
            if str(error) != complaint:
                output.warn(f"warning: {error}")
            complaint = str(error)


@_command("get")
@click.argument("kind", metavar="cards|resources|functions")
@click.argument("names", nargs=-1)
@options.output("wide", "json", "yaml")
@options.selector
@click.option("-A", "--all-namespaces", is_flag=True, help="Cards of any holder, despite -n.")
@click.option("-w", "--watch", is_flag=True, help="Go on to show each row that changes.")
@click.option("--no-headers", is_flag=True, help="Leave out the headings.")
@click.option("--idle", is_flag=True, help="Only healthy cards that nobody holds.")
@click.option("--unused", is_flag=True, help="Only held cards that no process is using.")
@click.option("--unhealthy", is_flag=True, help="Only cards that cannot be handed out.")
@click.option("--shell", metavar="TEXT", help="Only cards whose shell has this text or glob.")
async def get(
    session: Session,
    kind: str,
    names: tuple[str, ...],
    form: str | None,
    selector: str | None,
    all_namespaces: bool,
    watch: bool,
    no_headers: bool,
    **filters: Any,
) -> None:
    """Show the cards, the names that a pod can ask for, or the functions that it may load."""
    kind, wide = _kind(kind, *_KINDS), form == "wide"
    if kind != "cards" and (flag := next(filter(filters.get, filters), None)):
        raise Mistake(f"--{flag} is only for `get cards`")
    if kind == "functions" and all_namespaces:
        raise Mistake("functions are shown for one namespace at a time; name it with -n")
    namespace = None if all_namespaces else session.namespace

    async def look(fleet: Fleet) -> output.Table:
        if kind == "cards":
            answers = await fleet.ask(await fleet.daemons(), routes.CARDS_ROUTE, NodeReport)
            wanted = cards.Filter(names=names, namespace=namespace, **filters)
            return cards.table(answers, wanted, wide)
        supply = await Supply.of(fleet)
        if kind == "resources":
            return resources.resource_table(supply, names, wide)
        return resources.function_table(supply, session.own_namespace, names, wide)

    printer = output.Printer(form, headings=not no_headers)
    async with session.fleet(selector) as fleet:
        table = await look(fleet)
        if names and not (table.rows or watch or any(filters.values())):
            raise Failure(f"none of the {kind} is called {' or '.join(map(quoted, names))}")
        printer.show(table)
        if watch:
            await _watch(lambda: look(fleet), printer)


@_command("why")
@click.argument("pod")
@options.output("json", "yaml")
async def why(session: Session, pod: str, form: str | None) -> None:
    """Say why a pod is Pending or cannot start.

    POD can also be a workload, as in job/NAME, whose pods a quota may keep from being made.
    """
    async with session.fleet() as fleet:
        explanation = await explain(fleet, session.own_namespace, pod)
    if form:
        output.show_document(output.plain(explanation), form)
    else:
        output.show(*explanation.lines())


@_command("describe")
@click.argument("kind", metavar="card")
@_card
@options.output("json", "yaml")
async def describe_card(session: Session, kind: str, card: str, form: str | None) -> None:
    """Show one card, with its sensors and what has lately happened to it."""
    _kind(kind, "cards")
    async with session.fleet() as fleet:
        daemon, name = await finding.locate(fleet, card)
        report = await finding.details(fleet, daemon)
    found = finding.pick(report, daemon.node, name)
    if form:
        output.show_document(cards.as_item(daemon.node, found), form)
    else:
        output.show(*describe.lines(daemon.node, report, found))


@_command("doctor")
@options.output("wide", "json", "yaml")
@options.selector
async def examine(session: Session, form: str | None, selector: str | None) -> None:
    """Show every node's findings, grouped. The status is 1 if something is wrong."""
    async with session.fleet(selector, _DOCTOR_PATIENCE) as fleet:
        daemons = await fleet.daemons()
        groups = doctor.grouped(
            await fleet.ask(daemons, routes.FINDINGS_ROUTE, list[FindingReport])
        )
    problems = doctor.count_problems(groups)
    if form in output.DOCUMENTS:
        output.show_document({"problems": problems, "items": [*map(output.plain, groups)]}, form)
    else:
        output.show(*doctor.lines(groups, len(daemons), wide=form == "wide"))
    if problems:
        raise click.exceptions.Exit(1)


async def _on_its_node(session: Session, command: str, card: str, *flags: str) -> None:
    async with session.fleet() as fleet:
        daemon, name = await finding.locate(fleet, card)
    await Console(fleet.namespace, session.kubectl_flags).run(daemon, command, name, *flags)


@_command("cordon")
@_card
@_reason
async def cordon(session: Session, card: str, reason: str) -> None:
    """Stop handing out a card; its pods carry on."""
    await _on_its_node(session, "cordon", card, f"--reason={reason}")


@_command("uncordon")
@_card
async def uncordon(session: Session, card: str) -> None:
    """Put a cordoned card back in service."""
    await _on_its_node(session, "uncordon", card)


@_command("drain")
@_card
@_reason
@click.option("--evict", is_flag=True, help="Evict its pods, as their disruption budgets allow.")
@click.option("--timeout", type=duration, default="0", help="Fail after this; 0 is never.")
async def drain(session: Session, card: str, reason: str, evict: bool, timeout: float) -> None:
    """Cordon a card, and wait until no pod holds it."""
    async with session.fleet() as fleet:
        daemon, name = await finding.locate(fleet, card)
        await Drain(
            fleet=fleet,
            console=Console(fleet.namespace, session.kubectl_flags),
            daemon=daemon,
            evictions=Evictions(fleet.api, daemon.node) if evict else None,
            deadline=time.monotonic() + timeout if timeout else None,
        ).run(name, reason)


def run(arguments: list[str]) -> int:
    """Status 2 means a mistake in the command or the kubeconfig, and 1 any other failure."""
    arguments = [re.sub(r"^(-[nlo])=(?=.)", r"\1", word) for word in arguments]  # as kubectl allows
    try:
        return int(fpga.main(arguments, "kubectl fpga", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        output.warn(f"error: {' '.join(error.format_message().split())}")
        return error.exit_code
    except Failure as error:
        output.warn(f"error: {error}")
        return error.status
    except click.Abort:
        return 130


def main() -> NoReturn:
    # A large fleet's answers are many small objects, all in use, which would be looked over often.
    gc.set_threshold(100_000)
    sys.exit(run(sys.argv[1:]))
