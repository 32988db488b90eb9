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
from manual import pages
from tests.support.names import AF0

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def page(name):
    return (PROJECT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", pages.PAGES)
def test_the_reference_is_what_the_source_gives(name):
    """If it is not, run `make reference`."""
    assert (pages.FOLDER / name).read_text(encoding="utf-8") == pages.PAGES[name]()


def test_every_metric_that_is_named_exists():
    named = re.compile(r"\bfpgaplugin_[a-z_]*[a-z]\b")
    known = set(named.findall(page("reference/metrics.md")))
    assert {name for path in PAGES for name in named.findall(path.read_text())} - known == set()


def test_the_tutorial_runs_and_prints_what_it_shows(root):
    environ = clean_environment() | {"TMPDIR": str(root)}
    environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # The daemon is stopped even if a step fails, and what was being cleaned is listed again.
    script = "".join(blocks(page("tutorial.md"), "sh")).replace(
        "fpgaplugin list\n",
        "trap 'kill $! || true; wait' EXIT\n"
        "until [ $(fpgaplugin list | grep -c wiped) = 2 ]; do sleep 0.2; done; fpgaplugin list\n",
        1,
    )
    printed = subprocess.check_output(["sh", "-ec", script], env=environ, text=True)
    assert [
        text for text in blocks(page("tutorial.md"), "text") if text.strip() not in printed
    ] == []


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


def test_the_index_and_the_site_list_every_page():
    listed = re.findall(r"\]\((.*?\.md)\)", page("index.md"))
    names = [str(path.relative_to(PROJECT / "docs")) for path in PAGES[2:]]

    assert sorted(["index.md", *listed]) == sorted(names)
    assert re.findall(r"\S+\.md", (PROJECT / "mkdocs.yml").read_text()) == ["index.md", *listed]


def test_the_readme_repeats_the_published_figures():
    figure = r"\| ([\d.,]+) [\w/]+ "
    repeated = re.findall(figure * 2, (PROJECT / "README.md").read_text())
    published = re.findall(figure * 3, page("performance.md"))

    assert len(repeated) == 5
    assert set(repeated) - {(intels, ours) for ours, _, intels in published} == set()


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
        own = words[: words.index("--")] if "--" in words else words
        given = {word.partition("=")[0] for word in own if re.match("-.", word)}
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
