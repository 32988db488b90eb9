"""Why a pod's function cannot be loaded."""

from fpgaplugin.kubectl.errors import did_you_mean
from fpgaplugin.kubectl.output import some
from fpgaplugin.kubectl.supply import Supply
from fpgaplugin.kubectl.why.demands import Demand
from fpgaplugin.kubectl.why.explanation import Cause
from fpgaplugin.reports import OfferedDevice
from fpgaplugin.text import as_key, parse_id, quoted

_SEE = "`kubectl fpga get functions` shows what this namespace may load"


def _has_it(device: OfferedDevice, key: str) -> bool:
    in_name = parse_id(key) is not None and key in (device.resource or "")
    return in_name or device.attributes.get("function") == key


def cause_of_function(supply: Supply, demand: Demand, asked: str, namespace: str) -> Cause | None:
    """None if some device of the supply could be given it, or if that cannot be told."""
    name = asked.partition("@")[0].strip()  # a catalog has no hashes, so a pin is left to the node
    key = as_key(name)
    devices = [
        (node, device)
        for choice, _ in demand.options
        for node, its in supply.devices(choice).items()
        for device in its
    ]
    catalogs = {node: supply.catalogs[node] for node, _ in devices}
    if not devices or any(catalog.functions is None for catalog in catalogs.values()):
        return None
    stored = [(node, f) for node, catalog in catalogs.items() for f in catalog.functions or ()]
    named = [(node, function) for node, function in stored if key in function.keys]
    allowed = [(node, function) for node, function in named if function.is_allowed_in(namespace)]
    places = {(node, platform) for node, function in allowed for platform in function.platforms}
    if named and not allowed:
        message = f"the function {quoted(name)} is not allowed in the namespace {namespace}"
        return Cause("function-barred", message, f"ask an administrator; {_SEE}")
    if any((node, device.platform) in places or _has_it(device, key) for node, device in devices):
        return None
    where = some(catalogs)
    if not any(catalog.programming for catalog in catalogs.values()):
        message = f"it asks for the function {quoted(name)}, and programming is off on {where}"
        return Cause("programming-off", message, "ask an administrator to turn programming on")
    if allowed:
        wanted = some(choice.name for choice, _ in demand.options)
        return Cause("function-unfit", f"{quoted(name)} does not fit {wanted} on {where}", _SEE)
    known = (k for _, f in stored if f.is_allowed_in(namespace) for k in (*f.keys, f.name))
    message = f"there is no bitstream {quoted(name)} on {where}{did_you_mean(name, known)}"
    return Cause("function-missing", message, _SEE)
