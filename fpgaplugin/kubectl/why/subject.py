"""Finds the pod that is meant, or why there is none. A pod that is over a quota is never made."""

from datetime import datetime

from fpgaplugin.kube.kinds import POD, Kind, Object
from fpgaplugin.kubectl.errors import Failure, Mistake, did_you_mean
from fpgaplugin.kubectl.fleet import Fleet
from fpgaplugin.kubectl.output import age
from fpgaplugin.kubectl.supply import Supply
from fpgaplugin.kubectl.why.explanation import QUOTA_FIX, Cause, Explanation, refusal
from fpgaplugin.kubectl.why.inquiry import Inquiry, waiting_containers
from fpgaplugin.kubectl.why.namespace import Namespace
from fpgaplugin.text import quoted

_QUOTA = Kind("ResourceQuota", "resourcequotas", namespaced=True)


def _is_of(workload: str, owner: Object) -> bool:
    """A Deployment's ReplicaSets, and a CronJob's Jobs, add a hash or a time to its name."""
    stem, _, ending = str(owner.get("name")).rpartition("-")
    is_made = owner.get("kind") == "ReplicaSet" or ending.isdecimal()
    return owner.get("name") == workload or (stem == workload and is_made)


async def _worst_pod(namespace: Namespace, workload: str) -> Object | None:
    def progress(pod: Object) -> tuple[bool, bool]:
        return pod.get("status", {}).get("phase") != "Pending", not waiting_containers(pod)

    pods = [
        pod
        for pod in await namespace.api.items(POD, namespace.name)
        if any(_is_of(workload, owner) for owner in pod["metadata"].get("ownerReferences", ()))
    ]
    return min(pods, key=progress, default=None)


async def _failure_to_create(namespace: Namespace, workload: str) -> list[Cause]:
    events = await namespace.events("reason=FailedCreate")
    for event in (each for each in reversed(events) if _is_of(workload, each["involvedObject"])):
        then = event.get("lastTimestamp")
        when = f" {age(datetime.fromisoformat(then).timestamp())} ago" if then else ""
        return [refusal("not-created", f"a pod was refused{when}: {event.get('message')}")]
    return []


async def _full_quotas(fleet: Fleet, namespace: Namespace) -> list[Cause]:
    causes = []
    quotas = await namespace.items(_QUOTA) or []
    for choice in (await Supply.of(fleet)).resources() if quotas else ():
        for quota in quotas:
            status, key = quota.get("status", {}), f"requests.{choice.name}"
            hard, used = status.get("hard", {}).get(key, ""), status.get("used", {}).get(key, "0")
            if hard.isdecimal() and used.isdecimal() and int(used) >= int(hard):
                message = (
                    f"the quota {quota['metadata']['name']} allows {hard} {choice.name} and is "
                    "full, so a pod that asks for one is refused before it exists"
                )
                causes.append(Cause("quota", message, QUOTA_FIX))
    return causes


async def explain(fleet: Fleet, namespace_name: str, subject: str) -> Explanation:
    kind, _, name = subject.rpartition("/")
    if "/" in kind or not name:
        raise Mistake(f"{quoted(subject)} is neither a pod's name nor TYPE/NAME")
    is_pod = kind.lower() in ("", "po", "pod", "pods")
    found = Explanation(f"pod/{name}" if is_pod else subject, namespace_name, "has no pod")
    namespace = Namespace(fleet.api, namespace_name, found)
    pod = await (
        fleet.api.get(POD, name, namespace.name) if is_pod else _worst_pod(namespace, name)
    )
    if pod:
        await Inquiry(fleet, namespace, pod, found).run()
    if pod and not is_pod:
        found.subject = f"pod/{pod['metadata']['name']} of {subject}"
    if not (pod and is_pod):
        found.causes += await _failure_to_create(namespace, name)
    if pod or found.causes:
        return found
    if not is_pod:
        raise Failure(f"{subject} has no pod in the namespace {namespace.name}")
    hint = did_you_mean(name, await fleet.api.names(POD, namespace.name))
    found.state, found.causes = "does not exist", await _full_quotas(fleet, namespace)
    absent = f"there is no pod {quoted(name)} in the namespace {namespace.name}{hint}"
    if not found.causes:
        raise Failure(absent)
    found.notes += [absent] if hint else []
    return found
