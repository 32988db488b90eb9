"""What a pod asks to have loaded: by annotation, or by the variables that Intel's webhook sets.

Whatever looks like a request and cannot be understood is an error, since to overlook it would start
a container on some other function.
"""

import re
from collections.abc import Collection, Mapping

from attrs import frozen

from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.kube.kinds import Object
from fpgaplugin.kube.unheeded import ANNOTATION
from fpgaplugin.text import as_key, parse_id, quoted

_VARIABLE = re.compile(r"FPGA_(REGION|AFU)_([0-9]{1,9})")


@frozen
class Wish:
    container: str
    function: str

    def __str__(self) -> str:
        return f"{self.container} asks for {quoted(self.function)}"


class Pod:
    def __init__(self, body: Object) -> None:
        spec = body.get("spec") or {}
        self._init = {c["name"]: c for c in spec.get("initContainers") or ()}
        self._containers = self._init | {c["name"]: c for c in spec.get("containers") or ()}
        metadata, self._status = body.get("metadata") or {}, body.get("status") or {}
        self.uid: str = metadata.get("uid") or ""
        self._annotations: dict[str, str] = metadata.get("annotations") or {}
        known = {ANNOTATION, *(f"{ANNOTATION}.{name}" for name in self._containers)}
        for key, value in self._annotations.items():
            if key.lower().startswith(ANNOTATION) and key not in known:
                raise OperationError(
                    f"annotation {quoted(key, 128)} is neither {ANNOTATION} nor that followed by "
                    "a dot and the name of one of the pod's containers"
                )
            if key in known and not value.strip():
                raise OperationError(f"annotation {key} is empty; name a function, or remove it")

    def has_run(self, containers: Collection[str]) -> bool:
        """Whether any of them is known to have started. The status can lag."""
        kinds = "initContainerStatuses", "containerStatuses"
        statuses = (each for kind in kinds for each in self._status.get(kind) or ())
        return any(each.get("name") in containers and each.get("containerID") for each in statuses)

    def init_containers_with(self, resource: str) -> list[str]:
        return [
            name
            for name, container in self._init.items()
            if str(((container.get("resources") or {}).get("limits") or {}).get(resource, 0)) != "0"
        ]

    def wishes(
        self, container: str, device_id: str, regions: Mapping[str, str | None]
    ) -> list[Wish]:
        """What a container asks of one of its devices, whose interface IDs are ``regions``."""
        if device_id not in regions:  # a card that goes whole, which Intel's variables never mean
            return [Wish(container, function) for function in self._annotated(container)]
        pairs = self._variable_pairs(container)
        if strays := {interface for interface, _ in pairs} - set(regions.values()):
            raise OperationError(
                f"container {container}'s FPGA_REGION variables name interface {min(strays)}, "
                "and it has no such region"
            )
        functions = [function for interface, function in pairs if interface == regions[device_id]]
        if len(set(map(as_key, functions))) > 1:
            alike = sorted(id_ for id_ in regions if regions[id_] == regions[device_id])
            if len(functions) > len(alike):
                raise OperationError(
                    f"container {container}'s FPGA_AFU variables name {len(functions)} functions "
                    f"for {len(alike)} of these regions"
                )
            functions = functions[alike.index(device_id) :]
        return [Wish(container, f) for f in (*self._annotated(container), *functions[:1])]

    def blind_wishes(self, container: str, interface_id: str | None) -> list[Wish]:
        """All that a container may be asking of a device, if its devices are not known."""
        pairs = self._variable_pairs(container)
        functions = [function for interface, function in pairs if interface == interface_id]
        return [Wish(container, f) for f in (*self._annotated(container), *functions)]

    def _annotated(self, container: str) -> Collection[str]:
        keys = f"{ANNOTATION}.{container}", ANNOTATION
        return [self._annotations[key].strip() for key in keys if key in self._annotations][:1]

    def _variable_pairs(self, container: str) -> list[tuple[str, str]]:
        """Each interface ID with its function, in the order of their numbers."""
        if container not in self._containers:
            raise OperationError(f"the pod has no container {container}, so it was replaced")
        found: dict[int, dict[str, str]] = {}
        for variable in self._containers[container].get("env") or ():
            if name := _VARIABLE.fullmatch(variable["name"]):
                found.setdefault(int(name[2]), {})[name[1]] = variable.get("value") or ""
        pairs = []
        for number, pair in sorted(found.items()):
            interface, function = parse_id(pair.get("REGION", "")), pair.get("AFU", "").strip()
            if not interface or not function:
                raise OperationError(
                    f"container {container} needs an interface ID in FPGA_REGION_{number} and a "
                    f"function in FPGA_AFU_{number}, both as plain values"
                )
            pairs.append((interface, function))
        return pairs
