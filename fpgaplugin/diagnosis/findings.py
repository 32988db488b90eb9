"""What the doctor says, and the general cure for each reason."""

from enum import StrEnum

from attrs import frozen

from fpgaplugin.hardware import Fault, Reason

#: The subject of a finding that is about no one card.
NODE = "node"


class Severity(StrEnum):
    OK = "ok"
    #: Worth knowing, but intended, passing or harmless.
    NOTE = "note"
    PROBLEM = "problem"


@frozen
class Finding:
    severity: Severity
    #: A card's ID, a PCI address, or :data:`NODE`.
    subject: str
    #: A :class:`Reason`, or the name of one of the doctor's own checks.
    reason: str
    cause: str
    fix: str | None = None
    #: The IDs of the devices that it is about.
    devices: tuple[str, ...] = ()


_DRAIN = "run `fpgaplugin drain {card}`, then"

FIXES = {
    Reason.DEAD: f"{_DRAIN} power-cycle the node; if it stays dead, check its power and seating",
    Reason.FATAL_ERROR: f"{_DRAIN} power-cycle the node; if the error returns, replace the card",
    Reason.OVERHEATED: "check the fans and the airflow; it returns by itself once it has cooled",
    Reason.STUCK: f"{_DRAIN} unbind and bind its PCI driver; for an Alveo, reboot the node",
    Reason.HUNG: f"look for its driver in dmesg; {_DRAIN} reboot the node",
    Reason.UNREADABLE: "look for its driver in dmesg, and check that this user may read sysfs",
    Reason.FIREWALL: f"{_DRAIN} reset the card",
    Reason.BAD_STATE: f"{_DRAIN} reset the card",
    Reason.RECOVERING: "wait: it returns once it has stayed well for --hold-down",
    Reason.PROGRAMMING: "wait; if it is still busy after 30 s, it is stuck: rebind its PCI driver",
    Reason.RESETTING: "wait for the reset to end; if it takes minutes, power-cycle the node",
    Reason.OFFLINE: "wait for the reset or flashing to end; otherwise reset the card",
    Reason.NOT_READY: "check that the card's shell is installed and loaded; in a VM, start mpd",
    Reason.FACTORY_IMAGE: "flash a shell, then power-cycle the node",
    Reason.INCOMPLETE: "load all of its driver's modules, and see in dmesg why a part is not bound",
    Reason.NO_NODE: "check that --dev-root is the host's /dev; if it is, rebind the card's driver",
    Reason.NO_VFIO: "give the card a design with further PCI functions, and bind them to vfio-pci",
    Reason.NO_CABLE: "connect its cable, or correct `cables` in the config file",
    Reason.BAD_ID: "load a valid image; if its name is merely unfit for a resource, add an alias",
    Reason.CONFLICT: "check that --sysfs-root is one node's whole sysfs; if so, reload the driver",
    Reason.MISSING: "check lspci, dmesg and its seating; if it is gone for good, run "
    "`fpgaplugin forget {card}`",
    Reason.GIVEN_UP: "repair or replace it, then run `fpgaplugin recover {card}`",
    Reason.CLEANING: "wait for its cleaning to end",
    Reason.DIRTY: "remove the cause, and it is cleaned by itself; `fpgaplugin clean {card}` tries "
    "at once. A step that its driver lacks needs a command under `cleaning` in the config file",
    Reason.EMPTY: "load a function, or use --mode region",
    Reason.NO_REGION: "use --mode af with --naming id, or give this machine the whole card",
    Reason.MANAGEMENT_ONLY: "if you trust this node's pods with the host, use --mode region-devel, "
    "or a custom-cards rule with `driver: ami`; "
    "otherwise keep it back with `--ignore {card}`",
    Reason.IGNORED: "to offer it, change --ignore or --match",
    Reason.CORDONED: "when the work is done, run `fpgaplugin uncordon {card}`",
    Reason.HELD: "wait for that workload to end, or delete it",
    Reason.UNVERIFIED: "see the findings about the node",
    Reason.STALE_PATH: "delete the pod that got the old path; --cdi keeps this from happening",
    Reason.NO_IOMMU: "turn the IOMMU on, in the BIOS and on the kernel's command line, and turn "
    "vfio's enable_unsafe_noiommu_mode off",
    Reason.NO_CDI_SPEC: "make --cdi-dir a writable mount of the runtime's CDI folder",
}


def of_fault(subject: str, fault: Fault, fix: str | None = None) -> Finding:
    severity = Severity.PROBLEM if fault.reason.is_problem else Severity.NOTE
    fix = fault.cure or fix or FIXES[fault.reason].format(card=subject)
    return Finding(severity, subject, fault.reason, fault.detail, fix)
