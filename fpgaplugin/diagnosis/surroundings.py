"""Checks on what the daemon needs besides cards: its scheduler, uevents and its folders."""

import os
import socket
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fpgaplugin.cache import Fault, Reason, uevents
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.config import Api, Config
from fpgaplugin.diagnosis.findings import NODE, Finding, Severity, of_fault
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.kube.plugin_sockets import KUBELET_SOCKET, socket_name
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.status import Status

_ok = partial(Finding, Severity.OK, NODE)
_note = partial(Finding, Severity.NOTE, NODE)
_problem = partial(Finding, Severity.PROBLEM, NODE)

_PATIENCE = 20.0
_UID_MAP = Path("/proc/self/uid_map")
_EVERY_UID = ["0", "0", "4294967295"]


def _why_silent(path: Path) -> str | None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2)
        try:
            probe.connect(str(path))
        except OSError as error:
            return f"cannot connect to {path}: {error.strerror or error}"
    return None


def _why_unwritable(folder: Path) -> str | None:
    """Judged without writing, by the nearest folder that exists, as the daemon makes the rest."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"{nearest} is read-only for this user"
    space = os.statvfs(nearest)
    blocks = space.f_bavail if os.geteuid() else space.f_bfree
    if (space.f_blocks and not blocks) or (space.f_files and not space.f_ffree):
        return f"the file system of {nearest} is full"
    return None


def _not_served(name: str, command: str) -> Finding:
    fix = f"start `fpgaplugin {command}`; if it runs, give this command the same settings"
    return _note("not-served", f"no fpgaplugin serves {name}", fix)


def _kubelet(node: Status, config: Config) -> Iterator[Finding]:
    if config.api is Api.DRA:
        fix = "start the kubelet, and set --plugin-dir to device-plugins in its root folder"
        # The kubelet dials us, once it sees our socket here.
        registry = config.kubelet_dir / "plugins_registry"
        exists = os.path.isdir(registry)
        why = _why_unwritable(registry) if exists else f"there is no folder at {registry}"
        yield _problem("kubelet", why, fix) if why else _ok("kubelet", f"{registry} is writable")
        if not why and _why_silent(registry / f"{CLAIMED}.sock"):
            yield _not_served(CLAIMED, "serve --api dra")
        return
    folder = config.plugin_dir
    if why := _why_silent(folder / KUBELET_SOCKET) or _why_unwritable(folder):
        fix = (
            f"start the kubelet, and set --plugin-dir to the folder with its {KUBELET_SOCKET}, "
            "which on the host is /var/lib/kubelet/device-plugins whatever its --root-dir"
        )
        yield _problem("kubelet", why, fix)
        return
    yield _ok("kubelet", f"it listens on {folder / KUBELET_SOCKET}")
    for resource in node.offer.resources:
        if _why_silent(folder / socket_name(folder, resource)):
            yield _not_served(resource, "serve")


def _pod_resources(node: Status, config: Config) -> Finding:
    if node.pod_resources_problem is None:
        return _ok("pod-resources", "the kubelet says which pods hold devices")
    cause = f"holders are unknown: {node.pod_resources_problem}"
    fix = "mount the kubelet's pod-resources folder, or set --pod-resources-socket"
    return (_note if config.pod_resources is None else _problem)("pod-resources", cause, fix)


def _run_socket(node: Status, config: Config) -> Finding:
    path = config.run_socket
    if node.serving is None:
        return _not_served("this host's users", "serve --api host")
    if why := _why_silent(path):
        return _problem("run-socket", why, "set --run-socket to a path in a writable folder")
    users = f"the group {config.run_group}" if config.run_group else "nobody else (see --run-group)"
    return _ok("run-socket", f"{path} is open to the administrator and to {users}")


def _front_end(node: Status, config: Config) -> list[Finding]:
    if node.is_for_kubelet(config.api):
        return [*_kubelet(node, config), _pod_resources(node, config)]
    if node.serving is Scheduler.NOMAD:  # the node runs only once the agent has asked
        return [_ok("nomad", "the agent runs this plugin, and has asked for its devices")]
    return [_run_socket(node, config)]


def _uevents() -> Finding:
    """Never a problem: polling finds the same cards, a moment later."""
    try:
        uevents.open_monitor()
    except (ImportError, OSError) as error:
        cause = f"cannot listen ({error}), so hot-plug is noticed only by polling"
        return _note("uevents", cause, "install libudev, and allow netlink sockets")
    if os.path.exists(_UID_MAP) and _UID_MAP.read_text().split() != _EVERY_UID:
        cause = "a user namespace with its own network hears none, which leaves only polling"
        return _note("uevents", cause, "run in the host's user namespace (hostUsers: true)")
    return _ok("uevents", "the kernel's announcements can be heard")


def _state_folder(node: Status, folder: Path | None) -> Iterator[Finding]:
    if folder is None:
        cause = "there is none, so cordons and missing cards are unknown"
        yield _note("state-folder", cause, "set --state-dir to the folder that the daemon uses")
        return
    damage = dict.fromkeys(node.state_problems)
    if why := _why_unwritable(folder):
        yield _problem("state-folder", why, "make --state-dir a writable folder with free space")
    elif not damage:
        yield _ok("state-folder", f"{folder} is sound")
    fix = "repair or delete it, or run the fpgaplugin that wrote it; deleting a cordon lifts it"
    yield from (_problem("state-folder", cause, fix) for cause in damage)


def _cdi_folder(folder: Path) -> Finding:
    if why := _why_unwritable(folder):
        return of_fault(NODE, Fault(Reason.NO_CDI_SPEC, f"no device can be granted: {why}"))
    return _ok("cdi-folder", f"{folder} is writable")


def _config_file(node: Status) -> Iterator[Finding]:
    if node.config_problem:
        cause = f"the daemon keeps its last good config: {node.config_problem}"
        yield _problem("config", cause, "correct the file; until then no change to it applies")


def _examine(node: Status, config: Config) -> list[Finding]:
    writes_specs = config.uses_cdi and node.serving is not Scheduler.NOMAD
    return [
        *_config_file(node),
        *_front_end(node, config),
        _uevents(),
        *_state_folder(node, config.state_dir),
        *([_cdi_folder(config.cdi_dir)] if writes_specs else []),
    ]


async def examine_surroundings(node: Status, config: Config) -> list[Finding]:
    hung = _problem(
        "folders", "looking at the daemon's folders does not return", "check the mounts"
    )
    return await patiently(partial(_examine, node, config), _PATIENCE) or [hung]
