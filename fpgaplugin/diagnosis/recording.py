"""Takes a snapshot: the FPGA-related part of a node's sysfs, and its device nodes."""

import asyncio
import errno
import os
import stat
from contextlib import suppress
from functools import partial

from attrs import evolve

from fpgaplugin.cache import Discovery, scan
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.diagnosis.unclaimed import find_candidates
from fpgaplugin.drivers import recordable
from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.sim.manifest import Entry, Kind

# After this many, the rest of a card's files are taken to hang too, and are left alone.
_HANGS_PER_CARD = 2


def _with_content(file: Entry, raw: bytes | int | None) -> Entry | None:
    if raw is None:
        return evolve(file, kind=Kind.HUNG)
    if isinstance(raw, int):
        return evolve(file, detail=f"!{errno.errorcode.get(raw, 'EIO')}")
    kept = recordable.kept_of(file.path, raw)
    if isinstance(kept, bytes):
        return evolve(file, binary=kept)
    return None if kept is None else evolve(file, detail=kept)


async def _record_paths(root: str, paths: list[str]) -> list[Entry]:
    """One read at a time, as the daemon reads a card."""
    entries, hangs = [], 0
    for path in paths:
        with suppress(OSError):  # it has gone since it was listed
            status = os.lstat(path)
            entry = partial(Entry, path=f"/sys{path[len(root) :]}", mode=status.st_mode & 0o777)
            if stat.S_ISDIR(status.st_mode):
                entries.append(entry(Kind.FOLDER))
            elif stat.S_ISLNK(status.st_mode):
                if (target := os.path.realpath(path)).startswith(f"{root}/"):
                    relative = os.path.relpath(target, os.path.dirname(path))
                    entries.append(entry(Kind.LINK, detail=relative))
            else:
                read = partial(sysfs.read_bytes, path, recordable.size_of(path))
                raw = await patiently(read) if hangs < _HANGS_PER_CARD else None
                hangs += raw is None
                if file := _with_content(entry(Kind.FILE), raw):
                    entries.append(file)
    return entries


def _masked(entries: list[Entry]) -> list[Entry]:
    """Equal serial numbers stay equal, since that is what joins the chips of some cards."""
    masks: dict[str, str] = {}

    def mask(entry: Entry) -> Entry:
        if entry.kind is not Kind.FILE or not recordable.is_serial(entry.path):
            return entry
        serial = sysfs.as_label(sysfs.decode(entry.detail.encode()))
        if serial is None:
            return entry
        return evolve(entry, detail=masks.setdefault(serial, f"MASKED{len(masks) + 1:06}\n"))

    return [mask(entry) for entry in entries]


def _record_nodes(discovery: Discovery, names: set[str]) -> list[Entry]:
    entries = []
    for name in names:
        path = f"/dev/{name}"
        with suppress(OSError, ValueError):
            status = os.stat(f"{discovery.dev_root}/{name}")
            number = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
            if os.path.normpath(path) == path and not stat.S_ISDIR(status.st_mode):
                entries.append(Entry(Kind.NODE, path, status.st_mode & 0o777, number))
    return entries


async def record(discovery: Discovery) -> list[Entry]:
    root = str(discovery.sysfs_root)
    cards = (await scan(discovery)).inventory.values()
    parts = [part for card in cards for part in card.parts]
    folders = {card.path for card in cards} | {part.path for part in parts}
    folders |= {candidate.pci.path for candidate in await find_candidates(discovery)}
    others = (name for card in cards for name in (*card.spare_functions, *card.lent_functions))
    folders |= {f"{root}/bus/pci/devices/{address}" for address in others}
    tops = {pci.enclosing(folder) or folder for folder in map(os.path.realpath, folders)}
    tops = {top for top in tops if top.startswith(f"{root}/")}

    groups = [*map(recordable.of_device, sorted(tops)), [*recordable.around(root, tops)]]
    recorded = await asyncio.gather(*(_record_paths(root, paths) for paths in groups))
    entries = {entry.path: entry for group in recorded for entry in group}
    nodes = {node.name for part in parts for node in part.nodes}
    nodes |= {name for e in entries.values() for name in recordable.nodes_named(e.path, e.detail)}
    # A folder needs a line only if nothing in it has one.
    implied = {os.path.dirname(path) for path in entries}
    kept = [entry for path, entry in entries.items() if path not in implied]
    return _masked(kept) + _record_nodes(discovery, nodes)
