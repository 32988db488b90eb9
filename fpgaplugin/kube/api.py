"""The daemon's one client for the API server. Objects go in and come out as plain JSON values.

Importing this module is cheap: lightkube is loaded when a client is made.
"""

import logging
import os
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Self

from fpgaplugin.config import Config, ConfigError
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.kinds import EVENT, NODE, POD, Kind, Object
from fpgaplugin.kube.retry import RemoteError

__all__ = ["EVENT", "NODE", "POD", "ApiClient", "ApiError", "Kind", "Object", "has_access"]

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
#: For a whole request, unless the call gives its own.
TIMEOUT = 10.0

#: Whatever went wrong with a request: no answer, a refusal, or an answer that makes no sense.
ApiError = RemoteError


def has_access(config: Config) -> bool:
    """Whether the daemon was given a kubeconfig or a token. It never looks for either elsewhere."""
    in_cluster = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return bool(config.kubeconfig) or (in_cluster and os.path.exists(f"{SERVICE_ACCOUNT}/token"))


class ApiClient:
    """Each call is one attempt, and fails only with :class:`ApiError`. See ``retry`` for more."""

    def __init__(self, config: Config) -> None:
        """Sends nothing. Raises ConfigError if there are no usable credentials."""
        if not has_access(config):
            raise ConfigError(
                "no access to the API server: mount a service account's token in the pod "
                "(automountServiceAccountToken), or pass --kubeconfig"
            )
        if config.master and not config.kubeconfig:
            log.warning("master is ignored without kubeconfig")
        from fpgaplugin.kube.connection import Connection

        self._connection = Connection(config.kubeconfig, config.master, SERVICE_ACCOUNT)
        self._calling = self._connection.calling

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def get(
        self, kind: Kind, name: str, namespace: str | None = None, *, timeout: float = TIMEOUT
    ) -> Object:
        async with self._calling("get", kind, namespace, name, timeout) as (client, resource):
            return dict(await client.get(resource, name, namespace=namespace))

    async def list(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        fields: Mapping[str, str],
        labels: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> list[Object]:
        """``fields`` is required, since thousands of nodes must not each list everything.

        With no namespace, it looks in all of them.
        """
        scope = (namespace or "*") if kind.namespaced else None
        async with self._calling("list", kind, namespace, None, timeout) as (client, resource):
            found = client.list(
                resource, namespace=scope, fields=dict(fields), labels=dict(labels or {})
            )
            return [dict(item) async for item in found]

    async def create(
        self, kind: Kind, body: Object, *, dry_run: bool = False, timeout: float = TIMEOUT
    ) -> Object:
        """The namespace is the body's. ``apiVersion`` and ``kind`` may be left out."""
        namespace = body["metadata"].get("namespace")
        async with self._calling("create", kind, namespace, None, timeout) as (client, resource):
            return dict(await client.create(resource(body), dry_run=dry_run))

    async def update(self, kind: Kind, body: Object, *, timeout: float = TIMEOUT) -> Object:
        namespace, name = body["metadata"].get("namespace"), body["metadata"]["name"]
        async with self._calling("update", kind, namespace, name, timeout) as (client, resource):
            return dict(await client.replace(resource(body)))

    async def patch(
        self,
        kind: Kind,
        name: str,
        changes: Mapping[str, Any],
        namespace: str | None = None,
        *,
        timeout: float = TIMEOUT,
    ) -> Object:
        """A JSON merge patch, in which None removes a key."""
        async with self._calling("patch", kind, namespace, name, timeout) as (client, resource):
            merge = self._connection.MERGE
            return dict(
                await client.patch(resource, name, changes, namespace=namespace, patch_type=merge)
            )

    async def delete(
        self, kind: Kind, name: str, namespace: str | None = None, *, timeout: float = TIMEOUT
    ) -> None:
        """An object that has gone already is no error."""
        try:
            async with self._calling("delete", kind, namespace, name, timeout) as (client, its):
                await client.delete(its, name, namespace=namespace)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def node_as_owner(self, name: str) -> Object:
        """For ``ownerReferences``. It is read each time: a node that joins again has a new UID."""
        found = await self.get(NODE, name)
        with reading(NODE):
            uid = found["metadata"]["uid"]
        return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
