"""Keeps our labels and annotation on the Node."""

import json
import logging

from fpgaplugin.cache import DeviceCache
from fpgaplugin.config import Config, Publication
from fpgaplugin.kube import labels
from fpgaplugin.kube.api import NODE, ApiClient, Object
from fpgaplugin.node.placement import topology
from fpgaplugin.tasks import Latest

log = logging.getLogger(__name__)

ANNOTATION = f"{labels.PREFIX}topology"
#: Half of what the API server allows for all of a Node's annotations together.
LONGEST_ANNOTATION = 128 * 1024

_OURS = {"labels": labels.is_ours, "annotations": ANNOTATION.__eq__}

#: Our keys and their values, under ``labels`` and ``annotations``.
Metadata = dict[str, dict[str, str]]


def changes_to(found: Object, wanted: Metadata) -> Object:
    """The patch that leaves a Node's metadata with these keys of ours, and no others."""
    patch = {}
    for part, is_ours in _OURS.items():
        present = {key: value for key, value in (found.get(part) or {}).items() if is_ours(key)}
        after = wanted.get(part, {})
        keys = (key for key in present | after if present.get(key) != after.get(key))
        if changes := {key: after.get(key) for key in keys}:
            patch[part] = changes
    return patch


class NodeMetadata:
    def __init__(
        self, api: ApiClient, node: str, config: Latest[Config], cache: DeviceCache
    ) -> None:
        self._api, self._node, self._config, self._cache = api, node, config, cache
        self._too_long = False

    def view(self) -> Metadata:
        publish = self._config.value.publish
        wanted: Metadata = {"labels": {}, "annotations": {}}
        if Publication.LABELS in publish:
            wanted["labels"] = labels.labels_for(self._cache.snapshot)
        if Publication.TOPOLOGY in publish and (text := self._topology()):
            wanted["annotations"] = {ANNOTATION: text}
        return wanted

    async def tell(self, view: Metadata) -> None:
        """Reads first, to write nothing after a restart and to find the keys of an earlier run."""
        found = (await self._api.get(NODE, self._node))["metadata"]
        if patch := changes_to(found, view):
            await self._api.patch(NODE, self._node, {"metadata": patch})
            log.info("updated the %s of node %s", " and ".join(patch), self._node)

    def _topology(self) -> str | None:
        devices = list(self._cache.snapshot.offer.devices())
        document = topology.document(self._node, devices, self._config.value.links)
        text = json.dumps(document, separators=(",", ":"))
        known, self._too_long = self._too_long, len(text) > LONGEST_ANNOTATION
        if self._too_long and not known:
            log.warning("%s is left out: it is over %d bytes", ANNOTATION, LONGEST_ANNOTATION)
        return text if document["tree"] and not self._too_long else None
