"""``nomad-device-fpga``: the cache as a Nomad device plugin. docs/nomad.md is the guide.

An agent launches it three times as it starts, and only the last launch asks for devices. So no card
is looked at before then.
"""

import os
import signal
import sys

from fpgaplugin import __version__, runtime

NAME = "nomad-device-fpga"

#: How an agent tells a plugin that it was not run by hand. It is the same everywhere.
COOKIE = {
    "NOMAD_PLUGIN_MAGIC_COOKIE": "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255"
}

_USAGE = f"""\
{NAME} is a device plugin, which a Nomad agent runs.
Link it into the agent's plugin_dir, and add this to the agent's config:

    plugin "{NAME}" {{}}
"""


def main() -> None:
    agent = os.getppid()
    if not COOKIE.items() <= os.environ.items():
        if sys.argv[1:] == ["--version"]:
            print(NAME, __version__)
        elif sys.argv[1:] in (["-h"], ["--help"]):
            print(_USAGE, end="")
        else:
            sys.exit(_USAGE.rstrip())
        return
    # These reach the agent's whole process group, and the agent decides what they mean.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    runtime.prepare()

    from fpgaplugin.frontends.nomad import process

    sys.exit(process.run(agent))
