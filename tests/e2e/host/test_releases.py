"""The chart under each major release of Helm, and for each release of Kubernetes."""

import json

import pytest
import yaml

from tests.e2e.chart import CHART, DEPLOY, CommandError, output
from tests.e2e.packages import HELM_RELEASES, helm

DRA, CDI = {"api": "dra"}, {"cdi": True}
ON = {"enabled": True}


def rendered(major, kubernetes, values):
    command = helm(major), "template", "fpgaplugin", CHART, f"--kube-version={kubernetes}"
    return [*filter(None, yaml.safe_load_all(output(*command, "-f-", stdin=json.dumps(values))))]


@pytest.mark.parametrize(
    "values",
    [
        {},
        *(yaml.safe_load(path.read_text()) for path in sorted(DEPLOY.glob("values-*.yaml"))),
        DRA | {"mode": "region", "programming": {"bitstreamDir": "/srv/bitstreams"}},
        CDI | {"simulation": {"cards": 2}, "config": {"ignore": ["0000:3b:*"], "hold-down": 10}},
        {"publish": {"labels": True, "topology": True, "events": True}, "networkPolicy": ON},
        {"metrics": {"podMonitor": ON, "prometheusRule": ON}, "nodeGroups": {"next": DRA}},
    ],
)
def test_helm_3_makes_what_helm_4_does(values):
    old, new = (rendered(major, "1.34.3", values) for major in HELM_RELEASES)
    assert sorted(old, key=json.dumps) == sorted(new, key=json.dumps)


def test_helm_3_lints_the_chart_and_checks_its_values():
    assert "0 chart(s) failed" in output(helm("3"), "lint", "--strict", CHART)
    with pytest.raises(CommandError, match="/mode"):
        rendered("3", "1.34.3", {"mode": "regions"})
    with pytest.raises(CommandError, match="needs quotes"):
        rendered("3", "1.34.3", {"config": {"custom-cards": [{"device": 0x10}]}})


@pytest.mark.parametrize("major", HELM_RELEASES)
@pytest.mark.parametrize(
    ("values", "too_old", "new_enough", "complaint"),
    [
        (DRA, "v1.34.1", "v1.34.2", "api=dra needs Kubernetes 1.34.2"),
        (DRA, "v1.34.1-gke.2980000", "v1.34.2-eks-b3126f4", "api=dra needs"),
        (DRA, "v1.33.12+k3s1", "v1.35.0+rke2r1", "api=dra needs"),
        ({"nodeGroups": {"next": DRA}}, "v1.34.0", "v1.34.10", "api=dra needs"),
        (CDI, "v1.28.15", "v1.29.0", "cdi=true needs Kubernetes 1.29"),
        (CDI, "v1.28.15-eks-4096722", "v1.29.0-gke.1381000", "cdi=true needs"),
    ],
)
def test_what_cannot_work_is_refused(major, values, too_old, new_enough, complaint):
    with pytest.raises(CommandError, match=complaint):
        rendered(major, too_old, values)
    assert rendered(major, new_enough, values)


def test_the_defaults_need_no_version_and_the_check_can_be_turned_off():
    assert rendered("4", "v1.28.15", {})
    assert rendered("4", "v1.28.15", DRA | CDI | {"ignoreKubeVersion": True})
