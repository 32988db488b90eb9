"""Turns what the node has to tell its tenants into Events on their pods."""

import asyncio
import logging
import secrets
from datetime import UTC, datetime
from http import HTTPStatus

from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import EVENT, POD, ApiClient, ApiError, Object
from fpgaplugin.tenant import Notice, PodName
from fpgaplugin.text import printable

log = logging.getLogger(__name__)

COMPONENT = "fpgaplugin"
_LONGEST_MESSAGE = 1024
# In an outage of the API server, later notices are dropped.
_BACKLOG = 256
_RETRY_INTERVALS = (1, 5, 30, 120)


def new_event(node: str, reason: str, message: str, *, is_warning: bool) -> Object:
    """It is named now, so that a second attempt to send it cannot make a second Event."""
    time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": f"{COMPONENT}.{secrets.token_hex(8)}"},
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": printable(message)[:_LONGEST_MESSAGE],
        "source": {"component": COMPONENT, "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }


async def send(api: ApiClient, event: Object, pod: PodName | None) -> None:
    """To a pod, or with None to the Node. Raises ApiError."""
    if pod is None:  # `kubectl describe` finds events by UID, for which a Node's name also serves
        subject = {"kind": "Node", "name": event["source"]["host"], "uid": event["source"]["host"]}
    else:
        with reading(POD):
            uid = pod.uid or (await api.get(POD, pod.name, pod.namespace))["metadata"]["uid"]
        subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid}
    metadata = event["metadata"] | {"namespace": pod.namespace if pod else "default"}
    involved = {"apiVersion": "v1", **subject}
    try:
        await api.create(EVENT, event | {"metadata": metadata, "involvedObject": involved})
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:  # an attempt whose answer was lost made it
            raise


class Notices:
    def __init__(self, api: ApiClient, node: str) -> None:
        self._api, self._node = api, node
        self._outbox: asyncio.Queue[tuple[Object, PodName]] = asyncio.Queue(_BACKLOG)
        self._complaint: str | None = None

    def post(self, notice: Notice) -> None:
        """It never waits: no start depends on an Event."""
        for pod in notice.pods:
            event = new_event(
                self._node, notice.reason, notice.message, is_warning=notice.is_warning
            )
            if not self._outbox.full():
                self._outbox.put_nowait((event, pod))

    async def run(self) -> None:
        while True:
            await self._deliver(*await self._outbox.get())

    async def _deliver(self, event: Object, pod: PodName) -> None:
        for interval in (*_RETRY_INTERVALS, None):
            try:
                await send(self._api, event, pod)
            except ApiError as error:
                if interval and error.transient:
                    await asyncio.sleep(interval)
                    continue
                if str(error) != self._complaint:
                    log.warning("pod %s/%s gets no event: %s", pod.namespace, pod.name, error)
                self._complaint = str(error)
            return
