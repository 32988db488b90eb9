"""Requests to the API server, a bounded number at a time."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from typing import Any, Self

import httpx2

from fpgaplugin import __version__
from fpgaplugin.kube.http import cause_of, may_use_proxy, retry_after
from fpgaplugin.kube.kinds import Kind, Object
from fpgaplugin.kubectl import credentials
from fpgaplugin.kubectl.errors import Failure, Mistake
from fpgaplugin.kubectl.kubeconfig import Access
from fpgaplugin.text import quoted

CONCURRENCY = 48
_LEAST_PATIENCE = 30.0
_ATTEMPTS_WHEN_BUSY = 3
_NAME = re.compile(r"[a-z0-9][a-z0-9.:-]{0,260}")
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Refused(Failure):
    def __init__(self, response: httpx2.Response) -> None:
        self.code = response.status_code
        #: Whether the API server said it, and not whatever it had passed the request on to.
        self.is_own = False
        message = response.text
        with suppress(ValueError, LookupError, TypeError):
            message, self.is_own = str(response.json()["message"]), True
        super().__init__(" ".join(message.split())[:600] or response.reason_phrase)


class Late(Failure):
    pass


def path_of(kind: Kind, namespace: str | None = None, name: str | None = None) -> str:
    for text in (namespace, name):
        if text is not None and not _NAME.fullmatch(text):
            raise Mistake(f"{quoted(text)} is not a name that Kubernetes allows")
    parts = [f"/apis/{kind.group}" if kind.group else "/api", kind.version]
    parts += ["namespaces", namespace] if namespace else []
    return "/".join(filter(None, [*parts, kind.plural, name]))


class Api:
    """``headers`` go with each request. ``patience`` is in seconds, and None has no end."""

    def __init__(
        self, access: Access, headers: Sequence[tuple[str, str]], patience: float | None
    ) -> None:
        self._access, self._headers = access, headers
        # A short one is meant for the nodes. A list of hundreds of pods needs longer.
        self._patience = patience and max(patience, _LEAST_PATIENCE)
        self._turns = asyncio.Semaphore(CONCURRENCY)
        self._closing = AsyncExitStack()
        self._credentials = credentials.obtain(access)
        #: Each has one connection. A shared pool looks over all of its own at every request.
        self._idle: list[httpx2.AsyncClient] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        """None if there is no such object."""
        try:
            return await self._object("GET", path_of(kind, namespace, name))
        except Refused as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def names(self, kind: Kind, namespace: str | None = None, **query: str) -> list[str]:
        path, headers = path_of(kind, namespace), {"Accept": _ONLY_METADATA}
        found = await self._object("GET", path, params=query, headers=headers)
        return [item["metadata"]["name"] for item in found.get("items") or ()]

    async def items(self, kind: Kind, namespace: str | None = None, **query: str) -> list[Object]:
        found = await self._object("GET", path_of(kind, namespace), params=query)
        return list(found.get("items") or ())

    async def post(self, path: str, body: Object) -> Object:
        return await self._object("POST", path, json=body)

    async def send(self, method: str, path: str, patience: float | None, **more: Any) -> bytes:
        """Raises Refused, Late or Failure. The time runs only once it is this request's turn."""
        server = str(self._access.cluster["server"])
        if name := self._access.cluster.get("tls-server-name"):
            more["extensions"] = {"sni_hostname": name}
        try:
            async with self._turns, asyncio.timeout(patience):
                response = await self._persist(method, server.rstrip("/") + path, more)
        except TimeoutError:
            raise Late(f"{server} did not answer in {patience:g} s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Failure(f"cannot reach the API server at {server}: {cause_of(error)}") from None
        if not response.is_success:
            raise Refused(response)
        return response.content

    async def _object(self, method: str, path: str, **more: Any) -> Object:
        content = await self.send(method, path, self._patience, **more)
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            raise Failure(f"{self._access.cluster['server']} is no Kubernetes API server") from None

    async def _persist(self, method: str, url: str, more: dict[str, Any]) -> httpx2.Response:
        used = self._credentials
        response = await self._attempt(method, url, more)
        if response.status_code == HTTPStatus.UNAUTHORIZED:  # a watch or a drain outlasts a token
            if used is self._credentials:
                self._credentials, self._idle = credentials.obtain(self._access), []
            response = await self._attempt(method, url, more)
        for _ in range(_ATTEMPTS_WHEN_BUSY if method == "GET" else 0):
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                break
            await asyncio.sleep(retry_after(response) or 0)
            response = await self._attempt(method, url, more)
        return response

    async def _attempt(self, method: str, url: str, more: dict[str, Any]) -> httpx2.Response:
        idle = self._idle
        client = idle.pop() if idle else self._connect()
        try:
            return await client.request(method, url, **more)
        finally:
            idle.append(client)

    def _connect(self) -> httpx2.AsyncClient:
        cluster, given = self._access.cluster, self._credentials
        headers = [("User-Agent", f"kubectl-fpga/{__version__}"), *self._headers]
        headers += [("Authorization", given.authorization)] if given.authorization else []
        try:
            client = httpx2.AsyncClient(
                verify=given.tls,
                headers=headers,
                proxy=cluster.get("proxy-url"),
                trust_env=may_use_proxy(cluster["server"]),
                timeout=None,
            )
        except (httpx2.InvalidURL, ValueError, TypeError, ImportError) as error:
            raise Mistake(f"cannot use the kubeconfig's server or proxy: {error}") from None
        self._closing.push_async_callback(client.aclose)
        return client
