"""What a pod asks for through its claims, and what is wrong with those."""

from collections.abc import Iterator
from itertools import chain

from fpgaplugin.kube.kinds import Object
from fpgaplugin.kubectl.errors import did_you_mean
from fpgaplugin.kubectl.selectors import DRIVER, accepts
from fpgaplugin.kubectl.supply import Choice, Supply, expressions_of
from fpgaplugin.kubectl.why.demands import Demand
from fpgaplugin.kubectl.why.explanation import SEE_RESOURCES, Cause, Explanation, refusal

NOT_MADE = "FailedResourceClaimCreation"


def function_in(configs: list[Object], request: str) -> str | None:
    """The last one wins, so give a class's before the claim's."""
    named = None
    for config in configs:
        opaque, requests = config.get("opaque") or {}, config.get("requests") or [request]
        meant = request in (each.partition("/")[0] for each in requests)
        if meant and opaque.get("driver") == DRIVER and isinstance(opaque.get("parameters"), dict):
            named = opaque["parameters"].get("function", named)
    return named if isinstance(named, str) else None


def _doubts(supply: Supply, choice: Choice) -> Iterator[str]:
    counted = [*chain.from_iterable(supply.devices(choice).values())]
    for expression in choice.selectors or ():
        if any(accepts(expression, device.attributes) is None for device in counted):
            yield f"devices are counted whether or not they pass this selector: {expression}"


def claims_of(
    pod: Object, claims: list[Object], events: dict[str, str], found: Explanation
) -> Iterator[Object]:
    """``claims`` are the namespace's, and ``events`` the pod's messages by their reason."""
    by_name = {claim["metadata"]["name"]: claim for claim in claims}
    statuses = pod.get("status", {}).get("resourceClaimStatuses", ())
    made = {each["name"]: each.get("resourceClaimName") for each in statuses}
    for entry in pod["spec"].get("resourceClaims") or ():
        if not (name := entry.get("resourceClaimName") or made.get(entry["name"])):
            pending = f"its claim {entry['name']} has not been made yet"
            found.causes.append(refusal("no-claim", events.get(NOT_MADE, pending)))
        elif name in by_name:
            yield by_name[name]
        else:
            hint = did_you_mean(name, by_name)
            found.causes.append(Cause("no-claim", f"there is no claim {name}{hint}"))


def demands_of(claim: Object, supply: Supply, found: Explanation) -> Iterator[Demand]:
    devices = claim["spec"].get("devices") or {}
    is_allocated = bool(claim.get("status", {}).get("allocation"))
    for request in devices.get("requests") or ():
        ways = request.get("firstAvailable") or [request.get("exactly") or {}]
        classes = [way.get("deviceClassName", "") for way in ways]
        for name in (name for name in classes if name not in supply.classes):
            message = f"there is no device class {name}{did_you_mean(name, supply.classes)}"
            found.causes.append(Cause("unknown-name", message, SEE_RESOURCES))
        if not all(name in supply.classes and supply.is_ours(name) for name in classes):
            continue
        options = tuple(
            (Choice(name, expressions_of(supply.classes[name]) + expressions_of(way)), count)
            for name, way in zip(classes, ways, strict=True)
            for count in [way.get("count", 1)]
        )
        configs = [*supply.classes[classes[0]].get("config", ()), *devices.get("config", ())]
        function, watches = function_in(configs, request["name"]), ways[0].get("adminAccess")
        if not is_allocated:
            found.notes += (doubt for choice, _ in options for doubt in _doubts(supply, choice))
            if devices.get("constraints") or any(w.get("allocationMode") == "All" for w in ways):
                found.notes.append("a claim's constraints and its mode All are not weighed here")
        yield Demand(
            options=options,
            functions=(function,) if function and not watches else (),
            is_met=is_allocated or bool(watches),
        )
