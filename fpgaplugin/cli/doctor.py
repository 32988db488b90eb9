"""``fpgaplugin doctor``"""

import json
import sys
from pathlib import Path

import click
from attrs import asdict
from rich.text import Text

from fpgaplugin.cli import display, options, snapshot
from fpgaplugin.cli.visit import VIEW, Visit
from fpgaplugin.config import Sources
from fpgaplugin.diagnosis.findings import Finding, Severity
from fpgaplugin.text import printable

_COLOURS = {Severity.OK: "green", Severity.NOTE: "yellow", Severity.PROBLEM: "bold red"}


def _print(findings: list[Finding], problems: int) -> None:
    out, subject = display.console(), None
    for finding in findings:
        if finding.subject != subject:
            subject = finding.subject
            out.print(Text(printable(subject), "bold"))
        about = "" if finding.devices in ((), (subject,)) else f"{', '.join(finding.devices)}: "
        label = Text(f"  {finding.severity:<9}", _COLOURS[finding.severity])
        out.print(Text.assemble(label, printable(f"{about}{finding.reason}: {finding.cause}")))
        if finding.fix:
            out.print(printable(f"{'':11}fix: {finding.fix}"))
    plural = "" if problems == 1 else "s"
    out.print(f"\n{problems or 'No'} problem{plural} found.")


@click.command()
@options.settings(*options.NODE, "cdi-dir", "bitstream-dir")
@snapshot.option
@options.output
def doctor(sources: Sources, snapshot_file: Path | None, as_json: bool) -> None:
    """Say why a pod cannot have an FPGA, and what to do.

    The status is 1 if something is wrong. A cordoned, ignored or held card is only explained.
    """
    with snapshot.node_or_replay(Visit(sources, (*VIEW, "cdi-dir")), snapshot_file) as node:
        findings = node.ask(list[Finding], "doctor", surroundings=snapshot_file is None)
    problems = sum(finding.severity is Severity.PROBLEM for finding in findings)
    if as_json:
        report = {"problems": problems, "findings": [asdict(finding) for finding in findings]}
        click.echo(json.dumps(report, indent=2))
    else:
        _print(findings, problems)
    sys.exit(1 if problems else 0)
