"""Gathers what bears on one pod, and explains it."""

from collections.abc import Iterator
from itertools import chain

from attrs import evolve

from fpgaplugin.kube.kinds import CLAIM, Object
from fpgaplugin.kubectl.errors import did_you_mean
from fpgaplugin.kubectl.fleet import Fleet
from fpgaplugin.kubectl.output import some
from fpgaplugin.kubectl.supply import Supply, Tally
from fpgaplugin.kubectl.why import claims, scarcity
from fpgaplugin.kubectl.why.demands import Demand, functions_for, resources_of
from fpgaplugin.kubectl.why.explanation import SEE_RESOURCES, Cause, Explanation
from fpgaplugin.kubectl.why.functions import cause_of_function
from fpgaplugin.kubectl.why.namespace import Namespace

# Names of one vendor share their domain, so they must be nearer than other names to count as near.
_NEAR = 0.75


def waiting_containers(pod: Object) -> list[str]:
    status = pod.get("status", {})
    return [
        f"container {each['name']} is waiting ({': '.join(filter(None, said))})"
        for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        if (waiting := each.get("state", {}).get("waiting"))
        for said in [(waiting.get("reason"), waiting.get("message"))]
    ]


def _narrowed(supply: Supply, node: str) -> Supply:
    catalogs = {name: catalog for name, catalog in supply.catalogs.items() if name == node}
    return evolve(
        supply, catalogs=catalogs, silences=[s for s in supply.silences if s.node == node]
    )


class Inquiry:
    """It writes what it finds into ``found``."""

    def __init__(self, fleet: Fleet, namespace: Namespace, pod: Object, found: Explanation) -> None:
        self._fleet, self._namespace, self._pod, self._found = fleet, namespace, pod, found
        self._status: Object = pod.get("status", {})
        self._node: str | None = pod["spec"].get("nodeName")
        said = {each["type"]: each.get("message") for each in self._status.get("conditions", ())}
        self._scheduler_says: str = said.get("PodScheduled") or ""
        #: The last message of each reason, the oldest first.
        self._events: dict[str, str] = {}

    async def run(self) -> None:
        found, node, phase = self._found, self._node, self._status.get("phase", "Pending")
        found.state = f"is {phase} on {node}" if node else f"is {phase}, and has no node yet"
        for event in await self._namespace.events(
            f"involvedObject.uid={self._pod['metadata']['uid']}"
        ):
            self._events.pop(event.get("reason", ""), None)
            self._events[event.get("reason", "")] = event.get("message", "")
        found.notes += self._said("FPGA")
        if phase == "Succeeded" or (phase == "Running" and not waiting_containers(self._pod)):
            return
        has_claims = bool(self._pod["spec"].get("resourceClaims"))
        supply = await Supply.of(self._fleet, with_classes=has_claims)
        demands = [*self._by_limits(supply), *(await self._by_claims(supply) if has_claims else ())]
        if not (demands or found.causes):
            found.notes.append("it asks for no FPGA that any node is known to offer")
        pinned = self._pod["spec"].get("nodeSelector", {}).get("kubernetes.io/hostname")
        if only := node or (pinned if pinned in supply.catalogs else None):
            supply = _narrowed(supply, only)
        (self._explain_start if node else self._explain_scheduling)(supply, demands)
        if supply.silences:
            silent = some(f"{each.node} ({each.reason})" for each in supply.silences)
            found.notes.append(f"nothing is known of the cards of {silent}")

    def _said(self, prefix: str, *left_out: str) -> list[str]:
        reasons = (r for r in self._events if r.startswith(prefix) and r not in left_out)
        return [f"{reason}: {self._events[reason]}" for reason in reasons]

    def _explain_scheduling(self, supply: Supply, demands: list[Demand]) -> None:
        found, unmet = self._found, [demand for demand in demands if not demand.is_met]
        found.causes += scarcity.causes_of_scarcity(supply, unmet)
        if unmet and not found.causes:
            nodes = some(sorted(scarcity.nodes_with_room(supply, unmet)))
            found.notes.append(f"its FPGAs are free on {nodes}, so something else holds it back")
        self._check_functions(supply, demands)
        if self._scheduler_says:
            found.notes.append(f"the scheduler says: {self._scheduler_says}")

    def _explain_start(self, supply: Supply, demands: list[Demand]) -> None:
        found, status = self._found, self._status
        if status.get("reason"):  # the kubelet has refused or evicted it, and it will never start
            message = f"{status['reason']}: {status.get('message', '')}"
            found.causes.append(Cause("refused", message, "delete the pod, and create it again"))
        self._check_functions(supply, demands)
        choices = (choice for demand in demands for choice, _ in demand.options)
        devices = {c.name: [*chain.from_iterable(supply.devices(c).values())] for c in choices}
        for name, its in devices.items() if status.get("phase", "Pending") == "Pending" else ():
            found.causes += scarcity.causes_of_delay(name, its)
        said = self._said("Failed", "FailedScheduling", claims.NOT_MADE)
        if said and not found.causes:
            found.causes.append(Cause("cannot-start", said.pop()))
        found.notes += [*said, *waiting_containers(self._pod)]
        for name, its in devices.items():
            causes = scarcity.causes_of_unusable(name, Tally.of(its))
            found.notes += [f"on its node, {cause.message} ({cause.reason})" for cause in causes]

    def _check_functions(self, supply: Supply, demands: list[Demand]) -> None:
        for demand in demands:
            for function in demand.functions:
                cause = cause_of_function(supply, demand, function, self._namespace.name)
                by_limits = all(choice.selectors is None for choice, _ in demand.options)
                if cause and cause.reason == "programming-off" and by_limits:
                    self._found.notes.append(f"{cause.message}, so it gets whatever is loaded")
                elif cause:
                    self._found.causes.append(cause)

    def _by_limits(self, supply: Supply) -> Iterator[Demand]:
        offered = supply.resources()
        for name, count in resources_of(self._pod).items():
            choice, its_class = supply.resource(name), supply.class_behind(name) or {}
            if its_class or choice in offered:
                preset = claims.function_in(its_class.get("config", []), "")
                functions = tuple(functions_for(self._pod, name)) or ((preset,) if preset else ())
                yield Demand(options=((choice, count),), functions=functions)
            elif not self._node:
                self._explain_name(name, supply)

    def _explain_name(self, name: str, supply: Supply) -> None:
        offered = [choice.name for choice in supply.resources()]
        same_model = [each for each in offered if each.split("/")[-1] == name.split("/")[-1]]
        hint = did_you_mean(name, same_model, 0) or did_you_mean(name, offered, _NEAR)
        if not (hint or f"Insufficient {name}" in self._scheduler_says):
            return  # it is another plugin's, and the scheduler has found some
        fix = SEE_RESOURCES
        if supply.device_classes() and not offered:
            fix = f"FPGAs are handed out through claims here; {fix}"
        message = f"no node offers an FPGA called {name}{hint}"
        self._found.causes.append(Cause("unknown-name", message, fix))
        devices = (device for catalog in supply.catalogs.values() for device in catalog.devices)
        if nameless := Tally.of(device for device in devices if not device.resource).unusable:
            reasons = ", ".join(f"{count} {reason}" for reason, count in nameless.items())
            self._found.notes.append(f"some devices have no name at present: {reasons}")

    async def _by_claims(self, supply: Supply) -> list[Demand]:
        if (all_claims := await self._namespace.items(CLAIM)) is None:
            return []
        its = claims.claims_of(self._pod, all_claims, self._events, self._found)
        return [demand for claim in its for demand in claims.demands_of(claim, supply, self._found)]
