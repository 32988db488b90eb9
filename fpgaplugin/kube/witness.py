"""Everything that the kubelet can tell of holders, gathered for the node."""

import os
import time
from collections.abc import Collection
from pathlib import Path

from fpgaplugin.config import Config
from fpgaplugin.kube import cgroups
from fpgaplugin.kube.checkpoint import CheckpointFile
from fpgaplugin.kube.pod_resources import PodResources, PodResourcesError
from fpgaplugin.node.evidence import Testimony


def _may_exist(path: Path) -> bool:
    """What this user cannot reach may well be there."""
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


class KubeletWitness:
    def __init__(self, config: Config, socket: Path) -> None:
        self._api = PodResources(socket, config.node_name)
        self._checkpoint = CheckpointFile(config.plugin_dir, config.host_dev_root)
        self._cgroups = config.cgroup_root or config.sysfs_root / "fs/cgroup"

    @classmethod
    def of(cls, config: Config) -> "KubeletWitness | None":
        return cls(config, config.pod_resources) if config.pod_resources else None

    @property
    def is_present(self) -> bool:
        return os.path.exists(self._api.socket)

    @property
    def is_expected(self) -> bool:
        return _may_exist(self._api.socket.parent)

    @property
    def kubelet(self) -> str | None:
        try:
            return self._api.identify()
        except PodResourcesError:
            return None

    async def hear(self, timeout: float) -> Testimony:
        asked_at, answer, problem = time.monotonic(), None, None
        try:
            answer = await self._api.ask(timeout)
        except PodResourcesError as error:
            problem = str(error)
        # Afterwards, so that any later version of it was written after this answer.
        checkpoint = await self._checkpoint.read()
        return Testimony(asked_at=asked_at, answer=answer, problem=problem, checkpoint=checkpoint)

    def running(self, pods: Collection[str]) -> frozenset[str] | None:
        return cgroups.running(self._cgroups, pods)

    async def close(self) -> None:
        await self._api.close()
