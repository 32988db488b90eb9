"""The kubelet's record of the devices that it has handed out.

It is no public API. So whatever cannot be understood is no evidence, and is never an error.
"""

import base64
import json
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from fpgaplugin.node import cdi
from fpgaplugin.node.evidence import MOST_DEVICES, Allocation, Checkpoint
from fpgaplugin.node.lease import Binding, Name
from fpgaplugin.tasks import in_thread
from fpgaplugin.wire import device_plugin_pb2 as api

log = logging.getLogger(__name__)

NAME = "kubelet_internal_checkpoint"
SIZE_LIMIT = 16 * 2**20


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.encode():
        raise ValueError("a name is not text")
    return value


def _reply(entry: dict[str, Any]) -> api.Grants.Grant:
    with suppress(DecodeError, LookupError, TypeError, ValueError):
        return api.Grants.Grant.FromString(base64.b64decode(entry["AllocResp"]))
    return api.Grants.Grant()  # the entry still shows that the pod has the device


def _nodes(reply: api.Grants.Grant, dev_root: Path) -> frozenset[str]:
    paths = [node.host_path for node in reply.nodes] + [mount.host_path for mount in reply.mounts]
    return frozenset(
        str(path.relative_to(root))
        for path in map(Path, map(os.path.normpath, paths))
        for root in (dev_root, Path("/dev"))
        if root in path.parents
    )


def _allocations(entry: dict[str, Any], dev_root: Path) -> Iterator[Allocation]:
    reply = _reply(entry)
    cdi_names = [device.name for device in reply.cdi_devices]
    ports, nodes = frozenset(filter(None, map(cdi.port_of, cdi_names))), _nodes(reply, dev_root)
    binding = Binding.UNKNOWN
    if bool(ports) != bool(nodes) and all(name.startswith(f"{cdi.KIND}=") for name in cdi_names):
        binding = Binding.CDI if ports else Binding.PATH
    ids = frozenset(_text(id_) for some in entry["DeviceIDs"].values() for id_ in list.copy(some))
    for device_id in sorted(ids) if len(ids) <= MOST_DEVICES else ():
        yield Allocation(
            name=Name(_text(entry["ResourceName"]), device_id),
            pod=_text(entry["PodUID"]),
            binding=binding,
            ports=ports,
            nodes=nodes,
            kin=ids - {device_id},
        )


def parse(content: bytes, dev_root: Path) -> tuple[Allocation, ...]:
    """Raises ValueError. Half of it will not do, since its silence counts as evidence too."""
    try:
        entries = json.loads(content)["Data"]["PodDeviceEntries"]
        entries = [] if entries is None else list.copy(entries)
        return tuple(each for entry in entries for each in _allocations(entry, dev_root))
    except (AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"it has an unknown shape ({error!r})") from None


class CheckpointFile:
    """``dev_root`` is where the container runtime sees the device nodes."""

    def __init__(self, plugin_dir: Path, dev_root: Path) -> None:
        self._path, self._dev_root = plugin_dir / NAME, dev_root
        self._version: str | None = None
        self._parsed: Checkpoint | None = None
        self._complaint: str | None = None

    async def read(self) -> Checkpoint | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"
        if version != self._version:
            parsed = await in_thread(lambda: self._load(status, version))
            self._version, self._parsed = version, parsed
        return self._parsed

    def _load(self, status: os.stat_result, version: str) -> Checkpoint | None:
        try:
            if not stat.S_ISREG(status.st_mode) or status.st_size > SIZE_LIMIT:
                raise ValueError(f"it is not a file of at most {SIZE_LIMIT >> 20} MiB")
            return Checkpoint(version, parse(self._path.read_bytes(), self._dev_root))
        except (OSError, ValueError) as error:
            if str(error) != self._complaint:
                log.warning("doing without the kubelet's checkpoint, %s: %s", self._path, error)
            self._complaint = str(error)
            return None
