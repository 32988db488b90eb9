"""A lease says who has which ports. These are its values; ``leases`` keeps them."""

from enum import StrEnum

from attrs import field, frozen

from fpgaplugin.cache.naming import CLAIMED


class Scheduler(StrEnum):
    """Who handed the device out, and so who can tell when it is free."""

    KUBELET = "kubelet"
    NOMAD = "nomad"
    #: ``--api host``: to a command of ``fpgaplugin run``, or to a Slurm job.
    HOST = "host"
    #: ``fpgaplugin program``, for as long as it runs.
    COMMAND = "command"


class Binding(StrEnum):
    """What a container gets when it restarts, since nobody asks us again."""

    #: The same paths, whichever card has them by then.
    PATH = "path"
    #: The same ports, whatever their paths are by then.
    CDI = "cdi"
    #: Counts as both.
    UNKNOWN = "unknown"


class Wait(StrEnum):
    """Why a lease stands although no scheduler names its holder. The values are for people."""

    SETTLING = "its pod has just gone"
    SILENT = "waiting for the kubelet's pod-resources API to answer"
    RESTARTED = "waiting for the kubelet, which may have restarted, to list its pods"
    UNNAMED = "waiting for its pod to end, as the kubelet does not name init containers"
    FORGOTTEN = "waiting for its pod to end, as the kubelet has lost its own record of the device"
    UNREAD = "waiting for the records of the leases, which cannot be listed"
    RUNNING = "waiting for the processes of its pod, which was force-deleted, to end"
    GRACE = "waiting out the grace period of its pod, which may have been force-deleted"
    SURVIVED = "its command has ended, but a container or process that has the card runs on"


#: The scheduler takes the device for free in these cases, so it is withheld under its own name too.
UNCOUNTED = (Wait.FORGOTTEN, Wait.RUNNING, Wait.GRACE)
#: The key of the lease that stands for every record of a folder that cannot be listed.
WHOLE_FOLDER = "*"


@frozen(order=True)
class Holder:
    namespace: str
    pod: str
    container: str

    @property
    def pod_name(self) -> tuple[str, str]:
        return self.namespace, self.pod

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


@frozen(kw_only=True)
class Owner:
    """A process or a Slurm job, told from every other that this machine has had or will have."""

    boot: str
    job: str = ""
    #: The inode of the PID namespace in which ``pid`` means that process.
    pid_namespace: int = 0
    pid: int = 0
    #: In clock ticks since the boot. It gives away a later process with the same PID.
    started: int = 0

    @classmethod
    def parse(cls, spelt: str) -> "Owner":
        """Raises ValueError."""
        boot, job, space, pid, started = spelt.split("/")
        return cls(boot=boot, job=job, pid_namespace=int(space), pid=int(pid), started=int(started))

    def __str__(self) -> str:
        return f"{self.boot}/{self.job}/{self.pid_namespace}/{self.pid}/{self.started}"


@frozen(order=True)
class Name:
    """What a scheduler calls a device that it has handed out."""

    resource: str
    device_id: str
    #: ``namespace/name``. Claims with admin access can have one device at once.
    claim: str = ""

    @property
    def is_claimed(self) -> bool:
        return self.resource == CLAIMED


@frozen(kw_only=True)
class Lease:
    #: Names its record in the state folder.
    key: str = ""
    #: None while its record cannot be read, and no evidence has been matched to it.
    name: Name | None
    scheduler: Scheduler = Scheduler.KUBELET
    #: Physical identities, never kernel numbers. Empty for a device that is not, or not yet, ours.
    ports: frozenset[str] = frozenset()
    #: Below /dev, unless the binding is CDI.
    nodes: frozenset[str] = frozenset()
    #: Every cable node that its CDI devices have had. A container keeps those that it began with.
    cable_nodes: frozenset[str] = frozenset()
    binding: Binding = Binding.UNKNOWN
    #: The IDs of the devices that were granted with it, where its ports and nodes are those of
    #: them all: the checkpoint does not say which came with which.
    kin: frozenset[str] = frozenset()
    #: As they were last named. Empty if they never were.
    holders: frozenset[Holder] = frozenset()
    #: The UIDs of its pods, where the kubelet's checkpoint or its claim gives them.
    pods: frozenset[str] = frozenset()
    #: The run of the kubelet that is known to know of it.
    kubelet: str | None = None
    claim_uid: str | None = None
    #: Under ``--api host``, the process or job with which it ends.
    owner: Owner | None = None
    #: It began with a grant of our own, so its resource's name is no other plugin's.
    granted: bool = False
    #: Its name has since been granted again, for other ports.
    superseded: bool = False
    #: Its record is damaged or from a newer version, and is left as it is.
    damaged: bool = False
    #: When it began, or was first known, in seconds since 1970. No rule goes by it.
    since: float | None = field(default=None, eq=False)

    # The rest is worked out again after a restart, and is not stored.
    #: Its claim is prepared, or is being prepared.
    prepared: bool = field(default=False, eq=False)
    #: Admin access, which shares the device with its holder.
    watching: bool = field(default=False, eq=False)
    waiting: Wait | None = field(default=None, eq=False)
    #: Tells it from an earlier lease of the same name.
    number: int = field(default=0, eq=False)

    @property
    def who(self) -> str:
        if self.scheduler is Scheduler.KUBELET:
            named = ", ".join(map(str, sorted(self.holders)))
            return named or "a pod that the kubelet does not name"
        return ", ".join(map(str, sorted(self.holders))) or self.kind_of_holder

    @property
    def kind_of_holder(self) -> str:
        """For messages that can reach another tenant."""
        return {
            Scheduler.KUBELET: "a pod",
            Scheduler.NOMAD: "a Nomad task",
            Scheduler.HOST: "a Slurm job" if self.owner and self.owner.job else "a command",
            Scheduler.COMMAND: "`fpgaplugin program`",
        }[self.scheduler]

    @property
    def as_rival(self) -> str:
        """The same, for a tenant in whose way it is."""
        return "another pod" if self.scheduler is Scheduler.KUBELET else self.kind_of_holder

    @property
    def until(self) -> str | None:
        """What it is waiting for, if that is anything but the plain end of its holder."""
        if self.scheduler is Scheduler.NOMAD:
            return "Nomad never reports a release, so run `fpgaplugin release` once it has ended"
        return self.waiting

    def __str__(self) -> str:
        facts = filter(None, (self.name.device_id if self.name else None, self.until))
        return f"{self.who} ({'; '.join(facts)})"
