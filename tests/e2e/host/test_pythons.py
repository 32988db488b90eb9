"""The package at both ends of what pyproject.toml allows. Other tests run on the lock files."""

import re
import sys
import tomllib
from pathlib import Path

from tests.e2e.chart import output
from tests.e2e.packages import conda

ROOT = Path(__file__).parents[3]
NEWEST_PYTHON = "python=3.15.1"
#: Between them, these put every dependency to work.
SMOKE = [
    "tests/bitstreams/test_formats.py::test_an_aocx_gives_the_gbs_inside_it",
    "tests/cli/test_commands.py::test_version_and_help",
    "tests/cli/test_maintenance.py::test_a_cordon_applies_at_once_and_lasts",
    "tests/config/test_sources.py::test_files_as_people_type_them",
    "tests/control/test_bound_name.py",
    "tests/kube/test_api.py",
    "tests/kube/test_tls.py",
    "tests/kubelet/test_serving.py::test_a_resource_from_arrival_to_removal",
    "tests/nomad/test_service.py::test_a_reservation_has_the_nodes_and_variables_of_a_grant",
]


def locked(file, name=r"[\w-]+"):
    text = (ROOT / "requirements" / file).read_text()
    return re.findall(rf"^(?:{name})==[^\\\n]+", text, re.MULTILINE)


def smoke_test(python, dependencies, venv):
    output(python, "-m", "venv", "--without-pip", venv)
    tools = locked("dev.txt", "pytest|pytest-asyncio|pytest-timeout|hypothesis")
    pip = python, "-m", "pip", f"--python={venv}/bin/python", "install", "--no-compile"
    output(*pip, *dependencies, *tools, *locked("build.txt"), timeout=480)
    output(*pip, "--no-build-isolation", "--no-index", ROOT)

    assert "Usage:" in output(venv / "bin/fpgaplugin", "--help")
    assert "Healthy" in output(venv / "bin/fpgaplugin", "demo")
    plugins = "-p", "pytest_asyncio.plugin", "-p", "pytest_timeout", "-p", "no:cacheprovider"
    pytest = "env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", venv / "bin/pytest", "-q", *plugins
    output(*pytest, *(ROOT / test for test in SMOKE), timeout=480)


def test_the_lowest_version_of_each_dependency(tmp_path):
    floors = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in each for each in floors)
    smoke_test(sys.executable, [each.replace(">=", "==") for each in floors], tmp_path)


def test_the_newest_python(tmp_path):
    smoke_test(conda(NEWEST_PYTHON) / "python", locked("runtime.txt"), tmp_path)
