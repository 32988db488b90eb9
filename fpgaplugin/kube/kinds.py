"""The kinds of Kubernetes object that the daemon reads and writes."""

from typing import Any

from attrs import frozen

#: An object as the API server's JSON has it.
Object = dict[str, Any]


@frozen
class Kind:
    name: str
    plural: str
    namespaced: bool
    group: str = ""
    version: str = "v1"
    subresource: str | None = None

    def __str__(self) -> str:
        """As kubectl spells it: ``nodes``, ``resourceslices.resource.k8s.io``."""
        whole = f"{self.plural}.{self.group}" if self.group else self.plural
        return f"{whole}/{self.subresource}" if self.subresource else whole


NODE = Kind("Node", "nodes", namespaced=False)
POD = Kind("Pod", "pods", namespaced=True)
CONFIG_MAP = Kind("ConfigMap", "configmaps", namespaced=True)
EVENT = Kind("Event", "events", namespaced=True)
CLAIM = Kind("ResourceClaim", "resourceclaims", namespaced=True, group="resource.k8s.io")
