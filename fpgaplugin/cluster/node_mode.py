"""The annotation by which Intel's plugin lets one node have a mode of its own."""

import logging
from http import HTTPStatus

from attrs import evolve

from fpgaplugin.cache import Mode
from fpgaplugin.cluster.answers import reading
from fpgaplugin.cluster.api import NODE, ApiClient, ApiError, has_access
from fpgaplugin.config import Config, ConfigError, values
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)

ANNOTATION = "fpga.intel.com/device-plugin-mode"
# The node's devices are not served until this has been read.
_TIMEOUT = 5.0


async def _read(api: ApiClient, config: Config) -> Mode | None:
    """Raises ConfigError if the annotation names no mode."""
    name = config.node_name
    if not name:
        log.info("cannot read the node's %s without node-name or NODE_NAME", ANNOTATION)
        return None
    try:
        node = await api.get(NODE, name, timeout=_TIMEOUT)
        with reading(NODE):
            annotations = node["metadata"].get("annotations") or {}
            if ANNOTATION not in annotations:
                return None
            text = annotations[ANNOTATION].strip()
    except ApiError as error:
        # An account that was made for another feature is not meant to read Nodes.
        level = logging.INFO if error.status == HTTPStatus.FORBIDDEN else logging.WARNING
        log.log(level, "staying in %s mode, whatever %s says: %s", config.mode, ANNOTATION, error)
        return None
    try:
        mode: Mode = values.choice(Mode)(text)
    except ValueError as error:
        raise ConfigError(f"node {name}: {ANNOTATION} is {quoted(text)}: {error}") from None
    log.info("%s mode, as the node's %s says", mode, ANNOTATION)
    return mode


async def apply_node_mode(api: ApiClient, live: LiveConfig) -> None:
    """For the daemon, which reads it once."""
    if mode := await _read(api, live.value):
        live.override(mode=mode)


async def with_node_mode(config: Config) -> Config:
    """For a command beside the daemon. It asks only if it has a node's name and credentials."""
    if not (config.node_name and has_access(config)):
        return config
    async with ApiClient(config) as api:
        return evolve(config, mode=await _read(api, config) or config.mode)
