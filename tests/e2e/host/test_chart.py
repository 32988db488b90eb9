"""What the chart renders, checked without a cluster."""

import re
import textwrap

import pytest
import yaml

from fpgaplugin import __version__
from fpgaplugin.config import Sources
from fpgaplugin.kubectl.selectors import accepts
from fpgaplugin.kubectl.supply import expressions_of
from tests.e2e.chart import CHART, DEPLOY, MANIFEST, CommandError, manifest, objects, output, render
from tests.e2e.packages import conda, helm

PROGRAMMING = {"bitstreamDir": "/srv/bitstreams"}
CLAIM = {"persistentVolumeClaim": {"claimName": "bitstreams"}}
NFS = {"nfs": {"server": "files.example", "path": "/bitstreams"}}
PUBLISHERS = [{"kind": "User", "name": "ci"}]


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
        ({"programming": PROGRAMMING | {"bitstreamVolume": CLAIM}}, "exclude each other"),
        ({"programming": {"bitstreamVolume": CLAIM | NFS}}, "has nfs and persistentVolumeClaim"),
        ({"programming": {"bitstreamVolume": {"claimName": "x"}}}, "/bitstreamVolume/claimName"),
        ({"programming": PROGRAMMING | {"publishers": PUBLISHERS}}, "that all nodes share"),
        ({"nodeGroups": {"next": {"api": "DRA"}}}, "/nodeGroups/next/api"),
        ({"nodeGroups": {"next": {"cdi": True}}}, "/nodeGroups/next"),
        ({"clean": True}, "/clean"),
        ({"clean": "reset", "stateDir": ""}, "need stateDir"),
        ({"recover": True, "stateDir": ""}, "need stateDir"),
        ({"recoverAfter": "soon"}, "/recoverAfter"),
        ({"recoverAfter": "0s"}, "/recoverAfter"),
        ({"config": {"clean": "wipe"}}, "config.clean cannot be set"),
        ({"nodeGroups": {"Next": {}}}, "Next"),
        ({"naming": "intel", "nodeGroups": {"next": {"mode": "region"}}}, "set programming.bit"),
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
        r"^```yaml\n(custom-cards|cleaning|cables|aliases|links|match)(.*?)^```", pages, re.M | re.S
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


def test_programming_adds_privilege_memory_and_pods():
    rendered = objects(naming="intel", mode="region", programming=PROGRAMMING)
    container = container_of(rendered)
    assert container["securityContext"] == {"privileged": True, "readOnlyRootFilesystem": True}
    assert container["resources"]["limits"] == {"memory": "512Mi"}
    assert one("ClusterRole", rendered)["rules"] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
    ]
    assert "ValidatingAdmissionPolicy" not in {each["kind"] for each in rendered}
    mount = host_mounts(rendered)["/srv/bitstreams"]
    assert mount["readOnly"]
    assert "readOnly" not in host_mounts(rendered)["/sys/devices"]  # for the user clocks
    assert mount["mountPath"] == variables(rendered)["FPGAPLUGIN_BITSTREAM_DIR"]


@pytest.mark.parametrize(
    ("values", "settings", "readable"),
    [
        (
            {"clean": "wipe", "cleanBetween": "namespaces"},
            ("wipe", "namespaces", False, 30),
            {"pods"},
        ),
        ({"recover": True, "recoverAfter": 90}, ("none", "pods", True, 90), set()),
    ],
)
def test_cleaning_and_recovery_get_what_they_need(values, settings, readable):
    rendered = objects(**values)
    given = {name: value for name, value in variables(rendered).items() if value}
    config = Sources({}, given).combine(None)
    assert (config.clean, config.clean_between, config.recover, config.recover_after) == settings
    assert pod_of(rendered)["hostPID"] is True
    assert container_of(rendered)["securityContext"]["privileged"] is True
    writable = {path for path, mount in host_mounts(rendered).items() if "readOnly" not in mount}
    assert writable >= {"/sys/bus", "/sys/class", "/sys/devices"}
    rules = one("ClusterRole", rendered)["rules"]
    assert {name for rule in rules for name in rule["resources"]} == {"events", *readable}


def test_a_volume_adds_events_with_an_admission_policy_where_there_are_such():
    programming = {"bitstreamVolume": CLAIM}
    rendered = objects(programming=programming)
    assert one("ClusterRole", rendered)["rules"][-1]["resources"] == ["events"]
    assert one("ValidatingAdmissionPolicy", rendered)["metadata"]["name"] == "fpgaplugin-events"
    assert "AdmissionPolicy" not in render("--kube-version=1.29.4", programming=programming)


@pytest.mark.parametrize("source", [CLAIM, NFS, {"image": {"reference": "registry.example/b:1"}}])
def test_any_volume_is_a_store(source):
    values = {"naming": "intel", "mode": "region"}
    rendered = objects(**values, programming={"bitstreamVolume": {"csi": None} | source})
    assert {"name": "bitstreams", **source} in pod_of(rendered)["volumes"]
    mount = {"name": "bitstreams", "mountPath": "/bitstreams", "readOnly": True}
    assert mount in container_of(rendered)["volumeMounts"]
    assert variables(rendered) == variables(objects(**values, programming=PROGRAMMING))
    assert container_of(rendered)["securityContext"]["privileged"] is True
    annotations = one("Namespace", rendered)["metadata"].get("annotations")
    assert annotations == ({"helm.sh/resource-policy": "keep"} if source is CLAIM else None)


def test_each_node_has_the_daemonset_of_its_group():
    zones = [{"key": "zone", "operator": "In", "values": [zone]} for zone in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = {"nodeSelectorTerms": [{"matchExpressions": [zone]} for zone in zones]}
    groups = {"next": {"api": "dra"}, "wide": {"mode": "region"}, "dropped": None}
    rendered = objects(nodeGroups=groups, affinity={"nodeAffinity": {required: terms}})

    expected = {
        "fpgaplugin": ("device-plugin", "af", "NotIn", ["next", "wide"]),
        "fpgaplugin-next": ("dra", "af", "In", ["next"]),
        "fpgaplugin-wide": ("device-plugin", "region", "In", ["wide"]),
    }
    found = {each["metadata"]["name"]: [each] for each in rendered if each["kind"] == "DaemonSet"}
    assert found.keys() == expected.keys()
    for name, (api, mode, operator, values) in expected.items():
        rule = {"key": "fpgaplugin.io/group", "operator": operator, "values": values}
        narrowed = pod_of(found[name])["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
        assert narrowed == [{"matchExpressions": [zone, rule]} for zone in zones]
        assert [variables(found[name])[f"FPGAPLUGIN_{x}"] for x in ("API", "MODE")] == [api, mode]
        assert ("/var/lib/kubelet/plugins_registry" in host_mounts(found[name])) == (api == "dra")
    assert "DeviceClass" in {each["kind"] for each in rendered}


def test_simulation_touches_nothing_real():
    rendered = objects(
        mode="region", programming=PROGRAMMING, clean="wipe", simulation={"cards": 2}
    )
    assert "hostPID" not in pod_of(rendered)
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


def test_whoever_applies_the_rendered_chart_runs_no_hook():
    values = {"api": "dra", "publish": {"labels": True}, "config": {"log-level": "debug"}}
    assert "helm.sh/hook" not in render("--is-upgrade", **values)


def test_the_recommended_values_give_everyone_the_catalogs_and_no_way_to_a_daemon():
    operators = 'kubectl.operators=[{"kind": "Group", "name": "sre"}]'
    rendered = objects("--values", DEPLOY / "values-recommended.yaml", "--set-json", operators)

    def rights(group):
        return {
            (role["metadata"].get("namespace"), *rule["resources"], *rule["verbs"])
            for binding in rendered
            if group in (subject["name"] for subject in binding.get("subjects", ()))
            for role in rendered
            if f"{role['kind']}Binding" == binding["kind"]
            and role["metadata"] == binding["metadata"]
            for rule in role["rules"]
        }

    assert rights("system:authenticated") == {
        ("fpgaplugin-catalog", "configmaps", "list"),
        (None, "deviceclasses", "list"),
    }
    assert ("fpgaplugin", "pods/exec", "get", "create") in rights("sre")
    assert variables(rendered)["FPGAPLUGIN_PUBLISH"] == "events"


def test_kubectl_fpga_can_judge_every_class_of_the_chart():
    dra = {"resourceClasses": [{"name": "example.com/a"}, {"name": "example.com/b"}]}
    device = {"mode": "af", "resource": "example.com/a"}
    verdicts = {
        each["spec"].get("extendedResourceName", each["metadata"]["name"].partition(".")[0]): [
            accepts(expression, device) for expression in expressions_of(each["spec"])
        ]
        for each in objects(api="dra", dra=dra)
        if each["kind"] == "DeviceClass"
    }
    assert verdicts == {name: [True] for name in ("fpga", "af", "example.com/a")} | {
        name: [False] for name in ("region", "region-devel", "example.com/b")
    }
