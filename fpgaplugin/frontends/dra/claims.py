"""What a ResourceClaim asks of this node: its devices, and the function for each."""

from difflib import get_close_matches

from attrs import field, frozen

from fpgaplugin.cache import Reason
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.taints import tolerated
from fpgaplugin.kube.kinds import Object
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.tenant import PodName
from fpgaplugin.text import quoted

# Customary in a driver's parameters, and optional here.
_HEADER = {"apiVersion": f"{CLAIMED}/v1", "kind": "FpgaConfig"}
_PARAMETERS = ("function",)


@frozen(kw_only=True)
class Assignment:
    """One device of a claim."""

    request: str
    #: Its name in the slices.
    device: str
    #: Admin access shares the device with its holder, and never changes it.
    admin: bool = False
    #: As the claim or its class spells it.
    function: str | None = None
    #: What that came to, once it was loaded.
    function_id: str | None = None
    #: The faults whose taint its request tolerates. They are not recorded.
    tolerates: frozenset[Reason] = field(default=frozenset(), eq=False)
    #: It was cordoned or had failed, and was handed over as it was.
    repair: bool = False


def _function(config: Object) -> str | None:
    where = "the claim's class" if config.get("source") == "FromClass" else "the claim"
    parameters = config["opaque"].get("parameters") or {}
    if not isinstance(parameters, dict):
        raise AllocationError(f"the parameters in {where} must be a mapping, as in function: NAME")
    for name, value in parameters.items():
        if name in _HEADER and value != _HEADER[name]:
            raise AllocationError(
                f"{name} in the parameters of {where} is {quoted(str(value))}, "
                f"and must be {_HEADER[name]} or left out"
            )
        if name not in _HEADER and name not in _PARAMETERS:
            close = get_close_matches(name[:64].lower(), _PARAMETERS, n=1)
            hint = f"did you mean {close[0]}?" if close else "the only one is function"
            raise AllocationError(f"unknown parameter {quoted(name)} in {where}; {hint}")
    if "function" not in parameters:
        return None
    function = parameters["function"]
    if not isinstance(function, str) or not function.strip():
        raise AllocationError(
            f"the parameter function in {where} must be a name or a function ID, "
            "in quotes if it looks like a number"
        )
    return function.strip()


def is_allocated(claim: Object) -> bool:
    return bool(claim.get("status", {}).get("allocation"))


def is_for_extended_resources(claim: Object) -> bool:
    return "resource.kubernetes.io/extended-resource-claim" in (
        claim["metadata"].get("annotations") or {}
    )


def reserved_for(claim: Object, namespace: str) -> frozenset[PodName]:
    users = claim.get("status", {}).get("reservedFor", ())
    return frozenset(PodName(namespace, user.get("name", ""), user["uid"]) for user in users)


def _tolerations(claim: Object) -> dict[str, list[Object]]:
    """By request. They come from the spec, since 1.34 does not copy them into the allocation."""
    found = {}
    for request in claim.get("spec", {}).get("devices", {}).get("requests", ()):
        found[request["name"]] = request.get("exactly", {}).get("tolerations", [])
        for choice in request.get("firstAvailable", ()):
            found[f"{request['name']}/{choice['name']}"] = choice.get("tolerations", [])
    return found


def assignments(claim: Object, node: str) -> list[Assignment]:
    """Raises AllocationError for parameters that are wrong, even where they are overridden."""
    if not is_allocated(claim):
        raise AllocationError("it is not allocated")
    allocation = claim["status"]["allocation"].get("devices", {})
    ours = [c for c in allocation.get("config", ()) if c.get("opaque", {}).get("driver") == CLAIMED]
    # The last one wins, and a claim's own come after its class's.
    ours.sort(key=lambda config: config.get("source") != "FromClass")
    settings = [(config.get("requests"), _function(config)) for config in ours]
    tolerations, found = _tolerations(claim), []
    for result in allocation.get("results", ()):
        if result["driver"] != CLAIMED:
            continue
        if result["pool"] != node:
            raise AllocationError(
                f"its device {quoted(result['device'])} is on {quoted(result['pool'])}, "
                f"and this is {quoted(node)}"
            )
        # One of a request's alternatives is "request/alternative", and goes by either name.
        request = result["request"].partition("/")[0]
        functions = [
            function
            for requests, function in settings
            if function and (not requests or request in requests or result["request"] in requests)
        ]
        admin = bool(result.get("adminAccess"))
        function = functions[-1] if functions and not admin else None
        found.append(
            Assignment(
                request=request,
                device=result["device"],
                admin=admin,
                function=function,
                tolerates=tolerated(tolerations.get(result["request"], ())),
            )
        )
    return found
