"""``doctor``: every node's findings, with those of one cause together."""

from collections.abc import Iterator

from attrs import frozen

from fpgaplugin.hardware import Reason
from fpgaplugin.kubectl.fleet import Answers
from fpgaplugin.kubectl.output import coloured, some
from fpgaplugin.reports import FindingReport
from fpgaplugin.text import printable

_ORDER = {"problem": 0, "note": 1}
_CARD = "CARD"


@frozen
class Group:
    severity: str
    reason: str
    cause: str
    fix: str | None
    #: Each is a node, or ``NODE/CARD``.
    subjects: tuple[str, ...]


def _general(text: str, finding: FindingReport) -> str:
    """Without the card's address, so that the same trouble on another card reads the same."""
    return text if finding.subject == "node" else text.replace(finding.subject, _CARD)


def _for_here(fix: str) -> str:
    for command in ("cordon", "drain", "uncordon"):
        fix = fix.replace(f"fpgaplugin {command} {_CARD}", f"kubectl fpga {command} NODE/{_CARD}")
    return fix


def grouped(answers: Answers[list[FindingReport]]) -> list[Group]:
    subjects: dict[tuple[str, str, str, str | None], list[str]] = {}
    for silence in answers.silences:
        key = "problem", silence.reason, silence.detail, "check the node, and its fpgaplugin pod"
        subjects.setdefault(key, []).append(silence.node)
    for node, findings in answers.by_node.items():
        for finding in findings:
            fix = finding.fix and _for_here(_general(finding.fix, finding))
            kind = finding.severity, finding.reason, _general(finding.cause, finding), fix
            subject = node if finding.subject == "node" else f"{node}/{finding.subject}"
            subjects.setdefault(kind, []).append(subject)
    groups = [Group(*kind, tuple(dict.fromkeys(its))) for kind, its in subjects.items()]
    return sorted(groups, key=lambda g: (_ORDER.get(g.severity, len(_ORDER)), g.reason, g.cause))


def count_problems(groups: list[Group]) -> int:
    return sum(len(group.subjects) for group in groups if group.severity == "problem")


def lines(groups: list[Group], nodes: int, wide: bool) -> Iterator[str]:
    for group in groups:
        # A busy fleet has thousands of held cards, which would bury the rest.
        is_routine = group.severity == "ok" or (group.severity, group.reason) == (
            "note",
            Reason.HELD,
        )
        if wide or not is_routine:
            severity = coloured(printable(group.severity))
            yield f"{severity}: {printable(f'{group.reason}: {group.cause}')}"
            yield printable(f"  on:  {some(group.subjects, len(group.subjects) if wide else 8)}")
            if group.fix:
                yield printable(f"  fix: {group.fix}")
            yield ""
    problems = count_problems(groups)
    found = f"{problems or 'No'} problem{'s' * (problems != 1)} found"
    yield f"{found} on {nodes} node{'s' * (nodes != 1)}."
