"""The lease code against a model of the kubelet, with no I/O, so that many steps are cheap.

No port ever has two holders, and every port is free again once its pod has gone.
"""

import itertools

from attrs import define, evolve
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fpgaplugin.node.lease import Binding, Holder, Lease, Name
from fpgaplugin.node.leases import Leases
from fpgaplugin.node.reach import Reach, is_blind
from fpgaplugin.sim import NLB0, NLB3
from tests.support.leases import Clock, card, entry, offer_under, said_at, written

SLOTS = range(3)
PICKS = st.integers(0, 5)


@define(eq=False)
class Pod:
    name: str
    uid: str
    names: list[Name]
    #: What a CDI grant follows, or else the nodes that it was given.
    ports: set[str]
    nodes: set[str]
    init: bool

    def reaches(self, cards):
        ports = (port for each in cards.values() for port in each.ports)
        return self.ports | {port.key for port in ports if port.name in self.nodes}


class Kubelet:
    """As Kubernetes 1.34 behaves. It counts devices by name, and knows nothing of ports."""

    def __init__(self):
        self.run = self.version = 0
        self.active, self.force_deleted = [], []
        #: The pods that it has yet to take up since it restarted. It forgets none until then.
        self.awaited = []
        self.remembered = []
        self.write()

    def forget_ended(self):
        if not self.awaited:
            self.remembered = [pod for pod in self.remembered if pod in self.active]

    def write(self):
        self.version += 1
        entries = [
            entry(
                name,
                pod.uid,
                binding=Binding.CDI if pod.ports else Binding.PATH,
                ports=pod.ports,
                nodes=pod.nodes,
                kin={other.device_id for other in pod.names if other != name},
            )
            for pod in self.remembered
            for name in pod.names
        ]
        self.checkpoint, self.on_disk = written(self.version, *entries), [*self.remembered]

    def restart(self):
        self.run += 1
        self.remembered, self.awaited = [*self.on_disk], ["agent", *(p.name for p in self.active)]

    def listing(self):
        self.forget_ended()
        pods = [x for x in ("agent", *(pod.name for pod in self.active)) if x not in self.awaited]
        naming = {
            name: {Holder("default", pod.name, "main")}
            for pod in self.active
            if pod.name in pods and not pod.init
            for name in pod.names
        }
        return {"pods": pods, "naming": naming, "kubelet": str(self.run), "synced": bool(pods)}

    def running(self):
        return {pod.uid for pod in (*self.active, *self.force_deleted)}


class Node(RuleBasedStateMachine):
    @initialize(checkpoint=st.booleans(), cgroups=st.booleans(), cdi=st.booleans())
    def boot(self, checkpoint, cgroups, cdi):
        self.has_checkpoint, self.has_cgroups, self.cdi = checkpoint, cgroups, cdi
        self.clock, self.kubelet, self.uids = Clock(), Kubelet(), itertools.count()
        self.numbers, self.functions, self.mode = [*SLOTS], [NLB0] * len(SLOTS), "af"
        self.leases, self.answered = Leases(self.clock), False
        self.look()
        self.hear(0)
        self.clock.now += 10

    def look(self):
        facts = zip(SLOTS, self.numbers, self.functions, strict=True)
        self.cards = {c.id: c for c in (card(*each) for each in facts if each[1] is not None)}
        self.reach = Reach(self.cards)
        self.leases.pin(self.reach)

    def healthy(self):
        if not self.answered or any(map(is_blind, self.leases)):
            return []
        offer = offer_under(self.leases, self.cards, mode=self.mode)
        return [device for device in offer.devices() if not device.fault]

    def grantable(self):
        """What the kubelet takes for free, and the daemon would not refuse."""
        taken = {name for pod in self.kubelet.active for name in pod.names}
        running = self.kubelet.running() if self.has_cgroups else set()
        return [
            wanted
            for wanted in map(self.lease_on, self.healthy())
            if wanted.name not in taken
            and not running & self.leases.pods_in_the_way(wanted, self.reach)
        ]

    def has_damage(self):
        return any(lease.damaged for lease in self.leases)

    def lease_on(self, device):
        return Lease(
            name=Name(device.resource, device.id),
            ports=frozenset(device.ports),
            nodes=frozenset(() if self.cdi else (node.name for node in device.nodes)),
            binding=Binding.CDI if self.cdi else Binding.PATH,
            kubelet=str(self.kubelet.run),
        )

    def hear(self, takes, *, failing=False):
        asked_at, kubelet = self.clock.now, self.kubelet
        listing = {"pods": None} if failing else kubelet.listing()
        self.clock.now += takes
        checkpoint = kubelet.checkpoint if self.has_checkpoint else None
        running = kubelet.running() if self.has_cgroups else None
        self.leases.observe(said_at(asked_at, **listing, checkpoint=checkpoint, running=running))
        self.leases.pin(self.reach)
        self.answered |= not failing
        kubelet.write()  # since the daemon sends it a list

    @rule(pause=st.sampled_from([0.2, 1.5, 60]), takes=st.sampled_from([0, 2.5]), times=PICKS)
    def answer(self, pause, takes, times):
        for _ in range(times + 1):
            self.clock.now += pause
            self.hear(takes)

    @rule()
    def fail_to_answer(self):
        self.clock.now += 5
        self.hear(0, failing=True)

    @precondition(lambda self: not self.kubelet.awaited)
    @rule(pick=PICKS, count=st.integers(1, 2), init=st.booleans(), twice=st.booleans())
    def admit(self, pick, count, init, twice):
        if not (free := self.grantable()):
            return
        first = free[pick % len(free)]
        others = [x for x in free if x != first and x.name.resource == first.name.resource]
        wanted, uid = [first, *others][:count], f"uid-{next(self.uids)}"
        # A pod of a StatefulSet takes the name of the one before. Only the checkpoint shows that.
        names = (f"set-{n}" for n in itertools.count()) if self.has_checkpoint else [uid]
        pod = Pod(
            name=next(x for x in names if all(x != pod.name for pod in self.kubelet.active)),
            uid=uid,
            names=[each.name for each in wanted],
            ports={key for each in wanted for key in each.ports if self.cdi},
            nodes={node for each in wanted for node in each.nodes},
            init=init,
        )
        self.kubelet.forget_ended()
        self.kubelet.active.append(pod)
        self.kubelet.remembered.append(pod)
        for _ in range(1 + twice):  # a second container is given the init container's devices
            for each in wanted:
                self.leases.begin(each)
            self.kubelet.write()
            if twice:
                self.hear(0)

    @precondition(lambda self: self.kubelet.active)
    @rule(pick=PICKS, force=st.booleans())
    def delete(self, pick, force):
        pod = self.kubelet.active[pick % len(self.kubelet.active)]
        if force and self.has_cgroups and self.has_checkpoint and not self.has_damage():
            self.hear(0)  # nothing shows a pod that is force-deleted before the daemon has its UID
            self.kubelet.force_deleted.append(pod)
        self.kubelet.active.remove(pod)

    @precondition(lambda self: self.kubelet.force_deleted)
    @rule()
    def stop_a_force_deleted_pod(self):
        self.kubelet.force_deleted.pop(0)

    @rule(numbers=st.permutations([*SLOTS]), absent=st.none() | st.sampled_from(SLOTS))
    def renumber(self, numbers, absent):
        self.numbers = [None if slot == absent else numbers[slot] for slot in SLOTS]
        self.look()

    @rule(slot=st.sampled_from(SLOTS))
    def reprogram(self, slot):
        self.functions[slot] = NLB3 if self.functions[slot] == NLB0 else NLB0
        self.look()

    @rule()
    def change_the_mode(self):
        self.mode = "region" if self.mode == "af" else "af"

    @rule(blank=st.booleans())
    def restart_the_kubelet(self, blank):
        self.kubelet.restart()
        if blank:
            self.answer(1.5, 0, 2)

    @precondition(lambda self: self.kubelet.awaited)
    @rule()
    def hear_from_the_api_server(self):
        while self.kubelet.awaited:
            self.clock.now += 0.4
            self.kubelet.awaited.pop(0)
            self.hear(0)

    @rule(records=st.sampled_from(["whole", "damaged", "lost"]), cdi=st.booleans())
    def restart_the_daemon(self, records, cdi):
        # The records are all that shows a force-deleted pod, or a grant that no checkpoint has.
        if self.kubelet.force_deleted or not self.has_checkpoint:
            records = "whole"
        stored = [
            Lease(key=x.key, name=None, damaged=True)
            if records == "damaged" or x.damaged
            else evolve(x, waiting=None)
            for x in self.leases
            if records != "lost" and (x.ports or x.damaged)
        ]
        ended = self.leases.ended if stored else frozenset()
        self.leases, self.answered, self.cdi = Leases(self.clock), False, cdi
        self.leases.restore(stored, ended)
        self.hear(0)

    @invariant()
    def no_port_could_go_to_a_second_pod(self):
        pods = *self.kubelet.active, *self.kubelet.force_deleted
        for pod, wanted in itertools.product(pods, self.grantable()):
            assert not wanted.ports & pod.reaches(self.cards), (pod, wanted, [*self.leases])

    def teardown(self):
        if not hasattr(self, "kubelet"):
            return
        self.hear_from_the_api_server()
        self.answer(0.2, 0, 0)
        self.kubelet.active, self.kubelet.force_deleted = [], []
        self.answer(0.2, 0, 9)
        # With no checkpoint, an init container could be in any pod that is left.
        left = [x for x in self.leases if self.has_checkpoint or x.holders]
        assert not left, "leases outlast their pods by 2 s"
        if not [*self.leases]:
            assert len(self.healthy()) == len(self.cards)


TestNode = Node.TestCase
TestNode.settings = settings(
    derandomize=True,
    database=None,
    max_examples=150,
    stateful_step_count=40,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
