"""Container Device Interface specs, through which a grant follows its physical card.

A CDI device is one port, or one card's management side, named by where it is on the PCI bus. The
runtime looks the name up at every container start, so a restart finds the card's current nodes, or
no device at all and fails. All are in one file, so that two cards can swap nodes in one step.

https://github.com/cncf-tags/container-device-interface/blob/main/SPEC.md
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fpgaplugin.cache import Card, DeviceCache, Fault, Hold, Mode, Node, Reason, Snapshot
from fpgaplugin.config import Config
from fpgaplugin.files import write_atomically
from fpgaplugin.node.grant import AllocationError, Grant, container_path
from fpgaplugin.tasks import Nudge

KIND = "fpgaplugin.io/fpga"
# The first with hostPath. containerd 1.7 refuses 1.0.0.
_VERSION = "0.5.0"
_RETRY_INTERVAL = 1.0
_ADDRESS = re.compile(r"^([0-9a-f]{4,8})-([0-9a-f]{2})-")

#: The container edits of each CDI device, by its name.
Edits = Mapping[str, Mapping[str, Any]]


def render(kind: str, devices: Edits) -> bytes:
    """A spec of these devices, each given as its container edits."""
    listed = [{"name": name, "containerEdits": edits} for name, edits in sorted(devices.items())]
    return json.dumps({"cdiVersion": _VERSION, "kind": kind, "devices": listed}).encode()


def write_spec(path: Path, kind: str, devices: Edits) -> str | None:
    """Return what went wrong, if anything did."""
    try:
        if devices:
            write_atomically(path, render(kind, devices))
        else:  # a spec with no devices is invalid
            path.unlink(missing_ok=True)
    except OSError as error:
        with suppress(OSError):  # no spec is better than one that may name the wrong card
            path.unlink()
        return f"cannot write {path}: {error.strerror}"
    return None


def read_spec(path: Path) -> Edits:
    """What an earlier run wrote, or nothing."""
    with suppress(OSError, LookupError, TypeError, ValueError):
        devices = json.loads(path.read_bytes())["devices"]
        found = {str(device["name"]): dict(device["containerEdits"]) for device in devices}
        return {name: edits for name, edits in found.items() if all(map(str.strip, _paths(edits)))}
    return {}


def is_fully_read(cache: DeviceCache) -> bool:
    """False while a card may have ports that are not known yet. Their specs must not be dropped."""
    return cache.is_settled and not any(
        card.is_unread for card in cache.snapshot.inventory.values()
    )


def _name(key: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", key)


def port_of(cdi_name: str) -> str | None:
    """The key of the port that one of our CDI devices stands for."""
    kind, _, name = cdi_name.partition("=")
    if kind != KIND or name.endswith(_management_name("")):
        return None
    return _ADDRESS.sub(r"\1:\2:", name)


def _management_name(card_id: str) -> str:
    return f"{_name(card_id)}-management"


def device_names(grant: Grant) -> list[str]:
    names: list[str] = []
    for device in grant.devices:
        names += map(_name, device.ports)
        if device.manages:
            names.append(_management_name(device.card))
    return [f"{KIND}={name}" for name in names]


def _parts(card: Card, mode: Mode, holds: Iterable[Hold]) -> Iterator[tuple[str, tuple[Node, ...]]]:
    # No restart may give a second holder a cable's node that another still has.
    taken = {name for hold in holds for name in hold.ways_into(card)} if card.cable else ()
    # Offered or not: a pod on a card that is now cordoned or hot must still be able to restart.
    if mode is Mode.REGION_DEVEL or not card.management_only:
        for port in card.ports:
            yield _name(port.key), tuple(node for node in port.nodes if node.name not in taken)
    if card.region and mode is Mode.REGION_DEVEL:
        yield _management_name(card.id), card.region.nodes


def _paths(edits: Mapping[str, Any]) -> list[str]:
    return [node["path"] for node in edits.get("deviceNodes", ())]


class CdiSpecs:
    """Keeps the spec in step with the cache. It outlasts us, so that containers can restart."""

    def __init__(
        self, cache: DeviceCache, config: Config, failing: Callable[[Fault | None], None]
    ) -> None:
        """``failing`` is told the fault with which to withhold every device, or None."""
        self._cache, self._failing = cache, failing
        self._path = config.cdi_dir / f"{KIND.replace('/', '-')}.json"
        self._host_dev_root = config.host_dev_root
        self._covers: Snapshot | None = None
        self._inherited = read_spec(self._path)
        self._written: tuple[dict[str, tuple[Node, ...]], Edits] | None = None
        self._problem: str | None = None
        self._failed = Nudge()

    def sync(self) -> None:
        """Call this before offering a snapshot's devices. If it fails, they turn Unhealthy."""
        if self._covers is self._cache.snapshot:
            return
        inventory, mode = self._cache.snapshot.inventory, self._cache.policy.mode
        holds = self._cache.restrictions.holds
        cards = [dict(_parts(card, mode, holds)) for card in inventory.values()]
        parts = {name: nodes for card in cards for name, nodes in card.items()}
        # Halfway through a renumbering two cards can seem to have one node. Neither gets it.
        owners = Counter(
            name
            for card in cards
            for name in {node.name for nodes in card.values() for node in nodes if not node.shared}
        )
        usable = {
            name: nodes
            for name, nodes in parts.items()
            if nodes and all(node.present and owners[node.name] < 2 for node in nodes)
        }
        if self._inherited:
            taken = set(map(container_path, owners))
            self._inherited = {
                name: edits
                for name, edits in ({} if is_fully_read(self._cache) else self._inherited).items()
                if name not in parts and taken.isdisjoint(_paths(edits))
            }
        if (usable, self._inherited) != self._written:
            self._write(usable)
        self._covers = self._cache.snapshot

    def names_for(self, grant: Grant) -> list[str]:
        """The CDI devices of a grant, once it is sure that the runtime will find them."""
        if not os.path.exists(self._path):
            self._covers = self._written = None
        self.sync()
        if self._problem:
            raise AllocationError(f"cannot allocate through CDI: {self._problem}")
        return device_names(grant)

    async def run(self) -> None:
        """Drop what was inherited once the cards have been read, and try again after a failure."""
        await self._cache.settle()
        self._covers = None
        self.sync()
        while True:
            await self._failed.wait(_RETRY_INTERVAL if self._problem else None)
            if self._problem:
                self._covers = None
                self.sync()

    def remove(self) -> None:
        """For a daemon that stops with nothing granted. The next writes it before it offers."""
        write_spec(self._path, KIND, {})

    def _write(self, usable: dict[str, tuple[Node, ...]]) -> None:
        failing = self._problem is not None
        edits = {name: {"deviceNodes": [*map(self._edit, nodes)]} for name, nodes in usable.items()}
        self._problem = write_spec(self._path, KIND, {**self._inherited, **edits})
        self._written = None if self._problem else (usable, self._inherited)
        if self._problem and not failing:
            self._failed()
        self._failing(Fault(Reason.NO_CDI_SPEC, self._problem) if self._problem else None)

    def _edit(self, node: Node) -> dict[str, object]:
        return {
            "path": container_path(node.name),
            "hostPath": f"{self._host_dev_root / node.name}",
            "permissions": "rw",
            # The container's own copy of the node, so that it need not run as root.
            "fileMode": 0o666,
        }
