"""Every setting, once. The flags, the variables and the file's keys are all made from this."""

import hashlib
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from attrs import field, fields, frozen

from fpgaplugin.cache import (
    Alias,
    CableRule,
    CardRule,
    Discovery,
    Mode,
    Naming,
    Policy,
    SensorRule,
)
from fpgaplugin.config import card_rules, rules, values
from fpgaplugin.config import cleaning as cleaning_rules
from fpgaplugin.config.cleaning import Between, CleaningRule, Level
from fpgaplugin.config.given import Value
from fpgaplugin.config.rules import FunctionRule

if TYPE_CHECKING:
    from fpgaplugin.cache import DeviceCache, Observer
    from fpgaplugin.drivers.linux.host import Host

__all__ = ["SETTINGS", "Api", "Config", "FunctionRule", "Publication", "Setting"]


class Api(StrEnum):
    DEVICE_PLUGIN = "device-plugin"
    DRA = "dra"
    HOST = "host"


class Publication(StrEnum):
    LABELS = "labels"
    TOPOLOGY = "topology"
    EVENTS = "events"


class Taints(StrEnum):
    NONE = "none"
    NO_SCHEDULE = "no-schedule"
    EVICT = "evict"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@frozen(kw_only=True)
class Setting:
    read: Callable[[Value], object]
    help: str = ""
    #: What stands for the value in ``--help``. None if it is not a flag or variable at all.
    metavar: str | None = None
    #: As a person would type it.
    default: str | None = None
    repeatable: bool = False
    #: Whether a reload applies it.
    live: bool = False
    #: A variable that other programs use for the same thing.
    also: str | None = None


def _one(parser: Callable[[str], object], metavar: str, text: str, **more: Any) -> Any:
    setting = Setting(read=lambda given: given.parse(parser), metavar=metavar, help=text, **more)
    default = None if setting.default is None else parser(setting.default)
    return field(default=default, metadata={Setting: setting})


def _choice(default: StrEnum, text: str, **more: Any) -> Any:
    kind = type(default)
    return _one(values.choice(kind), "|".join(kind), text, default=default.value, **more)


def _many(parser: Callable[[str], object], metavar: str, text: str, **more: Any) -> Any:
    setting = Setting(
        read=lambda given: given.parse_each(parser),
        metavar=metavar,
        help=text,
        repeatable=True,
        **more,
    )
    return field(default=(), metadata={Setting: setting})


def _rules(read: Callable[[Value], object], text: str) -> Any:
    return field(default=(), metadata={Setting: Setting(read=read, help=text, live=True)})


def _folder(text: str, **more: Any) -> Any:
    return _one(values.path, "DIR", text, **more)


@frozen(kw_only=True)
class Config:
    mode: Mode = _choice(Mode.AF, "What one device is: a port, or an FME's ports.", live=True)
    naming: Naming = _choice(Naming.ID, "Resource names: ours, or Intel's plugin's.", live=True)
    api: Api = _choice(Api.DEVICE_PLUGIN, "Who is given the devices: Kubernetes, or this host.")
    match: tuple[str, ...] = _many(values.words, "GLOB", "Offer only these devices.", live=True)
    ignore: tuple[str, ...] = _many(values.words, "GLOB", "Never offer these devices.", live=True)
    require_alias: bool = _one(
        values.boolean, "[BOOL]", "Offer only what an alias names.", default="false", live=True
    )

    sysfs_root: Path = _folder("Where this process sees sysfs.", default="/sys")
    dev_root: Path = _folder("Where this process sees the device nodes.", default="/dev")
    host_dev_root: Path = _folder("Where the container runtime sees them.", default="/dev")
    plugin_dir: Path = _folder(
        "The kubelet's folder for plugin sockets.",
        default="/var/lib/kubelet/device-plugins",
        also="PLUGIN_SOCK_DIR",
    )
    pod_resources_socket: Path | Literal[False] | None = _one(
        lambda text: not values.is_off(text) and values.path(text),
        "FILE|off",
        "The kubelet's pod-resources API; by default, in the folder beside the plugin folder.",
    )
    cgroup_root: Path | None = _folder(
        "Where this process sees the pods' cgroups; by default, fs/cgroup in sysfs."
    )
    state_dir: Path | None = _folder("Where to keep cordons, leases and the cards seen.")
    cdi: bool = _one(values.boolean, "[BOOL]", "Grant devices through CDI specs.", default="false")
    cdi_dir: Path = _folder("Where the container runtime reads CDI specs.", default="/var/run/cdi")
    run_socket: Path = _one(
        values.path, "FILE", "Where `run` and Slurm ask for cards.", default="/run/fpgaplugin.sock"
    )
    run_group: str | None = _one(values.words, "GROUP", "Whose members may use that socket.")
    jtag: bool = _one(
        values.boolean, "[BOOL]", "Grant each card's JTAG cable and debug nodes.", default="false"
    )
    bitstream_dir: Path | None = _folder("Program cards with the bitstreams in this folder.")
    host_root: Path | None = _folder("The host's root, in which to run XRT and other programs.")
    clean: Level = _choice(Level.NONE, "What is done to a card between two tenants.")
    clean_between: Between = _choice(Between.PODS, "Which tenants count as two.", live=True)
    recover: bool = _one(values.boolean, "[BOOL]", "Try to revive failed cards.", default="false")
    recover_after: float = _one(
        values.interval,
        "DURATION",
        "How long a card is left to mend itself.",
        default="30s",
        live=True,
    )

    poll_interval: float = _one(
        values.interval, "DURATION", "How often to check what sends no event.", default="1s"
    )
    hold_down: float = _one(
        values.duration, "DURATION", "How long a failed card must stay well.", default="5s"
    )
    temperature_limit: float | None = _one(
        values.celsius, "CELSIUS", "Unhealthy from here, if the card's own is higher.", live=True
    )

    metrics_address: tuple[str, int] | None = _one(
        values.listen_address,
        "[HOST]:PORT|off",
        "For /metrics, /healthz, /readyz.",
        default=":9464",
    )
    log_level: LogLevel = _choice(LogLevel.INFO, "The least that is logged.", live=True)
    log_format: LogFormat = _choice(LogFormat.TEXT, "How log lines look.", live=True)

    node_name: str | None = _one(values.words, "NAME", "This node's name.", also="NODE_NAME")
    node_mode_annotation: bool = _one(
        values.boolean, "[BOOL]", "Let the Node's annotation override the mode.", default="true"
    )
    kubeconfig: Path | None = _one(values.path, "FILE", "API access, instead of the pod's own.")
    master: str | None = _one(values.url, "URL", "The API server, instead of the kubeconfig's.")
    publish: tuple[Publication, ...] = _many(
        values.choice(Publication), "|".join(Publication), "What to tell the API server."
    )
    catalog_namespace: str | None = _one(
        values.words, "NAME", "Publish what tenants may know of the node in this namespace."
    )
    topo_sched_endpoint: str | None = _one(
        values.url, "URL", "Send the topology to this scheduler.", also="TOPO_SCHED_ENDPOINT"
    )

    claim_status: bool = _one(
        values.boolean, "[BOOL]", "Under DRA, write devices' state on claims.", default="false"
    )
    pod_functions: bool = _one(
        values.boolean, "[BOOL]", "Under DRA, load what a pod's annotation names.", default="false"
    )
    taints: Taints = _choice(Taints.NONE, "Under DRA, keep cordoned and failed devices listed.")
    repair_namespaces: tuple[str, ...] = _many(
        values.namespace, "NAMESPACE", "Where a claim that tolerates the taint gets such a device."
    )

    aliases: tuple[Alias, ...] = _rules(rules.aliases, "Resource names of your own.")
    custom_cards: tuple[CardRule, ...] = _rules(
        card_rules.custom_cards, "Cards that no built-in driver knows."
    )
    cables: tuple[CableRule, ...] = _rules(rules.cables, "Which JTAG cable is which card's.")
    sensors: tuple[SensorRule, ...] = _rules(
        rules.sensors, "Sensors to leave out, or to give another limit."
    )
    links: tuple[tuple[str, str], ...] = _rules(
        rules.links, "Pairs of cards that are cabled together."
    )
    functions: tuple[FunctionRule, ...] = _rules(
        rules.functions, "Which namespaces may have a function."
    )
    cleaning: tuple[CleaningRule, ...] = _rules(
        cleaning_rules.rules, "Blank images, and your own commands."
    )

    @property
    def policy(self) -> Policy:
        return Policy(
            mode=self.mode,
            naming=self.naming,
            match=self.match,
            ignore=self.ignore,
            aliases=self.aliases,
            require_alias=self.require_alias,
            claims=self.api is Api.DRA,
        )

    @property
    def discovery(self) -> Discovery:
        return Discovery(
            sysfs_root=self.sysfs_root,
            dev_root=self.dev_root,
            custom_cards=self.custom_cards,
            temperature_limit=self.temperature_limit,
            sensors=self.sensors,
            jtag=self.jtag,
            cables=self.cables,
        )

    @property
    def host(self) -> "Host":
        from fpgaplugin.drivers.linux.host import Host

        return Host(discovery=self.discovery, root=self.host_root)

    @property
    def kubelet_dir(self) -> Path:
        return self.plugin_dir.parent

    @property
    def pod_resources(self) -> Path | None:
        """The socket to ask, if any."""
        if self.api is Api.HOST:
            return None
        if self.pod_resources_socket is None:
            return self.kubelet_dir / "pod-resources/kubelet.sock"
        return self.pod_resources_socket or None

    @property
    def uses_cdi(self) -> bool:
        return self.cdi or self.api is not Api.DEVICE_PLUGIN

    @property
    def grants_paths(self) -> bool:
        """Whether a tenant may know its card by its nodes' paths, which a reset can change."""
        return self.api is Api.HOST or not self.uses_cdi

    @property
    def has_upkeep(self) -> bool:
        return self.clean is not Level.NONE or self.recover

    def require_sysfs(self) -> None:
        """For commands. The daemon waits for a root that is not there yet."""
        if not os.path.isdir(self.sysfs_root):
            raise values.ConfigError(
                f"sysfs-root: {self.sysfs_root} is not a folder, or is out of reach"
            )

    def new_cache(self, observer: "Observer | None" = None) -> "DeviceCache":
        from fpgaplugin.cache import DeviceCache

        return DeviceCache(
            self.discovery,
            self.policy,
            poll_interval=self.poll_interval,
            hold_down=self.hold_down,
            observer=observer,
        )


#: By the name of the flag and of the file's key.
SETTINGS: dict[str, Setting] = {
    attribute.name.replace("_", "-"): attribute.metadata[Setting] for attribute in fields(Config)
}


def fingerprint_of(config: Config, key: str) -> str:
    """Stands for a setting's value, so that two processes can tell whether they agree."""
    value = getattr(config, key.replace("-", "_"), None)
    if key in ("sysfs-root", "dev-root"):
        value = os.path.realpath(str(value))
    return hashlib.sha256(ascii(value).encode()).hexdigest()
