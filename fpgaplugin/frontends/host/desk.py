"""What can be asked on the run socket, and by whom. The kernel says who is asking."""

import os
import pwd
import socket
import struct
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import cattrs

from fpgaplugin.control.desk import LOOKING, Desk, Refusal
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.host.jobs import Jobs
from fpgaplugin.frontends.host.lending import Borrower, lend_any
from fpgaplugin.frontends.host.requests import Gres, Progress, Stock, Wish
from fpgaplugin.node import owners
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.lease import Holder
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import in_thread
from fpgaplugin.text import printable

_FOR_EVERYONE = (*LOOKING, "run")
_FOR_SLURM = ("begin_job", "end_job", "jobs", "obstacles", "stock")
_CREDENTIALS = struct.Struct("iII")
_LABEL_LIMIT = 32


async def _user_name(uid: int) -> str:
    try:
        return (await in_thread(partial(pwd.getpwuid, uid))).pw_name
    except KeyError:
        return str(uid)


class HostDesk(Desk):
    def __init__(self, node: NodeService, peer: socket.socket) -> None:
        super().__init__(node)
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self._pid, self._uid, _ = _CREDENTIALS.unpack(credentials)

    async def handle(self, command: str, arguments: Mapping[str, Any]) -> AsyncIterator[object]:
        if command not in _FOR_EVERYONE and self._uid not in (0, os.geteuid()):
            raise Refusal("only the administrator may do that; run it as root")
        try:
            if command in _FOR_SLURM:
                yield await getattr(self, command)(**arguments)
                return
            is_run = command == "run"
            async for result in (
                self._run(**arguments) if is_run else super().handle(command, arguments)
            ):
                yield result
        except (AllocationError, OperationError) as error:
            raise Refusal(str(error)) from None

    async def _run(self, wish: object, program: str) -> AsyncIterator[Progress]:
        """The lease is that of the process which has connected, and which becomes the command."""
        owner = await in_thread(partial(owners.of_process, self._pid))
        if owner is None:
            raise Refusal(
                "the daemon cannot see this process, and so could not tell when it ends; "
                "run the daemon as root, in the host's PID namespace"
            )
        label = printable(os.path.basename(program))[:_LABEL_LIMIT]
        holder = Holder(await _user_name(self._uid), f"pid-{owner.pid}", label)
        borrower = Borrower(self._node, holder, owner)
        async for progress in lend_any(borrower, cattrs.structure(wish, Wish)):
            yield progress

    async def begin_job(self, job: int, uid: int, gres: object) -> dict[str, str]:
        holder = Holder(await _user_name(uid), f"job-{job}", "slurm")
        return await Jobs(self._node).begin(job, holder, cattrs.structure(gres, list[Gres]))

    async def end_job(self, job: int) -> bool:
        return await Jobs(self._node).end(job)

    async def stock(self) -> Stock:
        return Jobs(self._node).stock()

    async def jobs(self) -> list[int]:
        return Jobs(self._node).running()

    async def obstacles(self, gres: object) -> list[str]:
        return await Jobs(self._node).obstacles(cattrs.structure(gres, list[Gres]))
