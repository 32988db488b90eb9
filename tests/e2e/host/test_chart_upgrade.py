"""Today's chart, with the values or the image that a release of 0.1.0 leaves in force."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.e2e.chart import CHART, DEPLOY, CommandError, output, render
from tests.e2e.packages import helm


@pytest.fixture
def chart(tmp_path):
    return shutil.copytree(CHART, tmp_path / "chart")


@pytest.mark.parametrize(
    "values",
    [
        {"cdi": True, "publish": {"labels": True, "events": True}, "simulation": {"cards": 2}},
        {"api": "dra", "mode": "region", "programming": {"bitstreamDir": "/srv/bitstreams"}},
    ],
)
def test_reused_values_lack_the_new_ones_and_mean_the_same(chart, values):
    shutil.copy(DEPLOY.parent / "testdata/release-0.1.0/values.yaml", chart)
    reused = output(helm(), "template", "fpgaplugin", chart, "-f-", stdin=json.dumps(values))
    assert reused == render(**values)


@pytest.mark.parametrize("hook", ["hook-config-check.yaml", "hook-uninstall.yaml"])
def test_a_hook_fails_on_a_mistake_but_not_on_an_image_without_its_command(chart, hook):
    template = chart / "templates" / hook
    template.write_text(template.read_text().replace("if lookup ", "if list "))  # as in a cluster
    flags = "--is-upgrade", "--set=api=dra,config.log-level=info", f"--show-only=templates/{hook}"
    *_, job = yaml.safe_load_all(output(helm(), "template", "fpgaplugin", chart, *flags))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    command = "env", f"PATH={Path(sys.executable).parent}:/bin", *container["command"]

    assert output(*command, "newer") == "skipped: this image has no 'fpgaplugin newer'\n"
    with pytest.raises(CommandError, match="No such option"):
        output(*command, *container["args"], "--mistake")
