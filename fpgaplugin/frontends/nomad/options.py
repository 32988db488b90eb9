"""The plugin's block in the agent's config. Each option stands for a flag of the daemon."""

import json

import msgpack
from attrs import frozen

from fpgaplugin.config import Api, ConfigError, Sources, values
from fpgaplugin.config.given import Value
from fpgaplugin.config.settings import SETTINGS
from fpgaplugin.text import quoted
from fpgaplugin.wire.nomad_base_pb2 import Schema, Shape

_LIST = "list(string)"


@frozen
class _Option:
    flag: str
    type: str = "string"
    #: Without one, an option that is not set leaves the choice to the config file.
    default: str | None = None


_OPTIONS = {
    "mode": _Option("mode"),
    "ignored_device_ids": _Option("ignore", _LIST),
    "match": _Option("match", _LIST),
    "fingerprint_period": _Option("poll-interval", default="5s"),
    "sysfs_root": _Option("sysfs-root"),
    "dev_root": _Option("dev-root"),
    "host_dev_root": _Option("host-dev-root"),
    "config_file": _Option("config"),
}


def schema() -> Schema:
    shapes = {}
    for key, option in _OPTIONS.items():
        shape = Shape(option=Shape.Option(name=key, type=option.type))
        if option.default:
            default = Shape(constant=Shape.Constant(expression=json.dumps(option.default)))
            shape = Shape(fallback=Shape.Fallback(wanted=shape, otherwise=default))
        shapes[key] = shape
    return Schema(root=Shape(block=Shape.Block(options=shapes)))


def _unpack(packed: bytes) -> dict[str, object]:
    try:
        block = msgpack.unpackb(packed) if packed else {}
    except ValueError:
        block = None
    if not isinstance(block, dict):
        raise ConfigError("the plugin's config did not arrive as a MessagePack map")
    for key in map(str, block):
        if key not in _OPTIONS:
            raise ConfigError(f"unknown key {quoted(key)}{values.suggestion(key, _OPTIONS)}")
    return block


def _checked(key: str, option: _Option, given: object) -> str | None:
    """The option as its flag's text. It is parsed here so that a refusal names the key as typed."""
    if option.type == _LIST and isinstance(given, list):
        if not all(isinstance(item, str) for item in given):
            raise ConfigError(f"{key}: expected a list of strings")
        if not all(item.strip() for item in given):  # as from a variable that is not set
            raise ConfigError(f"{key}: an item is empty")
        if not given:
            return ""  # unlike None, this replaces the file's list
        given = ",".join(given)
    if not isinstance(given, str | None):
        raise ConfigError(f"{key}: expected a {option.type}")
    text = (given or "").strip() or option.default
    if text and option.flag in SETTINGS:
        SETTINGS[option.flag].read(Value(key, text))
    elif text:
        Value(key, text).parse(values.path)
    return text


def read(packed: bytes) -> Sources:
    """Raises ConfigError. The agent's environment is not a source: it was not written for us."""
    block = _unpack(packed)
    flags = {o.flag: _checked(key, o, block.get(key)) for key, o in _OPTIONS.items()}
    # The file may be shared with Kubernetes nodes, and DRA has other names for what is held.
    return Sources(flags | {"api": Api.DEVICE_PLUGIN})
