"""The values that the lease code works on, made with no I/O."""

from attrs import evolve

from fpgaplugin.cache import Policy
from fpgaplugin.cache.offer import Restrictions, make_offer
from fpgaplugin.hardware import Card, Node, PciFunction, Port, Region
from fpgaplugin.node import evidence
from fpgaplugin.node.lease import Binding, Holder, Lease, Name, Scheduler
from fpgaplugin.node.reach import holds_of
from fpgaplugin.sim import INTERFACE, NLB0
from tests.support.names import AF0

#: The keys of the ports of the cards in the first three slots.
A, B, C = (f"0000:1{slot}:00.0-port0" for slot in range(3))
PORT0, PORT1 = Name(AF0, "dfl-port.0"), Name(AF0, "dfl-port.1")
TENANT = Holder("default", "tenant", "main")


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def card(slot, number, function=NLB0):
    """A DFL card of one port, to which the kernel has given this number."""
    pci = PciFunction(address=f"0000:1{slot}:00.0", path="")
    port, fme = f"dfl-port.{number}", f"dfl-fme.{number}"
    return Card(
        id=pci.address,
        driver="dfl",
        path="",
        pci=pci,
        region=Region(name=fme, path="", nodes=(Node(fme),), interface_id=INTERFACE),
        ports=(
            Port(name=port, path="", nodes=(Node(port),), index=0, pci=pci, function_id=function),
        ),
    )


def inventory(*numbers):
    """The card in each slot has the number in that place. None leaves the slot empty."""
    cards = (card(slot, number) for slot, number in enumerate(numbers) if number is not None)
    return {each.id: each for each in cards}


def offer_under(leases, cards, serving=Scheduler.KUBELET, **policy):
    holds = frozenset(hold for lease in leases for hold in holds_of(lease, serving))
    return make_offer(cards, Policy(**policy), Restrictions(holds=holds))


def _frozen(fields):
    return {name: frozenset(x) if isinstance(x, set) else x for name, x in fields.items()}


def lease(name=PORT0, **fields):
    """By default a CDI grant of the first card, to the first run of the kubelet."""
    usual = Lease(name=name, ports=frozenset({A}), binding=Binding.CDI, kubelet="first")
    return evolve(usual, **_frozen(fields))


def entry(name=PORT0, pod="uid", **fields):
    """By default what the checkpoint says of that grant."""
    usual = evidence.Allocation(name=name, pod=pod, binding=Binding.CDI, ports=frozenset({A}))
    return evolve(usual, **_frozen(fields))


def by_path(*nodes):
    """The fields of a lease or an entry that is bound to these nodes."""
    return {"binding": Binding.PATH, "nodes": set(nodes), "ports": set()}


def written(version, *entries):
    return evidence.Checkpoint(str(version), entries)


def said_at(time, pods=("agent",), *, naming=None, kubelet="first", synced=True, **more):
    """With ``pods=None`` the kubelet did not answer."""
    answer = None
    if pods is not None:
        answer = evidence.Answer(
            kubelet=kubelet,
            holders={name: frozenset(holders) for name, holders in (naming or {}).items()},
            pods=frozenset(("default", pod) for pod in pods),
            synced=synced,
        )
    return evidence.Testimony(asked_at=time, answer=answer, **_frozen(more))
