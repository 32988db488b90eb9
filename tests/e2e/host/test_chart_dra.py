"""What the chart makes of the values under `dra`."""

import pytest

from fpgaplugin.frontends.dra.attributes import _fitted
from tests.e2e.chart import CommandError, objects
from tests.e2e.cluster.simulated import INTEL_FUNCTION
from tests.e2e.host.test_chart import PROGRAMMING, variables

EVERYTHING = {
    "claimStatus": True,
    "taints": "evict",
    "repairNamespaces": ["ops", "123"],
    "aliasClasses": True,
}


def extended(**values):
    classes = (o for o in objects(api="dra", **values) if o["kind"] == "DeviceClass")
    return {
        c["metadata"]["name"]: c["spec"] for c in classes if "extendedResourceName" in c["spec"]
    }


def rights(rendered):
    rules = (rule for o in rendered if o["kind"] == "ClusterRole" for rule in o["rules"])
    return {(name, verb) for r in rules for name in r["resources"] for verb in r["verbs"]}


def test_each_power_is_opt_in():
    usual = {"api": "dra", "programming": PROGRAMMING}
    plain, full = objects(**usual), objects(**usual, dra=EVERYTHING)
    assert objects(**usual, dra=None) == plain  # as after --reuse-values from 0.1.0
    assert objects(dra=EVERYTHING) == objects()
    assert rights(full) - rights(plain) == {
        ("resourceclaims/status", "patch"),
        ("resourceclaims/driver", "associated-node:patch"),
        ("pods", "get"),
    }
    assert dict(variables(full).items() - variables(plain).items()) == {
        "FPGAPLUGIN_CLAIM_STATUS": "true",
        "FPGAPLUGIN_TAINTS": "evict",
        "FPGAPLUGIN_REPAIR_NAMESPACES": "ops,123",
        "FPGAPLUGIN_POD_FUNCTIONS": "true",
    }


def test_each_resource_has_one_class_with_a_name_of_its_own():
    names = ["example.com/a-b", "example.com/a-b", "example.com/a_b", "example.com/A.b"]
    config = {"Aliases": [{"Name": name, "shell": "x"} for name in names]}
    assert extended(config=config) == {}
    classes = extended(config=config, dra={"aliasClasses": True})
    assert sorted(spec["extendedResourceName"] for spec in classes.values()) == sorted({*names})
    assert "a-b.example.com.fpga.fpgaplugin.io" in classes

    lone = {"aliases": {"name": "example.com/a", "shell": "x"}}
    assert len(extended(config=lone, dra={"aliasClasses": True})) == 1


@pytest.mark.parametrize("mode", ["af", "regiondevel"])
def test_a_class_selects_what_the_daemon_publishes(mode):
    (spec,) = extended(mode=mode, dra={"resourceClasses": [{"name": INTEL_FUNCTION}]}).values()
    expression = spec["selectors"][0]["cel"]["expression"]
    assert expression.endswith(f'== "{_fitted(INTEL_FUNCTION)}"')
    assert ('mode != "region-devel"' in expression) == (mode == "af")


@pytest.mark.parametrize(
    ("dra", "complaint"),
    [
        ({"repairNamespaces": ["ops"]}, "needs dra.taints"),
        ({"resourceClasses": [{"name": "u55c"}]}, "resourceClasses"),
        ({"resourceClasses": [{"name": "a.b/c"}] * 2}, "has a.b/c twice"),
    ],
)
def test_values_that_cannot_work_are_refused(dra, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(api="dra", dra=dra)
