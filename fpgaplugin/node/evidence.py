"""What can be learnt of holders. Whoever learns it tells the node, which draws the conclusions."""

from collections.abc import Collection, Mapping
from typing import Protocol

from attrs import field, frozen

from fpgaplugin.node.lease import Binding, Holder, Name

#: A container with more IDs of one resource has shares of something, such as a GPU's memory. Those
#: come in thousands, and are left out of the evidence.
MOST_DEVICES = 256


@frozen(kw_only=True)
class Answer:
    """From the pod-resources API, which leaves out init containers and force-deleted pods."""

    #: Tells this run of the kubelet from every other.
    kubelet: str
    holders: Mapping[Name, frozenset[Holder]] = field(factory=dict)
    #: The namespace and name of every pod, with or without a device.
    pods: frozenset[tuple[str, str]] = frozenset()
    #: Whether it has a pod from the API server. Until it has heard from there, a kubelet that
    #: has restarted lists static pods alone, although the other pods' containers run.
    synced: bool = False


@frozen(kw_only=True)
class Allocation:
    """One device of one pod, with what its plugin, ours or another, granted."""

    name: Name
    pod: str
    binding: Binding = Binding.UNKNOWN
    ports: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    #: The IDs of the other devices of the same grant, whose ports and nodes are among these.
    kin: frozenset[str] = frozenset()


@frozen
class Checkpoint:
    """The kubelet's own record. It has every pod that is active, and some that have ended.

    The kubelet forgets a pod that has ended when it answers on the pod-resources API, provided that
    it has heard from the API server. The file shows that only when it is next written.
    """

    #: Differs each time that it is written.
    version: str
    allocations: tuple[Allocation, ...] = ()


@frozen(kw_only=True)
class Testimony:
    """All that the kubelet had to say at one time."""

    #: By the clock of the leases.
    asked_at: float
    #: None if it did not answer; ``problem`` then says why.
    answer: Answer | None = None
    problem: str | None = None
    #: None if there is none that can be read.
    checkpoint: Checkpoint | None = None
    #: Those of the leases' pods that still have processes. None if that cannot be seen.
    running: frozenset[str] | None = None


@frozen(kw_only=True)
class Prepared:
    """A claim is prepared, which is a lease whether or not the kubelet names it."""

    uid: str
    exclusive: tuple[Name, ...] = ()
    watched: tuple[Name, ...] = ()
    pods: frozenset[str] = frozenset()


@frozen(kw_only=True)
class Unprepared:
    uid: str
    #: Whether its containers are known to have stopped, which a forced deletion leaves open.
    orderly: bool


Evidence = Testimony | Prepared | Unprepared


class Witness(Protocol):
    """The kubelet, as the node hears it."""

    @property
    def is_present(self) -> bool:
        """Whether there is a socket to ask, answering or not."""

    @property
    def is_expected(self) -> bool:
        """Whether this machine has the folder for one."""

    @property
    def kubelet(self) -> str | None:
        """Its current run, as an answer would give it."""

    async def hear(self, timeout: float) -> Testimony: ...

    def running(self, pods: Collection[str]) -> frozenset[str] | None:
        """Those of these pods that have processes, or None if that cannot be seen."""

    async def close(self) -> None: ...
