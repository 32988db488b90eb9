"""Leases in the state folder, so that a restart does not forget which card a name stood for."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from fpgaplugin.node.lease import WHOLE_FOLDER, Binding, Holder, Lease, Name, Owner, Scheduler
from fpgaplugin.state.records import Record, Records, StateError, text, texts

#: The key of the record that marks which entries of the checkpoint are over.
ENDED = "checkpoint"


def _encode(lease: Lease) -> Record:
    assert lease.name
    return {
        "resource": lease.name.resource,
        "device": lease.name.device_id,
        "ports": sorted(lease.ports),
        "nodes": sorted(lease.nodes),
        "cable_nodes": sorted(lease.cable_nodes),
        "binding": lease.binding,
        "kin": sorted(lease.kin),
        "scheduler": lease.scheduler,
        "holders": sorted(map(str, lease.holders)),
        "pods": sorted(lease.pods),
        "kubelet": lease.kubelet,
        "claim": lease.name.claim or None,
        "claim_uid": lease.claim_uid,
        "owner": str(lease.owner) if lease.owner else None,
        "origin": "grant" if lease.granted else None,
        "state": "superseded" if lease.superseded else None,
        "since": datetime.fromtimestamp(lease.since, UTC).isoformat() if lease.since else None,
    }


def _holder(spelt: str) -> Holder:
    namespace, pod, container = spelt.split("/", 2)
    return Holder(namespace, pod, container)


def _since(record: Record) -> float | None:
    """It is only ever shown, so a bad one does not cost the lease its record."""
    try:
        return datetime.fromisoformat(text(record, "since") or "").timestamp()
    except ValueError:
        return None


def _decode(key: str, record: Record) -> Lease:
    """Raises ValueError. Release 0.1.0 wrote only the first four fields."""
    resource, device_id = text(record, "resource"), text(record, "device")
    ports, nodes = frozenset(texts(record, "ports")), frozenset(texts(record, "nodes"))
    if not (resource and device_id and ports):
        raise ValueError("a field is missing")
    return Lease(
        key=key,
        name=Name(resource, device_id, text(record, "claim") or ""),
        ports=ports,
        nodes=nodes,
        cable_nodes=frozenset(texts(record, "cable_nodes")),
        binding=Binding(text(record, "binding") or (Binding.PATH if nodes else Binding.CDI)),
        kin=frozenset(texts(record, "kin")),
        scheduler=Scheduler(text(record, "scheduler") or Scheduler.KUBELET),
        holders=frozenset(map(_holder, texts(record, "holders"))),
        pods=frozenset(texts(record, "pods")),
        kubelet=text(record, "kubelet"),
        claim_uid=text(record, "claim_uid"),
        owner=Owner.parse(owner) if (owner := text(record, "owner")) else None,
        granted=text(record, "origin") == "grant",
        superseded=text(record, "state") == "superseded",
        since=_since(record),
    )


class LeaseStore:
    """It blocks, and one thread at a time may use it. A bad file costs that record alone."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._holds, self._marks = Records(state_dir, "holds"), Records(state_dir, "ended")
        self._saved: dict[str, Lease] = {}
        self.ended: frozenset[str] = frozenset()
        #: What is wrong with each record that could not be read, written or deleted, by its key.
        self.problems: dict[str, str] = {}

    def load(self, scheduler: Scheduler) -> list[Lease]:
        """A record that cannot be read is still a lease, and is taken for this scheduler's."""
        try:
            loaded = self._holds.load()
        except StateError as error:
            self.problems = {WHOLE_FOLDER: str(error)}
        else:
            self.problems = dict(loaded.unreadable)
            for key, record in loaded.records.items():
                try:
                    self._saved[key] = _decode(key, record)
                except ValueError as error:
                    self.problems[key] = f"{self._holds.path(key)} is damaged: {error}"
        if os.path.isfile(self._state_dir):  # nothing can ever have been stored there
            return []
        for key in self.problems:
            self._saved[key] = Lease(key=key, name=None, scheduler=scheduler, damaged=True)
        try:
            self.ended = frozenset(texts(self._marks.load().records.get(ENDED, {}), "entries"))
        except StateError as error:
            self.problems = self.problems | {ENDED: str(error)}
        return [*self._saved.values()]

    def is_behind(self, leases: Iterable[Lease], ended: frozenset[str]) -> bool:
        wanted = {lease.key: self._as_stored(lease) for lease in leases}
        return wanted != self._saved or ended != self.ended

    def save(self, leases: Iterable[Lease], ended: frozenset[str]) -> None:
        wanted = {lease.key: self._as_stored(lease) for lease in leases}
        # A copy, since the event loop reads these meanwhile.
        saved, problems = dict(self._saved), dict(self.problems)
        changed = [key for key in wanted if wanted[key] != saved.get(key)]
        marks = [ENDED] if ended != self.ended else []
        # In this order, a kill between two writes can lengthen a lease, and never lose one.
        for key in (*changed, *marks, *(saved.keys() - wanted.keys())):
            try:
                if key in wanted:
                    self._holds.put(key, _encode(wanted[key]))
                    saved[key] = wanted[key]
                elif key in saved:
                    self._delete(saved[key])
                    del saved[key]
                else:
                    self._marks.put(ENDED, {"entries": sorted(ended)})
                    self.ended = ended
            except StateError as error:
                problems[key] = str(error)
            else:
                problems.pop(key, None)
        kept = {
            *wanted,
            *saved,
            ENDED,
            *([WHOLE_FOLDER] if os.path.isfile(self._state_dir) else []),
        }
        self._saved, self.problems = saved, {k: text for k, text in problems.items() if k in kept}

    def _as_stored(self, lease: Lease) -> Lease:
        return self._saved[lease.key] if lease.damaged else lease

    def _delete(self, lease: Lease) -> None:
        if lease.key == WHOLE_FOLDER:
            self._holds.load()  # which fails for as long as the trouble lasts
        elif lease.damaged and os.path.lexists(self._holds.path(lease.key)):
            self._holds.set_aside(lease.key)
        else:
            self._holds.delete(lease.key)
