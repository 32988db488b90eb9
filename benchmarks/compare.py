"""Measures fpgaplugin, and any other plugin beside it. docs/performance.md has the method."""

import argparse
import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import chart, measures, sandbox
from benchmarks.bench import NODE_NAME, Bench, PluginEnded
from tests.support.api_server import JsonHandler, listening, write_kubeconfig


class _AnyNode(JsonHandler):
    """An API server that answers every request with this Node."""

    def do_GET(self):
        self.read()
        self.reply(200, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE_NAME}}, {})

    do_PATCH = do_POST = do_GET


@dataclass
class Plugin:
    name: str
    command: list
    command_with_api: list
    has_metrics: bool
    #: Seconds to spend on hot-plug samples. One that polls needs longer to give enough.
    patience: float
    tries: int = 1


def plugins(arguments, kubeconfig):
    ours, access = [str(Path(sys.executable).with_name("fpgaplugin"))], f"-kubeconfig={kubeconfig}"
    yield Plugin("fpgaplugin", ours, [*ours, access, "-publish=labels,topology,events"], True, 20)
    if arguments.peer:  # Intel's does not start without an API server
        command = [str(arguments.peer.absolute()), access]
        yield Plugin(arguments.peer_name, command, command, False, 70, tries=4)


async def take_on(bench, plugin, take):
    """A peer that crashes gets more tries, so that its bug does not cost the run."""
    for _ in range(plugin.tries - 1):
        try:
            return [row async for row in take(bench, plugin)]
        except PluginEnded:
            print(f"{plugin.name} crashed in {take.__name__}; trying again", file=sys.stderr)
    return [row async for row in take(bench, plugin)]


async def measure(arguments):
    rows = {}
    with sandbox.memory_folder() as folder, listening(_AnyNode) as server:
        write_kubeconfig(folder / "kubeconfig", server.url)
        bench, subjects = Bench(folder), [*plugins(arguments, folder / "kubeconfig")]
        for take in measures.ALL:
            if not arguments.only or take.__name__ in arguments.only:
                for plugin in subjects:
                    for name, unit, value in await take_on(bench, plugin, take):
                        print(f"{plugin.name}: {name}: {value:.2f} {unit}", file=sys.stderr)
                        rows.setdefault((name, unit), {})[plugin.name] = value
    return rows, [plugin.name for plugin in subjects]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="another plugin's binary")
    parser.add_argument("--peer-name", default="peer")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--only", nargs="+", choices=[take.__name__ for take in measures.ALL])
    arguments = parser.parse_args()
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"{arguments.peer} is not a file")
    sandbox.enter()
    rows, names = asyncio.run(measure(arguments))
    print("| |", " | ".join(names), "|\n|---" + "|---:" * len(names) + "|")
    for (name, unit), values in rows.items():
        cells = [f"{chart.number(values[n])} {unit}" if n in values else "none" for n in names]
        print("|", name, "|", " | ".join(cells), "|")
    if arguments.chart:
        arguments.chart.write_text(chart.render(rows, names))


if __name__ == "__main__":
    main()
