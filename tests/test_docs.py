"""Keeps the manual in step with the code."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import fpgaplugin.cache
from fpgaplugin.cli import fpgaplugin as command_line
from fpgaplugin.cli import normalize
from fpgaplugin.config import Sources
from fpgaplugin.config.settings import SETTINGS
from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.api_server import ApiServer
from tests.support.metrics import scrape
from tests.support.names import AF0
from tests.support.trees import write

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def page(name):
    return (PROJECT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_setting_has_its_row():
    rows = re.findall(r"^\| `--([\w-]+)` \|(.*?)\|(.*?)\|", page("configuration.md"), re.MULTILINE)
    documented = {key: (default.strip(" `") or None, "yes" in live) for key, default, live in rows}

    assert documented == {k: (s.default, s.live) for k, s in SETTINGS.items() if s.metavar}
    assert [key for key in SETTINGS if f"{key}` |" not in page("configuration.md")] == []


async def test_the_metrics_of_every_feature_are_those_in_the_reference(root, node, serve):
    node.plug(), node.plug("xrt")
    write(root, {"bitstreams": None, "plugins_registry": None})
    exported = set()
    with ApiServer.running(root) as server:
        server.put("nodes", {"metadata": {"name": "n"}})
        flags = [f"--kubeconfig={server.kubeconfig}", "--node-name=n", "--publish=labels"]
        flags += [f"--{name}-dir={root}/{name}s" for name in ("bitstream", "state", "cdi")]
        for api in ("device-plugin", "dra"):
            async with StandInKubelet.running(root), serve(*flags, "--api", api) as daemon:
                exported |= set(re.findall(r"# TYPE (fpgaplugin_\w+)", (await scrape(daemon)).text))

    documented = set(re.findall(r"`(fpgaplugin_\w+)", "".join(p.read_text() for p in PAGES)))
    # A sensor's series exist only where a card has one; the Prometheus suite covers those.
    sensors = page("metrics.md").partition("\n## Sensors")[2].partition("\n## ")[0]
    assert exported - documented == set()
    assert {name for name in documented - exported if name not in sensors} == set()


def test_every_exported_name_is_in_the_library_guide():
    assert [
        n for n in fpgaplugin.cache.__all__ if not re.search(rf"\b{n}\b", page("library.md"))
    ] == []


@each_page
def test_links_lead_somewhere(path):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()

    assert [path.name for path in PAGES[2:] if f"(docs/{path.name})" not in readme] == []


def test_the_readme_repeats_the_published_figures():
    def pairs(text):
        return re.findall(r"\| ([\d.,]+)[ \w]* \| ([\d.,]+)[ \w]* \|", text.replace("*", ""))

    repeated = {(ours, intels) for intels, ours in pairs((PROJECT / "README.md").read_text())}

    assert len(repeated) == 5
    assert repeated - set(pairs(page("performance.md"))) == set()


def test_every_command_shown_has_only_flags_that_exist():
    shown = [
        line
        for path in PAGES
        for line in re.findall(
            r"(?:^ *|^\$ |-- |`)fpgaplugin ([a-z-][^`\n|#>;]*)", path.read_text(), re.M
        )
    ]
    unknown = []
    for line in shown:
        command, words = command_line, normalize(shlex.split(line.rstrip("\\")))
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
        flags = {
            "--help",
            *(flag for option in getattr(command, "params", []) for flag in option.opts),
        }
        given = {word.partition("=")[0] for word in words if word.startswith("-")}
        if command is None or given - flags:
            unknown.append(line)
    assert (len(shown) > 30, unknown) == (True, [])


def test_the_config_examples_load():
    examples = [
        block
        for path in PAGES
        for block in blocks(path.read_text(), "yaml")
        if block.partition(":")[0] in SETTINGS
    ]

    loaded = [Sources({"config": "example.yaml"}).combine(text.encode()) for text in examples]

    assert len(loaded) >= 4
    assert Sources().load() not in loaded


def test_the_simulator_and_library_examples_run(root):
    environ = clean_environment() | {"FPGAPLUGIN_POD_RESOURCES_SOCKET": "off"}
    environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    scripts = [text.replace("/tmp/", f"{root}/") for text in blocks(page("simulator.md"), "sh")]
    program = blocks(page("library.md"), "python")[0].replace("/tmp/", f"{root}/")

    simulated, by_hand = (
        subprocess.check_output(["sh", "-ec", s], env=environ, text=True) for s in scripts
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as example:
        printed = example.stdout.readline()
        example.kill()

    assert "Unhealthy (overheated)" in simulated
    assert AF0 in by_hand
    assert printed.startswith(b"added ")
