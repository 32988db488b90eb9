"""The manual's own commands, to be run as they are written."""

import re

from tests.e2e.chart import DEPLOY, output

PROJECT = DEPLOY.parent


def blocks(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.M | re.S)


def follow(script, folder=PROJECT, **variables):
    """Run commands in a clone, or another folder, and stop at the first that fails."""
    settings = (f"{name}={value}" for name, value in variables.items())
    return output("env", "-C", folder, *settings, "sh", "-ec", script, timeout=300)
