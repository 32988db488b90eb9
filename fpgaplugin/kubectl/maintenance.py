"""``cordon``, ``uncordon`` and ``drain``. The node's own commands do the work, in its pod."""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Sequence
from http import HTTPStatus

from attrs import define, field, frozen

from fpgaplugin.hardware import Reason
from fpgaplugin.kube.kinds import POD
from fpgaplugin.kubectl.api import Api, Refused, path_of
from fpgaplugin.kubectl.cards import reasons_of
from fpgaplugin.kubectl.errors import Failure, Mistake
from fpgaplugin.kubectl.finding import details, pick
from fpgaplugin.kubectl.fleet import CONTAINER, Daemon, Fleet
from fpgaplugin.kubectl.output import say
from fpgaplugin.tenant import PodName

INTERVAL = 1.0
# The node wants several clear answers from its kubelet, even when no time is left.
_LAST_WORD = 5.0


@frozen
class Console:
    """Runs commands in a daemon's pod. kubectl does that, in whichever protocol the cluster has."""

    namespace: str
    #: Those that lead kubectl to the same cluster, as the same user.
    flags: Sequence[str]

    async def run(self, daemon: Daemon, command: str, card: str, *options: str) -> None:
        if daemon.trouble:
            raise Failure(f"cannot {command} a card of {daemon.node}: {daemon.trouble}")
        if not (kubectl := shutil.which("kubectl")):
            raise Failure(f"{command} needs kubectl, which is not on the PATH")
        where = f"--namespace={self.namespace}", f"--container={CONTAINER}", daemon.pod
        process = await asyncio.create_subprocess_exec(
            *(kubectl, "exec", *self.flags, *where, "--"),
            *("fpgaplugin", command, *options, "--", card),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert process.stdout
        assert process.stderr
        complaints = asyncio.create_task(process.stderr.read())
        try:
            async for line in process.stdout:
                say(f"{daemon.node}: {line.decode(errors='replace').rstrip()}")
            said, status = (await complaints).decode(errors="replace"), await process.wait()
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()
        if status:
            lines = (x for x in said.splitlines() if not x.startswith("command terminated with"))
            cause = " ".join(line.removeprefix("fpgaplugin: ") for line in lines)
            raise (Mistake if status == Mistake.status else Failure)(f"{daemon.node}: {cause}")


@define
class Evictions:
    _api: Api
    _node: str
    #: The UID of each pod when it was first seen. One that takes its name later has another card.
    _uids: dict[tuple[str, str], str] = field(factory=dict)

    async def evict(self, holder: PodName) -> str | None:
        """Return what stands in the way for now, if anything does."""
        name = f"{holder.namespace}/{holder.name}"
        pod = await self._api.get(POD, holder.name, holder.namespace)
        if pod is None or pod["spec"].get("nodeName") != self._node:
            return None
        uid = pod["metadata"]["uid"]
        meant = holder.uid or self._uids.setdefault((holder.namespace, holder.name), uid)
        if uid != meant or pod["metadata"].get("deletionTimestamp"):
            return None
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": holder.name, "namespace": holder.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            await self._api.post(
                f"{path_of(POD, holder.namespace, holder.name)}/eviction", eviction
            )
        except Refused as error:
            if error.code == HTTPStatus.TOO_MANY_REQUESTS:
                return f"{name} cannot be evicted yet: {error}"
            if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise Failure(
                    f"cannot evict {name}, and the card stays cordoned: {error}"
                ) from None
        else:
            say(f"evicted {name}")
        return None


@define(kw_only=True)
class Drain:
    """The long wait is here, where it outlasts the daemon's pod and leaves nothing behind in it.

    The node's own ``drain`` then has the last word.
    """

    _fleet: Fleet
    _console: Console
    _daemon: Daemon
    _evictions: Evictions | None
    #: On the monotonic clock.
    _deadline: float | None

    async def run(self, card: str, reason: str) -> None:
        card_id = await self._identify(card)
        await self._console.run(self._daemon, "cordon", card, f"--reason={reason}")
        said = None
        while card_id and (obstacle := await self._obstacle(card_id)):
            if self._deadline and time.monotonic() >= self._deadline:
                name = f"{self._daemon.node}/{card_id}"
                raise Failure(f"{name} is cordoned but not drained: {obstacle}")
            if obstacle != said:
                say(f"waiting: {obstacle}")
            said = obstacle
            await asyncio.sleep(INTERVAL)
        left = max(self._deadline - time.monotonic(), _LAST_WORD) if self._deadline else 0
        await self._console.run(self._daemon, "drain", card_id or card, f"--timeout={left:.0f}s")

    async def _identify(self, card: str) -> str | None:
        """None if the node's status cannot be read, and all of the waiting is left to the node."""
        try:
            return pick(await details(self._fleet, self._daemon), self._daemon.node, card).id
        except Failure:
            if self._evictions:
                raise
            return None

    async def _obstacle(self, card_id: str) -> str:
        try:
            self._daemon = next(iter(await self._fleet.daemons(self._daemon.node)), self._daemon)
            report = await details(self._fleet, self._daemon)
        except Failure as error:
            return str(error)
        cards = [card for card in report.cards if card_id in (card.id, card.parent)]
        if any(card.id == card_id and Reason.CORDONED not in reasons_of(card) for card in cards):
            raise Failure(f"{self._daemon.node}/{card_id} has been uncordoned, so the drain ends")
        holds = [hold for card in cards for hold in card.holds]
        obstacles = [
            f"held by {hold.who}" + (f" ({hold.waiting_for})" if hold.waiting_for else "")
            for hold in holds
        ]
        if self._evictions:
            for pod in sorted({pod for hold in holds for pod in hold.pods}):
                obstacles += filter(None, [await self._evictions.evict(pod)])
        return "; ".join(dict.fromkeys(obstacles))
