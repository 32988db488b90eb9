"""When a lease that the kubelet does not name has ended. There is no I/O here.

Absence alone proves nothing. The kubelet leaves a holder out of its answer:

- for as long as it has not heard from the API server since it restarted, and then until it
  has taken that pod up again;
- for good, if it has restarted without its checkpoint;
- if only an init container has the device;
- from the moment that a pod is force-deleted, although its containers run on.

So a lease ends only when each of these has been ruled out, as far as the evidence allows.
"""

from attrs import define

from fpgaplugin.node.evidence import Answer, Testimony
from fpgaplugin.node.lease import UNCOUNTED, Lease, Wait

#: The time that the kubelet gets to write its checkpoint, and so to contradict its own answer.
SETTLE = 1.0
#: Kubernetes' default grace period, with a margin. It counts only where no cgroup can be seen.
GRACE = 35.0

Pods = frozenset[tuple[str, str]]


@define(kw_only=True)
class Absence:
    """An unbroken run of answers that do not name a lease."""

    since: float
    #: When the set of pods last changed.
    changed_at: float
    pods: Pods
    #: The version of the checkpoint when the holder may have ended. A later one knows better.
    checkpoint: str | None


@define(kw_only=True)
class Inquiry:
    """What is remembered about a lease from one answer to the next."""

    #: No answer to a question from before this time can end it.
    began: float
    #: The pods that were there well before it was granted. None for a lease that we did not grant.
    bystanders: Pods | None = None
    #: For a lease that has never been named: the pods of which one must be its holder.
    suspects: Pods | None = None
    absence: Absence | None = None
    #: The last run of the kubelet whose checkpoint was seen to have it.
    recorded_by: str | None = None
    #: Its claim was unprepared in the ordinary way, so its containers have stopped.
    vouched_for: bool = False

    def note_absence(self, said: Testimony, answer: Answer, now: float, *, named: bool) -> Absence:
        """It counts from ``now``, since a slow answer may describe any moment up to its arrival."""
        version = said.checkpoint.version if said.checkpoint else None
        if self.absence is None:
            self.absence = Absence(since=now, changed_at=now, pods=answer.pods, checkpoint=version)
        elif self.absence.pods != answer.pods:
            self.absence.changed_at, self.absence.pods = now, answer.pods
            if not named:  # its holder may be the pod that has just gone
                self.absence.checkpoint = version
        return self.absence


def _may_be_an_init_containers(
    lease: Lease, inquiry: Inquiry, said: Testimony, answer: Answer, *, recorded: bool
) -> bool:
    if lease.holders or (lease.name and lease.name.is_claimed) or not (lease.ports or recorded):
        return False
    if recorded and inquiry.bystanders is None and said.running is not None:
        return False  # an old entry, for which its pod's processes speak
    if inquiry.suspects is None:
        inquiry.suspects = answer.pods - (inquiry.bystanders or frozenset())
    return not inquiry.suspects.isdisjoint(answer.pods) or (recorded and not inquiry.suspects)


def _may_be_forgotten(lease: Lease, inquiry: Inquiry, said: Testimony, answer: Answer) -> bool:
    """Whether the kubelet may have lost its checkpoint in a restart, while the pod ran on.

    A holder that was never named could be any pod, so that doubt would never end.
    """
    if not (lease.holders and lease.pods and lease.kubelet):
        return False
    if lease.claim_uid or said.running is not None:
        return False
    same_boot = lease.kubelet.rpartition("/")[0] == answer.kubelet.rpartition("/")[0]
    return same_boot and answer.kubelet not in (lease.kubelet, inquiry.recorded_by)


def _is_listed_without_devices(lease: Lease, answer: Answer) -> bool:
    equipped = {each.pod_name for holders in answer.holders.values() for each in holders}
    return any(each.pod_name in answer.pods - equipped for each in lease.holders)


def _doubt(
    lease: Lease, inquiry: Inquiry, said: Testimony, answer: Answer, *, recorded: bool
) -> Wait | None:
    """Why the kubelet may have this lease although its answer lacks it."""
    assert inquiry.absence
    if recorded and said.checkpoint and said.checkpoint.version != inquiry.absence.checkpoint:
        return Wait.RESTARTED if lease.holders else Wait.UNNAMED
    settling = said.asked_at - inquiry.absence.changed_at < SETTLE
    if settling and lease.kubelet != answer.kubelet:
        return Wait.SETTLING  # it takes its pods up again one by one
    if _may_be_an_init_containers(lease, inquiry, said, answer, recorded=recorded):
        return Wait.UNNAMED
    # Other pods that come and go must not put off the end of a lease that was named.
    return Wait.SETTLING if recorded and settling and not lease.holders else None


def judge(
    lease: Lease, inquiry: Inquiry, said: Testimony, now: float, *, recorded: bool | None
) -> Wait | None:
    """Why a lease that the kubelet has not named still stands, or None if it has ended.

    ``recorded`` is whether the checkpoint has it, and None if the checkpoint cannot tell.
    """
    answer = said.answer
    if answer is None:
        inquiry.absence = None
        return lease.waiting if lease.waiting in UNCOUNTED else Wait.SILENT
    if recorded:
        inquiry.recorded_by = answer.kubelet
    forgotten = _may_be_forgotten(lease, inquiry, said, answer)
    if forgotten and _is_listed_without_devices(lease, answer):
        inquiry.absence = None
        return Wait.FORGOTTEN
    if forgotten:
        recorded = None  # a checkpoint that was begun afresh cannot tell
    if recorded is not False and lease.kubelet != answer.kubelet and not answer.synced:
        inquiry.absence = None
        return Wait.RESTARTED
    absence = inquiry.note_absence(said, answer, now, named=bool(lease.holders))
    absent_for = said.asked_at - absence.since
    if recorded is not False and (
        doubt := _doubt(lease, inquiry, said, answer, recorded=bool(recorded))
    ):
        return doubt
    if said.running and not said.running.isdisjoint(lease.pods):
        return Wait.UNNAMED if recorded and not lease.holders else Wait.RUNNING
    seen_to_end = said.running is not None and lease.pods
    if lease.claim_uid and not seen_to_end and absent_for < GRACE:
        return Wait.GRACE
    return Wait.SETTLING if absent_for < SETTLE else None
