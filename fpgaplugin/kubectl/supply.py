"""What pods can ask for, and the devices that each name stands for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from http import HTTPStatus

from attrs import frozen

from fpgaplugin.kube.kinds import Kind, Object
from fpgaplugin.kubectl import selectors
from fpgaplugin.kubectl.api import Refused
from fpgaplugin.kubectl.fleet import Fleet, Silence
from fpgaplugin.reports import FREE, IN_USE, Catalog, OfferedDevice

_CLASS = Kind("DeviceClass", "deviceclasses", namespaced=False, group="resource.k8s.io")
# Where classes can stand for resources, each also answers to its own name after this.
_ANY_CLASS = "deviceclass.resource.kubernetes.io/"


@frozen
class Choice:
    """A resource or a device class, and any selectors that narrow it."""

    name: str
    #: In CEL. None for a resource that only the device-plugin API serves.
    selectors: tuple[str, ...] | None = None
    #: Whether it can go under a container's limits. One such name can be served by both APIs.
    is_resource: bool = False

    def takes(self, catalog: Catalog, device: OfferedDevice) -> bool:
        """A device of which that cannot be told is counted in."""
        if not catalog.claims:
            return self.is_resource and device.resource == self.name
        if self.selectors is None or device.resource is None:
            return False
        return False not in (selectors.accepts(each, device.attributes) for each in self.selectors)


def expressions_of(holder: Object) -> tuple[str, ...]:
    return tuple(
        each["cel"]["expression"] for each in holder.get("selectors") or () if "cel" in each
    )


@frozen
class Tally:
    total: int
    free: int
    in_use: int
    #: By reason, the commonest first.
    unusable: Mapping[str, int]

    @classmethod
    def of(cls, devices: Iterable[OfferedDevice]) -> "Tally":
        states = Counter(device.state for device in devices)
        total, free, in_use = states.total(), states.pop(FREE, 0), states.pop(IN_USE, 0)
        return cls(total, free, in_use, dict(states.most_common()))


@frozen
class Supply:
    catalogs: Mapping[str, Catalog]
    silences: list[Silence]
    #: Of every driver, by name.
    classes: Mapping[str, Object]

    @classmethod
    async def of(cls, fleet: Fleet, *, with_classes: bool = False) -> "Supply":
        answers, classes = await fleet.catalogs(), []
        if with_classes or any(catalog.claims for catalog in answers.by_node.values()):
            try:
                classes = await fleet.api.items(_CLASS)
            except Refused as error:
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
        by_name = {each["metadata"]["name"]: each.get("spec") or {} for each in classes}
        return cls(answers.by_node, answers.silences, by_name)

    def is_ours(self, device_class: str) -> bool:
        return any(selectors.DRIVER in each for each in expressions_of(self.classes[device_class]))

    def resources(self) -> list[Choice]:
        """All that can go under a container's limits. A class can give itself such a name."""
        catalogs = (catalog for catalog in self.catalogs.values() if not catalog.claims)
        names = {device.resource for catalog in catalogs for device in catalog.devices}
        names |= {spec.get("extendedResourceName") for spec in self._our_classes().values()}
        return [*map(self.resource, sorted(filter(None, names)))]

    def resource(self, name: str) -> Choice:
        spec = self.class_behind(name)
        return Choice(name, expressions_of(spec) if spec else None, is_resource=True)

    def class_behind(self, resource: str) -> Object | None:
        """The spec of the class of ours, if any, that serves this resource under DRA."""
        for name, spec in self._our_classes().items():
            if resource in (spec.get("extendedResourceName"), _ANY_CLASS + name):
                return spec
        return None

    def device_classes(self) -> list[Choice]:
        return [Choice(name, expressions_of(spec)) for name, spec in self._our_classes().items()]

    def devices(self, choice: Choice) -> dict[str, list[OfferedDevice]]:
        """By node, for those that have any."""
        found = {
            node: [device for device in catalog.devices if choice.takes(catalog, device)]
            for node, catalog in self.catalogs.items()
        }
        return {node: devices for node, devices in found.items() if devices}

    def _our_classes(self) -> dict[str, Object]:
        return {name: self.classes[name] for name in sorted(self.classes) if self.is_ours(name)}
