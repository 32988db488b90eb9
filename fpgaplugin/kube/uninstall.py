"""Taking a release off a cluster, in the order that strands no pod and leaves no label."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import NODE, POD, ApiClient, Kind, Object
from fpgaplugin.kube.kinds import CLAIM
from fpgaplugin.kube.node_metadata import changes_to

DAEMON_SET = Kind("DaemonSet", "daemonsets", namespaced=True, group="apps")
_DAEMONS = {"app.kubernetes.io/name": "fpgaplugin"}
# For every claim or every Node of a large cluster.
_LIST_TIMEOUT = 60.0
# A pod on a node that is down never goes.
_STOP_PATIENCE = 45.0
_STOP_INTERVAL = 0.5
_MOST_NAMED = 50


class ClaimsInUse(Exception):
    pass


class Uninstaller:
    """Each step can be taken again, so a run that failed needs only repeating."""

    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        daemon_sets: Collection[str],
        say: Callable[[str], None],
    ) -> None:
        self._api, self._namespace, self._daemon_sets, self._say = api, namespace, daemon_sets, say

    async def run(self, *, claims: bool) -> None:
        """Raises ClaimsInUse or ApiError."""
        if claims:
            await self._require_no_claims("nothing was removed. End them, and uninstall again")
        await self._stop_daemons()  # first, or they would put their labels back
        await self._unlabel_nodes()
        if claims:
            await self._require_no_claims(
                "they began as the driver stopped. Bring it back with `helm rollback`, end them, "
                "and uninstall again"
            )

    async def _require_no_claims(self, advice: str) -> None:
        listed = await self._api.list(CLAIM, fields={}, timeout=_LIST_TIMEOUT)
        with reading(CLAIM):
            pods = sorted({pod for claim in listed for pod in _users_of(claim)})
        if pods:
            more = f" and {len(pods) - _MOST_NAMED} more" if len(pods) > _MOST_NAMED else ""
            raise ClaimsInUse(
                "these pods have FPGA claims, and without the driver they would stay Terminating: "
                f"{', '.join(pods[:_MOST_NAMED])}{more}; {advice}"
            )

    async def _stop_daemons(self) -> None:
        for name in self._daemon_sets:
            await self._api.delete(DAEMON_SET, name, self._namespace)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_PATIENCE):
                while await self._nodes_served(by_us=True):  # noqa: ASYNC110
                    await asyncio.sleep(_STOP_INTERVAL)

    async def _nodes_served(self, *, by_us: bool) -> set[str]:
        pods = await self._api.list(POD, fields={}, labels=_DAEMONS, timeout=_LIST_TIMEOUT)
        with reading(POD):
            return {pod["spec"].get("nodeName", "") for pod in pods if self._is_ours(pod) is by_us}

    def _is_ours(self, pod: Object) -> bool:
        owners = (owner["name"] for owner in pod["metadata"].get("ownerReferences") or ())
        is_here = pod["metadata"]["namespace"] == self._namespace
        return is_here and any(name in self._daemon_sets for name in owners)

    async def _unlabel_nodes(self) -> None:
        of_other_releases = await self._nodes_served(by_us=False)
        for node in await self._api.list(NODE, fields={}, timeout=_LIST_TIMEOUT):
            with reading(NODE):
                name, changes = node["metadata"]["name"], changes_to(node["metadata"], {})
            if changes and name not in of_other_releases:
                await self._api.patch(NODE, name, {"metadata": changes})
                self._say(f"removed fpgaplugin's {' and '.join(changes)} from node {name}")


def _users_of(claim: Object) -> list[str]:
    status = claim.get("status") or {}
    results = (status.get("allocation") or {}).get("devices", {}).get("results") or ()
    if not any(result["driver"] == CLAIMED for result in results):
        return []
    namespace = claim["metadata"]["namespace"]
    return [f"{namespace}/{user['name']}" for user in status.get("reservedFor") or ()]
