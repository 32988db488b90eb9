"""Publishes the node's catalog, so that tenants can read it with no way to the daemon."""

import asyncio
from datetime import UTC, datetime
from http import HTTPStatus

from fpgaplugin.config import Config
from fpgaplugin.kube.api import ApiClient, ApiError, Object
from fpgaplugin.kube.kinds import CONFIG_MAP
from fpgaplugin.reporting.catalog import Cataloguer
from fpgaplugin.reports import Catalog, encode
from fpgaplugin.routes import CATALOG_KEY, CATALOG_LABEL, WRITTEN_KEY

_STORE_INTERVAL = 15.0


class Listing:
    """An errand for a courier. The ConfigMap goes when its Node does."""

    def __init__(self, api: ApiClient, config: Config, cataloguer: Cataloguer) -> None:
        assert config.node_name
        self._api, self._cataloguer = api, cataloguer
        self._node, self._namespace = config.node_name, config.catalog_namespace

    async def follow_store(self) -> None:
        while True:
            await self._cataloguer.refresh()
            await asyncio.sleep(_STORE_INTERVAL)

    def view(self) -> Catalog:
        return self._cataloguer.current()

    async def tell(self, view: Catalog) -> None:
        data = {CATALOG_KEY: encode(view), WRITTEN_KEY: datetime.now(UTC).isoformat()}
        try:
            await self._api.patch(CONFIG_MAP, self._node, {"data": data}, self._namespace)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            await self._api.create(CONFIG_MAP, {"metadata": await self._metadata(), "data": data})

    async def _metadata(self) -> Object:
        return {
            "name": self._node,
            "namespace": self._namespace,
            "labels": {CATALOG_LABEL: "true"},
            "ownerReferences": [await self._api.node_as_owner(self._node)],
        }
