"""Measures this tree beside its last release. docs/performance.md has the method."""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks import api_server, chart, idle, measures, sandbox
from benchmarks.bench import Bench, PluginEnded
from benchmarks.plugins import plugins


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

    def note(plugin, row):
        name, unit, value = row
        print(f"{plugin.name}: {name}: {value:.2f} {unit}", file=sys.stderr)
        rows.setdefault((name, unit), {}).setdefault(plugin.name, []).append(value)

    with sandbox.memory_folder() as folder, api_server.serving(folder) as access:
        subjects = [*plugins(folder, access, arguments.peer, arguments.peer_name)]
        if "idle" in arguments.only:  # first, since a bench hides the /sys and /dev that it needs
            for plugin, row in await idle.measure(subjects):
                note(plugin, row)
        bench = Bench(folder)
        # A VM's speed drifts by more than our versions differ, so those take several turns.
        turns = [*subjects, *[each for each in subjects if each.is_ours] * (arguments.rounds - 1)]
        for take in (take for take in measures.ALL if take.__name__ in arguments.only):
            for plugin in turns:
                for row in await take_on(bench, plugin, take):
                    note(plugin, row)
    medians = {row: {name: median(its) for name, its in of.items()} for row, of in rows.items()}
    return medians, [plugin.name for plugin in subjects]


def table(rows, names):
    """In Markdown. The last column is the first plugin's figure as a share of the second's."""
    lines = [
        ["Measurement", *names, f"{names[0]} / {names[1]}"],
        ["---", *["---:"] * (len(names) + 1)],
    ]
    for (name, unit), values in rows.items():
        cells = [f"{chart.number(values[n])} {unit}" if n in values else "none" for n in names]
        ours, theirs = map(values.get, names[:2])
        lines.append([name, *cells, f"{ours / theirs:.2f}" if ours and theirs else ""])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="another plugin's binary")
    parser.add_argument("--peer-name", default="peer")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--rounds", type=int, default=3, help="for each version of fpgaplugin")
    everything = ["idle", *(take.__name__ for take in measures.ALL)]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    arguments = parser.parse_args()
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"{arguments.peer} is not a file")
    sandbox.enter()
    start = time.monotonic()
    rows, names = asyncio.run(measure(arguments))
    print(table(rows, names))
    print(
        f"\nThat took {time.monotonic() - start:.0f} s on {os.cpu_count()} cores, "
        f"with a load average of {os.getloadavg()[1]:.1f}."
    )
    if arguments.chart:
        arguments.chart.write_text(chart.render(rows, names))


if __name__ == "__main__":
    main()
