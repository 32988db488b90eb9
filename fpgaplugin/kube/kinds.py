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

    def __str__(self) -> str:
        """As kubectl spells it: ``nodes``, ``resourceslices.resource.k8s.io``."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


NODE = Kind("Node", "nodes", namespaced=False)
POD = Kind("Pod", "pods", namespaced=True)
EVENT = Kind("Event", "events", namespaced=True)
