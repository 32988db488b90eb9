"""Render the Helm chart. ``python -m tests.e2e.chart`` writes deploy/fpgaplugin.yaml."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.e2e.packages import helm

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "fpgaplugin"
MANIFEST = DEPLOY / "fpgaplugin.yaml"
HEADER = "# The Helm chart with its default values. Do not edit: `make manifest` writes it.\n"


class CommandError(Exception):
    """A program failed; the message holds what it printed."""


def output(*command, stdin=None, timeout=180):
    """Run a program and return its stdout."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        words = " ".join(map(str, command))
        raise CommandError(f"{words}: status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def render(*flags, **values):
    command = [helm(), "template", "fpgaplugin", CHART, *flags, "--values=-"]
    return output(*command, stdin=json.dumps(values))


def objects(*flags, **values):
    """Return what the chart makes of these values, as a list of Kubernetes objects."""
    return [found for found in yaml.safe_load_all(render(*flags, **values)) if found]


def manifest():
    return HEADER + render()


if __name__ == "__main__":
    MANIFEST.write_text(manifest())
