"""The annotation by which Intel's plugin lets one node have a mode of its own."""

import logging
from functools import partial
from http import HTTPStatus

from attrs import evolve

from fpgaplugin.cache import Mode
from fpgaplugin.config import Config, ConfigError, values
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import NODE, TIMEOUT, ApiClient, ApiError, has_access
from fpgaplugin.kube.retry import retry
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)

ANNOTATION = "fpga.intel.com/device-plugin-mode"
# The node's devices wait this long for it, and are then served in the configured mode.
_PATIENCE = 2.0


def reads_node_mode(config: Config) -> bool:
    return bool(config.node_mode_annotation and config.node_name and has_access(config))


async def _read(api: ApiClient, config: Config, timeout: float) -> Mode | None:
    """Raises ApiError, or ConfigError if the annotation names no mode."""
    if not config.node_mode_annotation:
        return None
    name = config.node_name
    if not name:
        log.info("cannot read the node's %s without node-name or NODE_NAME", ANNOTATION)
        return None
    node = await api.get(NODE, name, timeout=timeout)
    with reading(NODE):
        annotations = node["metadata"].get("annotations") or {}
        if ANNOTATION not in annotations:
            return None
        text = annotations[ANNOTATION].strip()
    try:
        mode: Mode = values.choice(Mode)(text)
    except ValueError as error:
        raise ConfigError(f"node {name}: {ANNOTATION} is {quoted(text)}: {error}") from None
    log.info("%s mode, as the node's %s says", mode, ANNOTATION)
    return mode


def _report(config: Config, error: ApiError) -> None:
    # An account that was made for another feature is not meant to read Nodes.
    level = logging.INFO if error.status == HTTPStatus.FORBIDDEN else logging.WARNING
    log.log(level, "staying in %s mode, whatever %s says: %s", config.mode, ANNOTATION, error)


async def _apply(api: ApiClient, live: LiveConfig, timeout: float) -> None:
    if mode := await _read(api, live.value, timeout):
        live.override(mode=mode)


async def apply_node_mode(api: ApiClient, live: LiveConfig) -> bool:
    """For the daemon's start. Return whether the mode is settled."""
    try:
        await _apply(api, live, _PATIENCE)
    except ApiError as error:
        _report(live.value, error)
        return not error.transient
    return True


async def apply_node_mode_late(api: ApiClient, live: LiveConfig) -> None:
    """After an outage at the start. By now pods may depend on us, so nothing here is fatal."""
    attempt = partial(_apply, api, live, TIMEOUT)
    try:
        await retry("reading the node's mode", attempt, when=lambda error: error.transient)
    except (ApiError, ConfigError) as error:
        log.error("staying in %s mode: %s", live.value.mode, error)


async def with_node_mode(config: Config) -> Config:
    """For a command beside the daemon. It asks only if it has a node's name and credentials."""
    if not reads_node_mode(config):
        return config
    try:
        async with ApiClient(config) as api:
            return evolve(config, mode=await _read(api, config, _PATIENCE) or config.mode)
    except ApiError as error:
        _report(config, error)
        return config
