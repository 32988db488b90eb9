"""What ``why`` finds."""

from collections.abc import Iterator

from attrs import define, field, frozen

from fpgaplugin.text import printable

QUOTA_FIX = "end another of the namespace's pods, or ask an administrator for more"
SEE_RESOURCES = "`kubectl fpga get resources` shows each name that a pod can ask for"


@frozen
class Cause:
    #: One word for programs: the reason of a device, or one of those in docs/kubectl.md.
    reason: str
    message: str
    fix: str | None = None


def refusal(reason: str, message: str) -> Cause:
    """Of what the API server has refused to make, which ``message`` quotes."""
    over_quota = "exceeded quota" in message
    return Cause("quota", message, QUOTA_FIX) if over_quota else Cause(reason, message)


@define
class Explanation:
    subject: str
    namespace: str
    #: Follows the subject in a sentence.
    state: str
    causes: list[Cause] = field(factory=list)
    #: What others have said of it, and what could not be looked at.
    notes: list[str] = field(factory=list)

    def lines(self) -> Iterator[str]:
        lines = [f"{self.subject} in {self.namespace} {self.state}."]
        for cause in dict.fromkeys(self.causes):
            lines.append(f"  {cause.reason}: {cause.message}")
            lines += [f"    fix: {cause.fix}"] if cause.fix else []
        lines += [f"  note: {note}" for note in dict.fromkeys(self.notes)]
        return map(printable, lines)
