"""Reading a claim's devices and parameters."""

import pytest

from fpgaplugin.frontends.dra.claims import assignments
from fpgaplugin.node.grant import AllocationError
from tests.dra.cluster import DRIVER, NODE_NAME, allocated, config, result


def functions(*results, configs):
    found = assignments(allocated("claim", *results, configs=configs), NODE_NAME)
    return [(each.request, each.function) for each in found]


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ([], None),
        ([config("FromClass", function="class")], "class"),
        ([config("FromClass", function="class"), config(function="own")], "own"),
        ([config(function="own"), config("FromClass", function="class")], "own"),
        ([config("FromClass", function="class"), config()], "class"),
        ([config(function="first"), config(function=" last\n")], "last"),
        ([config(requests=["other"], function="theirs")], None),
        ([config(driver="gpu.example.com", function="theirs", sharing=1)], None),
        ([config(apiVersion=f"{DRIVER}/v1", kind="FpgaConfig", function="own")], "own"),
    ],
)
def test_which_setting_wins(configs, expected):
    assert functions("a", configs=configs) == [("fpga", expected)]


def test_an_alternative_goes_by_its_own_name_and_its_requests():
    results = result("a", "one/big"), result("b", "two/small")
    configs = [
        config(requests=["one"], function="by-request"),
        config(requests=["two/small"], function="by-alternative"),
        config(requests=["two/big"], function="not-chosen"),
    ]
    assert functions(*results, configs=configs) == [
        ("one", "by-request"),
        ("two", "by-alternative"),
    ]


def test_admin_access_has_no_function_and_other_drivers_devices_are_not_ours():
    results = result("a", adminAccess=True), result("gpu-0", driver="gpu.example.com")
    assert functions(*results, configs=[config(function="nlb3")]) == [("fpga", None)]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (config(Function="x"), "unknown parameter 'Function' in the claim; did you mean function"),
        (config("FromClass", clock=1), "unknown parameter 'clock' in the claim's class"),
        (config(function=3), "in quotes if it looks like a number"),
        (config(function=None), "must be a name or a function ID"),
        (config(function=" "), "must be a name or a function ID"),
        (config(kind="GpuConfig"), "'GpuConfig', and must be FpgaConfig"),
        (config(apiVersion=f"{DRIVER}/v2"), f"must be {DRIVER}/v1"),
        ({"opaque": {"driver": DRIVER, "parameters": ["nlb3"]}}, "must be a mapping"),
    ],
)
def test_bad_parameters_are_refused_even_if_overridden(bad, complaint):
    with pytest.raises(AllocationError, match=complaint):
        functions("a", configs=[bad, config(function="good")])


def test_a_claim_that_is_not_allocated_here_is_refused():
    with pytest.raises(AllocationError, match="not allocated"):
        assignments({"metadata": {}}, NODE_NAME)
    with pytest.raises(AllocationError, match="is on 'node-2'"):
        functions(result("a", pool="node-2"), configs=[])
