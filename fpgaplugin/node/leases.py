"""Who has which ports: the one answer, for every front end and command. There is no I/O here.

- A lease begins on any evidence: our own grant, the kubelet's answer or its checkpoint, a prepared
  claim, or a record in the state folder, even one that cannot be read.
- It ends only on evidence that its holder has ended, which ``verdict`` weighs, or by hand.
- A name can pass to another card. So a grant replaces only a lease on the very same ports.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from attrs import evolve

from fpgaplugin.node.evidence import (
    Allocation,
    Answer,
    Checkpoint,
    Evidence,
    Prepared,
    Testimony,
    Unprepared,
)
from fpgaplugin.node.lease import WHOLE_FOLDER, Binding, Holder, Lease, Name, Scheduler, Wait
from fpgaplugin.node.reach import Reach
from fpgaplugin.node.verdict import GRACE, Inquiry, judge
from fpgaplugin.state.records import digest

# The kubelet lists a pod from just before it admits it.
_ADMISSION = 2.0


def _stem(name: Name) -> str:
    """The start of the key of a name's record, by which a damaged one can be recognised."""
    return digest(name.resource, name.device_id)


def _mark(name: Name, pod: str) -> str:
    return digest(name.resource, name.device_id, pod)


class Leases:
    def __init__(self, clock: Callable[[], float], date: Callable[[], float] = time.time) -> None:
        self._clock, self._date = clock, date
        self._leases: dict[str, Lease] = {}
        self._inquiries: dict[str, Inquiry] = {}
        #: The key of each lease that has a name and is not superseded.
        self._keys: dict[Name, str] = {}
        self._numbers = itertools.count(1)
        self._unusable_keys: set[str] = set()
        self._first_listed: dict[tuple[str, str], float] = {}
        self._heard_at = -float("inf")
        self._answer: Answer | None = None
        self._synced_kubelet: str | None = None
        #: Marks the checkpoint's entries whose leases have ended, or they would begin again.
        self.ended: frozenset[str] = frozenset()

    def restore(self, stored: Iterable[Lease], ended: frozenset[str]) -> None:
        self.ended = ended
        for lease in stored:
            self._add(lease, Inquiry(began=self._clock()))

    def __iter__(self) -> Iterator[Lease]:
        return iter([*self._leases.values()])

    def named(self, name: Name) -> Lease | None:
        """The lease that a scheduler means by this name now."""
        return self._leases[self._keys[name]] if name in self._keys else None

    def pods_in_the_way(self, wanted: Lease, reach: Reach) -> frozenset[str]:
        """The pods that had these ports under the same name, which their scheduler thinks gone."""
        earlier = self.named(wanted.name) if wanted.name else None
        return earlier.pods if earlier and reach.of(earlier) & wanted.ports else frozenset()

    def is_over(self, lease: Lease) -> bool:
        """Whether it is known to have ended, and only the kubelet has yet to catch up."""
        return self._inquiries[lease.key].vouched_for

    def is_confirmed(self, lease: Lease) -> bool:
        """Whether its holder is known to have it at this moment."""
        named = self._answer and lease.name in self._answer.holders and not lease.waiting
        runs = lease.owner and lease.owner.pid and not lease.waiting
        return bool(named or runs or lease.prepared or lease.scheduler is Scheduler.COMMAND)

    def begin(self, lease: Lease) -> Lease:
        """Take in a grant of our own."""
        assert lease.name
        self._recognise([lease.name])
        # Its entry in the checkpoint still counts: this may be the same pod's next container.
        if earlier := self.named(lease.name):
            if earlier.ports == lease.ports or not (earlier.ports or earlier.damaged):
                self._drop(earlier.key)
            else:
                self._put(evolve(earlier, superseded=True))
        now = self._clock()
        older = frozenset(pod for pod, at in self._first_listed.items() if at < now - _ADMISSION)
        return self._add(lease, Inquiry(began=now, bystanders=older))

    def end(self, lease: Lease) -> None:
        current = self._leases.get(lease.key)
        if current and current.number == lease.number:
            self._drop(current.key)
            if current.name and not (current.name.is_claimed or current.superseded):
                self.ended |= {_mark(current.name, pod) for pod in current.pods}

    def keep_for(self, lease: Lease, waiting: Wait) -> None:
        current = self._leases.get(lease.key)
        if current and current.number == lease.number:
            self._put(evolve(current, waiting=waiting))

    def trust_name(self, lease: Lease) -> None:
        """Take a lease whose record is lost to be on the ports that its name stands for now."""
        self._drop(lease.key)
        self._add(evolve(lease, key="", damaged=False), Inquiry(began=self._clock()))

    def pin(self, reach: Reach) -> None:
        for lease in self:
            self._put(reach.pinned(lease))

    def note_cables(self, reach: Reach) -> None:
        """Nobody says when a container starts, so it may have whatever its spec has ever had."""
        for lease in self:
            if lease.binding is not Binding.PATH and (
                new := reach.cables(lease) - lease.cable_nodes
            ):
                others = (x for x in self if x.ports and x.ports.isdisjoint(lease.ports))
                new = new.difference(*(x.nodes | x.cable_nodes for x in others))
                self._put(evolve(lease, cable_nodes=lease.cable_nodes | new))

    def observe(self, evidence: Evidence) -> None:
        match evidence:
            case Prepared():
                self._prepared(evidence)
            case Unprepared():
                self._unprepared(evidence)
            case Testimony() if evidence.asked_at >= self._heard_at:  # answers can overtake
                self._heard_at, self._answer = evidence.asked_at, self._in_context(evidence.answer)
                self._hear(evolve(evidence, answer=self._answer))

    def expire_unwitnessed(self) -> None:
        """With no kubelet to ask, a claim's end is all the evidence that there will be."""
        for lease in self:
            inquiry = self._inquiries[lease.key]
            waited = self._clock() - inquiry.began >= GRACE
            if lease.claim_uid and not lease.prepared and (inquiry.vouched_for or waited):
                self.end(lease)

    def _add(self, lease: Lease, inquiry: Inquiry) -> Lease:
        key = lease.key
        if lease.name and not key:
            stem = _stem(lease.name)
            keys = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            key = next(k for k in keys if k not in self._leases and k not in self._unusable_keys)
        if lease.damaged:
            self._unusable_keys.add(key)
        self._inquiries[key] = inquiry
        since = lease.since or self._date()
        return self._put(evolve(lease, key=key, number=next(self._numbers), since=since))

    def _put(self, lease: Lease) -> Lease:
        self._unlist(lease.key)
        self._leases[lease.key] = lease
        if lease.name and not lease.superseded:
            self._keys[lease.name] = lease.key
        return lease

    def _drop(self, key: str) -> None:
        self._unlist(key)
        del self._leases[key], self._inquiries[key]

    def _unlist(self, key: str) -> None:
        name = self._leases[key].name if key in self._leases else None
        if name and self._keys.get(name) == key:
            del self._keys[name]

    def _in_context(self, answer: Answer | None) -> Answer | None:
        """A kubelet that has once heard from the API server is believed when its last pod goes."""
        if answer and answer.synced:
            self._synced_kubelet = answer.kubelet
        return answer and evolve(answer, synced=answer.kubelet == self._synced_kubelet)

    def _recognise(self, names: Iterable[Name]) -> None:
        """Complete the names that stored leases lack."""
        nameless = [x for x in self if x.name is None or (x.name.is_claimed and not x.name.claim)]
        by_stem = {_stem(name): name for name in names} if nameless else {}
        for lease in nameless:
            stem = _stem(lease.name) if lease.name else lease.key.partition("-")[0]
            if name := by_stem.get(stem):
                self._put(evolve(lease, name=name, superseded=self.named(name) is not None))

    def _known(self, name: Name, asked_at: float) -> Lease:
        """The lease of this name, which begins now if there is none."""
        binding = Binding.CDI if name.is_claimed else Binding.UNKNOWN
        lease = self.named(name)
        return lease or self._add(Lease(name=name, binding=binding), Inquiry(began=asked_at))

    def _prepared(self, claim: Prepared) -> None:
        self._recognise([*claim.exclusive, *claim.watched])
        for name in dict.fromkeys([*claim.exclusive, *claim.watched]):
            lease = self._known(name, self._clock())
            self._inquiries[lease.key] = Inquiry(began=self._clock())
            self._put(
                evolve(
                    lease,
                    claim_uid=claim.uid,
                    pods=lease.pods | claim.pods,
                    prepared=True,
                    watching=name not in claim.exclusive,
                    waiting=None,
                )
            )

    def _unprepared(self, claim: Unprepared) -> None:
        for lease in self:
            if lease.claim_uid == claim.uid and lease.prepared:
                inquiry = self._inquiries[lease.key]
                inquiry.began, inquiry.vouched_for = self._clock(), claim.orderly
                waiting = Wait.SETTLING if claim.orderly else Wait.GRACE
                self._put(evolve(lease, prepared=False, waiting=waiting))

    def _hear(self, said: Testimony) -> None:
        entries = self._read_checkpoint(said.checkpoint, said) if said.checkpoint else None
        holders = self._read_answer(said.answer, said.asked_at) if said.answer else {}
        for lease in self:
            inquiry = self._inquiries[lease.key]
            if lease.scheduler is not Scheduler.KUBELET or said.asked_at < inquiry.began:
                continue
            if said.answer and lease.key in holders:
                inquiry.absence = None
                named = evolve(lease, holders=holders[lease.key], kubelet=said.answer.kubelet)
                self._put(evolve(named, waiting=None))
            elif waiting := self._weigh(lease, inquiry, said, entries):
                self._put(evolve(lease, waiting=None if lease.prepared else waiting))
            elif not lease.prepared:
                self.end(lease)

    def _weigh(
        self,
        lease: Lease,
        inquiry: Inquiry,
        said: Testimony,
        entries: Mapping[Name, list[Allocation]] | None,
    ) -> Wait | None:
        if inquiry.vouched_for:
            return None
        if lease.key == WHOLE_FOLDER and any(
            x.ports and x.binding is Binding.UNKNOWN for x in self
        ):
            return Wait.UNREAD  # only its record could say which card such a lease is on
        if lease.prepared and not lease.holders:
            return None  # an init container's claim: its grace begins only when it is unprepared
        recorded = None
        if entries is not None and not (lease.name and lease.name.is_claimed):
            recorded = lease.name in entries and not lease.superseded
        return judge(lease, inquiry, said, self._clock(), recorded=recorded)

    def _read_checkpoint(
        self, checkpoint: Checkpoint, said: Testimony
    ) -> Mapping[Name, list[Allocation]]:
        marked = [(_mark(each.name, each.pod), each) for each in checkpoint.allocations]
        # If a lease was ended by mistake, its entry is all that still says which card it is on.
        named = said.answer.holders if said.answer else {}
        self.ended &= {mark for mark, each in marked if each.name not in named}
        entries: dict[Name, list[Allocation]] = {}
        for mark, each in marked:
            if mark not in self.ended:
                entries.setdefault(each.name, []).append(each)
        self._recognise(entries)
        for name, allocations in entries.items():
            lease, pods = self._known(name, said.asked_at), frozenset(x.pod for x in allocations)
            if lease.pods == pods or lease.scheduler is not Scheduler.KUBELET:
                continue
            inquiry = self._inquiries[lease.key]
            if lease.pods and lease.pods.isdisjoint(pods):  # what we knew was of another pod
                lease = evolve(lease, holders=frozenset(), since=self._date())
                inquiry.absence = inquiry.suspects = None
            is_our_grant = inquiry.bystanders is not None
            self._put(evolve(lease if is_our_grant else _bound(lease, allocations), pods=pods))
        return entries

    def _read_answer(self, answer: Answer, asked_at: float) -> dict[str, frozenset[Holder]]:
        """Return the containers that it names for each lease, by key."""
        listed = answer.pods if answer.synced else answer.pods.union(self._first_listed)
        self._first_listed = {pod: self._first_listed.get(pod, self._clock()) for pod in listed}
        self._recognise(answer.holders)
        found = {}
        for name, holders in answer.holders.items():
            # One pod is the latest grant's. Only where there are more can one be an earlier one's.
            for earlier in self if len({each.pod_name for each in holders}) > 1 else ():
                theirs = holders & earlier.holders
                if earlier.name == name and earlier.superseded and theirs and theirs != holders:
                    found[earlier.key], holders = theirs, holders - theirs
            found[self._known(name, asked_at).key] = holders
        return found


def _bound(lease: Lease, allocations: list[Allocation]) -> Lease:
    """A lease with the binding that the kubelet recorded, in place of what was assumed."""
    bindings = {each.binding for each in allocations}
    ports = frozenset(key for each in allocations for key in each.ports)
    nodes = frozenset(node for each in allocations for node in each.nodes)
    binding = bindings.pop() if len(bindings) == 1 else Binding.UNKNOWN
    own = lease.ports <= ports if binding is Binding.CDI else lease.nodes <= nodes
    if not (ports or nodes) or (binding is lease.binding and lease.ports and own):
        return lease
    kin = frozenset(id_ for each in allocations for id_ in each.kin)
    # With kin the ports are pinned afresh, so that they are those of all of these nodes.
    ports = ports or (frozenset() if kin else lease.ports)
    return evolve(lease, binding=binding, ports=ports, nodes=nodes, kin=kin)
