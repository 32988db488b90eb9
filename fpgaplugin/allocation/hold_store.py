"""Holds in the state folder, so that a restart does not forget which card an ID used to name."""

from pathlib import Path

from fpgaplugin.cache import Hold
from fpgaplugin.state.records import Records, digest, text, texts


def _key(hold: Hold) -> str:
    return digest(hold.resource, hold.device_id)


class HoldStore:
    """Raises StateError where the folder fails."""

    def __init__(self, state_dir: Path) -> None:
        self._records = Records(state_dir, "holds")
        self.saved: set[Hold] = set()
        self.unreadable: list[str] = []

    def load(self) -> set[Hold]:
        loaded = self._records.load()
        self.unreadable = [*loaded.unreadable.values()]
        self.saved = {
            Hold(
                resource=text(record, "resource") or "",
                device_id=text(record, "device") or "",
                ports=frozenset(texts(record, "ports")),
                nodes=frozenset(texts(record, "nodes")),
            )
            for record in loaded.records.values()
        }
        return set(self.saved)

    def save(self, holds: set[Hold]) -> None:
        for hold in holds - self.saved:
            names = {"resource": hold.resource, "device": hold.device_id}
            places = {"ports": sorted(hold.ports), "nodes": sorted(hold.nodes)}
            self._records.put(_key(hold), {**names, **places})
            self.saved.add(hold)
        current = set(map(_key, holds))
        for hold in self.saved - holds:
            if _key(hold) not in current:
                self._records.delete(_key(hold))
            self.saved.remove(hold)
