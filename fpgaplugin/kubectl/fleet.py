"""Asks every node. One that cannot answer costs only its own answer."""

import asyncio
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from http import HTTPStatus
from typing import Generic, TypeVar

import cattrs
from attrs import frozen
from cattrs.strategies import configure_union_passthrough

from fpgaplugin import routes
from fpgaplugin.kube.kinds import CONFIG_MAP, NODE, POD, Kind, Object
from fpgaplugin.kubectl.api import Api, Late, Refused, path_of
from fpgaplugin.kubectl.errors import Failure
from fpgaplugin.reports import Catalog

T = TypeVar("T")

CONTAINER = "fpgaplugin"
_LABEL = "app.kubernetes.io/name=fpgaplugin"
_REVIEW = Kind("SelfSubjectAccessReview", "selfsubjectaccessreviews", False, "authorization.k8s.io")
_STALE_AFTER = 5 * routes.CATALOG_RENEWAL
_CONVERTER = cattrs.Converter(detailed_validation=False)
configure_union_passthrough(str | int | None, _CONVERTER)


class Mark(StrEnum):
    DOWN = "node-down"
    SLOW = "node-slow"
    OLDER = "older-release"
    GARBLED = "bad-answer"
    NO_STORE = "store-unreadable"


@frozen
class Silence:
    """Why a node's answer is missing."""

    node: str
    reason: Mark
    detail: str


@frozen
class Answers(Generic[T]):
    by_node: dict[str, T]
    silences: list[Silence]

    @classmethod
    def of(cls, outcomes: Iterable[tuple[str, T | Silence]]) -> "Answers[T]":
        ordered = sorted(outcomes, key=lambda outcome: outcome[0])
        answers = {node: said for node, said in ordered if not isinstance(said, Silence)}
        return cls(answers, [said for _, said in ordered if isinstance(said, Silence)])


@frozen(kw_only=True)
class Daemon:
    node: str
    pod: str
    port: int | None
    #: Why it is not running, if it is not.
    trouble: str | None


def _node_of(pod: Object) -> str:
    """Until a DaemonSet's pod is scheduled, only its affinity says where it belongs."""
    with suppress(LookupError):
        affinity = pod["spec"]["affinity"]["nodeAffinity"]
        (term, *_) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        return str(pod["spec"].get("nodeName") or term["matchFields"][0]["values"][0])
    return str(pod["spec"].get("nodeName") or pod["metadata"]["name"])


def _daemon(pod: Object) -> Daemon:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", ())}
    waiting = states.get(CONTAINER, {}).get("waiting", {}).get("reason")
    state = waiting or status.get("phase", "Pending")
    return Daemon(
        node=_node_of(pod),
        pod=name,
        port=next((port["containerPort"] for port in ports if port.get("name") == "metrics"), None),
        trouble=None if state == "Running" else f"its pod {name} is not running ({state})",
    )


def _parsed(node: str, content: str | bytes, kind: type[T]) -> T | Silence:
    try:
        return _CONVERTER.structure(json.loads(content), kind)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Silence(node, Mark.GARBLED, "its answer is not understood; upgrade kubectl-fpga")


def _published(config_map: Object) -> tuple[str, Catalog | Silence]:
    node, data = config_map["metadata"]["name"], config_map.get("data") or {}
    try:
        age = datetime.now(UTC) - datetime.fromisoformat(data[routes.WRITTEN_KEY])
    except (KeyError, ValueError, TypeError):
        return node, Silence(node, Mark.GARBLED, "its catalog has no date")
    if age.total_seconds() > _STALE_AFTER:
        detail = f"its catalog was last written {age.total_seconds() / 60:.0f} minutes ago"
        return node, Silence(node, Mark.DOWN, detail)
    return node, _parsed(node, data.get(routes.CATALOG_KEY, ""), Catalog)


@frozen
class Fleet:
    api: Api
    #: The daemons'. No other is searched, since anyone can give a pod their label.
    namespace: str
    #: For one node's answer, in seconds.
    patience: float | None
    #: Of nodes, by their labels.
    selector: str | None = None

    async def daemons(self, node: str | None = None) -> list[Daemon]:
        """One to a node."""
        query = {"fieldSelector": f"spec.nodeName={node}"} if node else {}
        try:
            pods = await self.api.items(POD, self.namespace, labelSelector=_LABEL, **query)
        except Refused as error:
            raise self._explained(error) from None
        if not pods and not node:
            raise Failure(
                f"fpgaplugin has no pod in the namespace {self.namespace}; "
                "if it is installed in another, pass --plugin-namespace"
            )
        # During an update the last of these counts: the one that runs and is not on its way out.
        pods.sort(key=lambda pod: "deletionTimestamp" not in pod["metadata"])
        found = sorted(map(_daemon, pods), key=lambda daemon: daemon.trouble is None)
        by_node = {daemon.node: daemon for daemon in found}
        return [by_node[name] for name in await self._selected(by_node)]

    async def ask(self, daemons: Collection[Daemon], route: str, kind: type[T]) -> Answers[T]:
        async def ask_one(daemon: Daemon) -> tuple[str, T | Silence]:
            return daemon.node, await self._ask(daemon, route, kind)

        return Answers.of(await asyncio.gather(*map(ask_one, daemons)))

    async def catalogs(self) -> Answers[Catalog]:
        """From the daemons if the user may ask them, and otherwise as they are published."""
        if await self._may_ask_daemons():
            return await self.ask(await self.daemons(), routes.CATALOG_ROUTE, Catalog)
        namespace = f"{self.namespace}-catalog"
        try:
            maps = await self.api.items(CONFIG_MAP, namespace, labelSelector=routes.CATALOG_LABEL)
        except Refused as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            raise Failure(
                f"you may not read the FPGA catalogs in the namespace {namespace}; "
                "ask an administrator to add you to kubectl.tenants in fpgaplugin's chart"
            ) from None
        if not maps:
            raise Failure(
                f"no node has published a catalog in the namespace {namespace}; "
                "an administrator turns that on with kubectl.tenants in fpgaplugin's chart"
            )
        published = dict(map(_published, maps))
        return Answers.of((node, published[node]) for node in await self._selected(published))

    async def _selected(self, nodes: Collection[str]) -> list[str]:
        if not self.selector:
            return [*nodes]
        return [n for n in await self.api.names(NODE, labelSelector=self.selector) if n in nodes]

    async def _may_ask_daemons(self) -> bool:
        right = {"verb": "get", "resource": "pods", "subresource": "proxy"}
        spec = {"resourceAttributes": right | {"namespace": self.namespace}}
        review = await self.api.post(path_of(_REVIEW), {"spec": spec})
        return bool(review.get("status", {}).get("allowed"))

    async def _ask(self, daemon: Daemon, route: str, kind: type[T]) -> T | Silence:
        node = daemon.node
        if daemon.trouble or not daemon.port:
            return Silence(node, Mark.DOWN, daemon.trouble or f"{daemon.pod} has no metrics port")
        path = f"{path_of(POD, self.namespace, f'{daemon.pod}:{daemon.port}')}/proxy{route}"
        try:
            return _parsed(node, await self.api.send("GET", path, self.patience), kind)
        except Late:
            detail = f"no answer in {self.patience:g} s; a firewall may keep the API server out"
            return Silence(node, Mark.SLOW, detail)
        except Refused as error:
            if error.is_own and error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise self._explained(error) from None
            if error.code == HTTPStatus.NOT_FOUND and not error.is_own:
                return Silence(node, Mark.OLDER, "its release has no status to read; upgrade it")
            return Silence(node, Mark.DOWN, str(error))
        except Failure as error:
            return Silence(node, Mark.DOWN, str(error))

    def _explained(self, error: Refused) -> Failure:
        if error.code != HTTPStatus.FORBIDDEN:
            return error
        return Failure(
            f"this command is for operators, and needs kubectl.viewers or kubectl.operators in "
            f"fpgaplugin's chart; tenants have `get resources`, `get functions` and `why` ({error})"
        )
