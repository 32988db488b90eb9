"""What a pod asks for, and how its containers ask for it."""

import re
from collections import Counter
from collections.abc import Iterator

from attrs import frozen

from fpgaplugin.kube.kinds import Object
from fpgaplugin.kubectl.supply import Choice

ANNOTATION = "fpgaplugin.io/function"
_AFU = re.compile(r"FPGA_AFU_[0-9]+")


@frozen(kw_only=True)
class Demand:
    #: Any one of these will do, each with how many devices are wanted of it.
    options: tuple[tuple[Choice, int], ...]
    functions: tuple[str, ...] = ()
    #: Whether it has its devices already, or needs none that is free.
    is_met: bool = False


def _limits(container: Object) -> Counter[str]:
    limits = (container.get("resources") or {}).get("limits") or {}
    # The API server has made whole numbers of these, and writes a thousand as 1k.
    counts = {name: str(n).replace("k", "000") for name, n in limits.items() if "/" in name}
    return +Counter({name: int(n) for name, n in counts.items() if n.isdecimal()})


def resources_of(pod: Object) -> Counter[str]:
    """As the scheduler counts: a plain init container's devices go on to those after it."""
    running, peak = Counter[str](), Counter[str]()
    for container in pod["spec"].get("initContainers") or ():
        peak |= running + _limits(container)
        if container.get("restartPolicy") == "Always":
            running += _limits(container)
    return peak | sum(map(_limits, pod["spec"]["containers"]), running)


def functions_for(pod: Object, resource: str) -> Iterator[str]:
    annotations = pod["metadata"].get("annotations") or {}
    for container in (*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]):
        if resource not in (limits := _limits(container)):
            continue
        if named := annotations.get(
            f"{ANNOTATION}.{container['name']}", annotations.get(ANNOTATION)
        ):
            yield named
        # Intel's variables. With several resources, each is meant for only some of the devices.
        for variable in (container.get("env") or ()) if len(limits) == 1 else ():
            if _AFU.fullmatch(variable["name"]) and variable.get("value"):
                yield variable["value"]
