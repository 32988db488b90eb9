"""What the chart renders, checked without a cluster."""

import re
import textwrap

import pytest
import yaml

from fpgaplugin import __version__
from fpgaplugin.config import Sources
from tests.e2e.chart import CHART, DEPLOY, MANIFEST, CommandError, manifest, objects, output, render
from tests.e2e.packages import conda, helm

PROGRAMMING = {"bitstreamDir": "/srv/bitstreams"}


def one(kind, rendered):
    (found,) = (each for each in rendered if each["kind"] == kind)
    return found


def pod_of(rendered):
    return one("DaemonSet", rendered)["spec"]["template"]["spec"]


def container_of(rendered):
    return pod_of(rendered)["containers"][0]


def variables(rendered):
    return {each["name"]: each.get("value") for each in container_of(rendered)["env"]}


def host_mounts(rendered):
    """The container's mounts, by their path on the host."""
    mounts = {mount["name"]: mount for mount in container_of(rendered)["volumeMounts"]}
    volumes = pod_of(rendered)["volumes"]
    return {v["hostPath"]["path"]: mounts[v["name"]] for v in volumes if "hostPath" in v}


def test_manifest_is_the_rendered_chart():
    assert MANIFEST.read_text() == manifest(), "run `make manifest`"


def test_chart_passes_lint():
    assert "0 chart(s) failed" in output(helm(), "lint", "--strict", CHART)


def test_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_workflows_pass_actionlint():
    workflows = list((DEPLOY.parent / ".github/workflows").iterdir())
    assert workflows
    assert output(conda("actionlint=1.7.12") / "actionlint", *workflows) == ""


def test_defaults_ask_for_the_least():
    rendered = objects()
    assert {each["kind"] for each in rendered} == {"Namespace", "ConfigMap", "DaemonSet"}
    assert pod_of(rendered)["automountServiceAccountToken"] is False
    assert not {"hostNetwork", "hostPID", "hostIPC", "initContainers"} & pod_of(rendered).keys()
    assert container_of(rendered)["securityContext"] == {
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    writable = {path for path, mount in host_mounts(rendered).items() if "readOnly" not in mount}
    assert writable == {"/var/lib/kubelet/device-plugins", "/var/lib/fpgaplugin"}
    assert one("DaemonSet", rendered)["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"mode": "regions"}, "/mode"),
        ({"nameing": "intel"}, "nameing"),
        ({"kubelet": {"rootDir": "var/lib/kubelet"}}, "/kubelet/rootDir"),
        ({"simulation": {"cards": -1}}, "/simulation/cards"),
        ({"maxUnavailable": 0}, "/maxUnavailable"),
        ({"config": {"mode": "region"}}, "config.mode cannot be set"),
        ({"config": {"bitstream-dir": "/srv"}}, "config.bitstream-dir cannot be set"),
        ({"config": {"State_Dir": "/srv"}}, "config.State_Dir cannot be set"),
        ({"config": {"custom-cards": [{"device": 0x10}]}}, "custom-cards.0.device needs quotes"),
        ({"config": {"match": int("1" * 32)}}, "config.match needs quotes"),
        ({"simulation": {"driver": "xrt", "ports": 2}}, "/simulation/ports"),
        ({"naming": "intel", "mode": "region"}, "set programming.bitstreamDir"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(**values)


def value_names(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict) and key != "nodeSelector":
            yield from value_names(value, f"{prefix}{key}.")


def test_a_null_value_is_refused_by_name_or_turns_nothing_on():
    """Helm drops a key that is left bare in a values file, along with its default."""
    for name in value_names(yaml.safe_load((CHART / "values.yaml").read_text())):
        try:
            text = render("--set", f"{name}=null")
        except CommandError as error:
            text = str(error)
            assert f"missing property '{name.rpartition('.')[2]}'" in text
        assert not re.search("privileged: true|kind: ClusterRole|<nil>|: null", text), name


def test_the_manuals_config_examples_survive_helm():
    pages = "".join(path.read_text() for path in (DEPLOY.parent / "docs").glob("*.md"))
    examples = re.findall(
        r"^```yaml\n(custom-cards|cables|aliases|links|match)(.*?)^```", pages, re.M | re.S
    )
    assert len(examples) >= 4
    for text in map("".join, examples):
        values = "config:\n" + textwrap.indent(text, "  ")
        rendered = yaml.safe_load_all(output(helm(), "template", CHART, "-f-", stdin=values))
        file = one("ConfigMap", filter(None, rendered))["data"]["config.yaml"]
        sources = Sources({"config": "config.yaml"})
        assert sources.combine(file.encode()) == sources.combine(text.encode())


def test_cables_are_granted_only_when_asked_for():
    assert "FPGAPLUGIN_JTAG" not in variables(objects())
    assert variables(objects(jtag=True))["FPGAPLUGIN_JTAG"] == "true"


def test_the_nodes_annotation_counts_only_when_asked_for():
    for wanted, text in ((False, "false"), (True, "true")):
        rendered = objects(publish={"labels": True}, nodeModeAnnotation=wanted)
        assert variables(rendered)["FPGAPLUGIN_NODE_MODE_ANNOTATION"] == text


def test_programming_by_claim_reads_no_pods():
    roles = [o for o in objects(api="dra", programming=PROGRAMMING) if o["kind"] == "ClusterRole"]
    readable = {name for role in roles for rule in role["rules"] for name in rule["resources"]}
    assert readable == {"resourceslices", "resourceclaims", "nodes"}


def test_intel_region_mode_accepts_an_explicit_none():
    flags = "--values", DEPLOY / "values-intel.yaml"
    rendered = objects(*flags, mode="region", programming={"bitstreamDir": "none"})
    assert variables(rendered)["FPGAPLUGIN_NAMING"] == "intel"
    assert "FPGAPLUGIN_BITSTREAM_DIR" not in variables(rendered)
    assert one("ClusterRole", rendered)["rules"][0]["resources"] == ["nodes"]


def test_programming_adds_privilege_memory_and_get_on_pods():
    rendered = objects(naming="intel", mode="region", programming=PROGRAMMING)
    container = container_of(rendered)
    assert container["securityContext"] == {"privileged": True, "readOnlyRootFilesystem": True}
    assert container["resources"]["limits"] == {"memory": "512Mi"}
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    assert one("ClusterRole", rendered)["rules"] == [rule]
    mount = host_mounts(rendered)["/srv/bitstreams"]
    assert mount["readOnly"]
    assert mount["mountPath"] == variables(rendered)["FPGAPLUGIN_BITSTREAM_DIR"]


def test_simulation_touches_nothing_real():
    rendered = objects(mode="region", programming=PROGRAMMING, simulation={"cards": 2})
    assert "privileged" not in container_of(rendered)["securityContext"]
    assert not {"/dev", "/sys/devices", "/var/lib/fpgaplugin"} & host_mounts(rendered).keys()


@pytest.mark.parametrize(
    "values", [{"api": "dra"}, {"publish": {"events": True}}, {"nodeModeAnnotation": True}]
)
def test_features_that_use_the_api_get_a_token(values):
    rendered = objects(**values)
    account = one("ServiceAccount", rendered)["metadata"]["name"]
    assert pod_of(rendered)["serviceAccountName"] == account
    assert pod_of(rendered)["automountServiceAccountToken"] is True


def test_config_does_not_replace_pods():
    config = {"ignore": ["0000:3b:*"], "poll-interval": "5s", "temperature_limit": 90}
    rendered = objects(config=config)
    assert yaml.safe_load(one("ConfigMap", rendered)["data"]["config.yaml"]) == config
    assert one("DaemonSet", rendered) == one("DaemonSet", objects())


def test_network_policy_with_no_peers_admits_nobody():
    policy = one("NetworkPolicy", objects(networkPolicy={"enabled": True, "from": []}))["spec"]
    assert policy["policyTypes"] == ["Ingress"]
    assert "ingress" not in policy


def test_monitoring_objects():
    option = {"enabled": True, "labels": {"release": "prometheus"}}
    rendered = objects(metrics={"podMonitor": option, "prometheusRule": option})
    rule, monitor = one("PrometheusRule", rendered), one("PodMonitor", rendered)
    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert monitor["spec"]["selector"] == one("DaemonSet", rendered)["spec"]["selector"]
    assert {each["metadata"]["labels"]["release"] for each in (rule, monitor)} == {"prometheus"}
