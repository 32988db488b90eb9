"""The annotation by which Intel's plugin lets one node have a mode of its own."""

import logging

from fpgaplugin.cache import Mode
from fpgaplugin.cluster.api import NODE, ApiClient, ApiError
from fpgaplugin.config import ConfigError, values
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)

ANNOTATION = "fpga.intel.com/device-plugin-mode"
# The node's devices are not served until this has been read.
_TIMEOUT = 5.0


async def apply_node_mode(api: ApiClient, live: LiveConfig) -> None:
    """Read it once. Raises ConfigError if it names no mode."""
    name = live.value.node_name
    if not name:
        log.warning("cannot read the node's %s without node-name or NODE_NAME", ANNOTATION)
        return
    try:
        node = await api.get(NODE, name, timeout=_TIMEOUT)
    except ApiError as error:
        log.warning("staying in %s mode, whatever %s says: %s", live.value.mode, ANNOTATION, error)
        return
    text = node.get("metadata", {}).get("annotations", {}).get(ANNOTATION)
    if text is None:
        return
    try:
        mode = values.choice(Mode)(text.strip())
    except ValueError as error:
        raise ConfigError(f"node {name}: {ANNOTATION} is {quoted(text)}: {error}") from None
    log.info("%s mode, as the node's %s says", mode, ANNOTATION)
    live.override(mode=mode)
