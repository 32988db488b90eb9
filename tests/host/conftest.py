import os
import struct
import subprocess
from contextlib import asynccontextmanager

import pytest
from attrs import asdict, evolve

from fpgaplugin.config import Api, Config
from fpgaplugin.frontends.host.desk import HostDesk
from fpgaplugin.frontends.host.requests import Wish
from fpgaplugin.node.lease import Scheduler
from tests.support.service import service
from tests.support.waiting import eventually


class Peer:
    """A connection, as far as the kernel's word on its other end goes."""

    def __init__(self, pid, uid):
        self._credentials = struct.pack("iII", pid, uid, uid)

    def getsockopt(self, *_):
        return self._credentials


class Host:
    def __init__(self, served):
        self.served = served

    def desk(self, process=None, uid=None):
        pid = process.pid if process else os.getpid()
        return HostDesk(self.served, Peer(pid, os.geteuid() if uid is None else uid))

    async def ask(self, command, by=None, **arguments):
        (result,) = [each async for each in self.desk(uid=by).handle(command, arguments)]
        return result

    def progress(self, process, uid=None, **wish):
        arguments = {"wish": asdict(Wish(**wish)), "program": "/bin/sleep"}
        return self.desk(process, uid).handle("run", arguments)

    async def run(self, process, uid=None, **wish):
        return [each async for each in self.progress(process, uid, **wish)][-1].variables

    def leased(self):
        return sorted(lease.name.device_id for lease in self.served.tenancy.leases)


@pytest.fixture
def hosting(root, node):
    """``async with hosting(**settings) as host`` runs the node's service for ``--api host``."""

    @asynccontextmanager
    async def running(**settings):
        config = Config(
            api=Api.HOST,
            sysfs_root=node.sysfs,
            dev_root=node.dev,
            state_dir=root / "state",
            cdi_dir=root / "cdi",
            poll_interval=0.05,
            hold_down=0,
        )
        async with service(evolve(config, **settings), Scheduler.HOST) as served:
            await eventually(lambda: not served.cache.restrictions.embargo)
            yield Host(served)

    return running


@pytest.fixture
def command():
    """``command()`` starts a process that lasts until it is killed."""
    started = []

    def start():
        started.append(subprocess.Popen(["sleep", "600"]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
