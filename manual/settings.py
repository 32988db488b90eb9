"""Every flag, variable and config key."""

from collections.abc import Collection

from fpgaplugin.config.given import Value
from fpgaplugin.config.settings import SETTINGS, Setting
from manual.markdown import code, page, table

#: The settings that each page of the manual explains.
_GUIDES = {
    "modes.md": "mode naming",
    "configuration.md": "match ignore require-alias aliases",
    "holders.md": "pod-resources-socket cgroup-root cdi cdi-dir",
    "state.md": "state-dir",
    "cables.md": "jtag cables",
    "programming.md": "bitstream-dir host-root functions",
    "cleaning.md": "clean clean-between recover recover-after cleaning",
    "drivers.md": "hold-down temperature-limit sensors",
    "metrics.md": "metrics-address",
    "topology.md": "node-mode-annotation publish topo-sched-endpoint links",
    "custom-cards.md": "custom-cards",
    "dra.md": "api claim-status taints repair-namespaces pod-functions",
    "kubectl.md": "catalog-namespace",
    "host.md": "run-socket run-group",
}


class _Keys(Exception):
    pass


class _Probe(Value):
    """Stands for a rule, to learn from its reader which keys it may have."""

    def items(self) -> list[Value]:
        return [self]

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Value]:
        raise _Keys(", ".join(code(key) + " (required)" * (key in required) for key in known))

    def parse_each(self, parser: object) -> tuple[()]:
        raise _Keys("none; each entry is a list")


def _keys(setting: Setting) -> str:
    try:
        setting.read(_Probe("", {}))
    except _Keys as found:
        return str(found)
    raise AssertionError("a reader of rules must ask for their keys")


def _meaning(key: str) -> str:
    setting = SETTINGS[key]
    notes = [
        setting.help,
        "Repeat it, or use commas." if setting.repeatable else "",
        f"`{setting.also}` sets it too." if setting.also else "",
        *(f"[More](../{name})" for name, keys in _GUIDES.items() if key in keys.split()),
    ]
    return " ".join(filter(None, notes))


def render() -> str:
    flags = (
        [
            code(f"--{key}"),
            code(each.metavar),
            code(each.default),
            "yes" * each.live,
            _meaning(key),
        ]
        for key, each in SETTINGS.items()
        if each.metavar
    )
    rules = (
        [code(k), _meaning(k), _keys(each)] for k, each in SETTINGS.items() if not each.metavar
    )
    return page(
        "Settings",
        "Each setting is a flag, a variable and a key of the config file: `--poll-interval`,\n"
        "`FPGAPLUGIN_POLL_INTERVAL` and `poll-interval`. [Configuration](../configuration.md) "
        "explains how to give them.\nA live setting applies as soon as the file changes. The "
        "others need a restart.",
        "## Flags",
        table(["Flag", "Value", "Default", "Live", "Meaning"], flags),
        "## Keys that exist only in the file",
        "Each of these is a list, and all are live.",
        table(["Key", "Meaning", "Keys of an entry"], rules),
    )
