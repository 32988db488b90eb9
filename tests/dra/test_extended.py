"""Pods that were written for a device plugin, whose claims the scheduler makes."""

from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.dra.cluster import CARD0, CARD1, allocated, config, result
from tests.dra.test_prepare import stock
from tests.support.waiting import eventually

FUNCTION = "fpgaplugin.io/function"


def scheduled(cluster, name, device, annotations=None, env=None, containers=("main",)):
    """A pod and its claim, whose class names nlb0."""
    claim = allocated(name, result(device, "r"), configs=[config("FromClass", function="nlb0")])
    claim["metadata"]["annotations"] = {"resource.kubernetes.io/extended-resource-claim": "true"}
    claim["status"]["reservedFor"] = [{"name": name, "uid": f"pod-{name}"}]
    metadata = {"name": name, "namespace": "default", "uid": f"pod-{name}"}
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    mappings = [{"containerName": each, "requestName": "r"} for each in containers]
    pod = {
        "metadata": metadata | {"annotations": annotations},
        "spec": {"containers": [{"name": each, "env": variables} for each in containers]},
        "status": {
            "extendedResourceClaimStatus": {"resourceClaimName": name, "requestMappings": mappings}
        },
    }
    cluster.api.put("pods", pod)
    return cluster.api.put("resourceclaims", claim)


async def test_a_pod_names_its_function_as_under_the_device_plugin(root, node, cluster, driver):
    first, second = node.plug(), node.plug()
    two_minds = {f"{FUNCTION}.a": "nlb0", f"{FUNCTION}.b": "nlb3"}
    refused = {
        "can have one function": scheduled(cluster, "torn", CARD0, two_minds, containers="ab"),
        "is neither": scheduled(cluster, "typo", CARD0, {f"{FUNCTION}s": "nlb3"}),
        "404": scheduled(cluster, "gone", CARD0),
        "was replaced": scheduled(cluster, "replaced", CARD0),
    }
    cluster.api.remove("pods", "gone", "default")
    cluster.api.put("pods", {"metadata": {"name": "replaced", "namespace": "default"}})
    annotated = scheduled(cluster, "annotated", CARD0, {FUNCTION: "nlb3"})
    hooked = scheduled(
        cluster, "hooked", CARD1, env={"FPGA_REGION_1": INTERFACE, "FPGA_AFU_1": NLB3}
    )
    async with driver("--mode=region", "--pod-functions", stock(root)):
        await cluster.until_offered(CARD0, CARD1)
        for complaint, claim in refused.items():
            assert complaint in (await cluster.prepare(claim)).error
        prepared, _ = await cluster.prepare(annotated, hooked)
        assert node.find(first).functions == node.find(second).functions == [NLB3]

        scheduled(cluster, "annotated", CARD0, {FUNCTION: "nlb0"})
        assert await cluster.prepare(annotated) == prepared
        assert node.find(first).functions == [NLB3]

        await cluster.unprepare(annotated)
        assert cluster.container(await cluster.prepare(scheduled(cluster, "silent", CARD0)))
        assert node.find(first).functions == [NLB0]


async def test_only_an_annotation_that_is_not_acted_on_is_said_to_be_ignored(
    root, node, cluster, driver
):
    def warned():
        events = (e for e in cluster.api.all("events") if e["reason"] == "FPGAFunctionIgnored")
        return [event["involvedObject"]["name"] for event in events]

    node.plug(), node.plug()
    extended = scheduled(cluster, "extended", CARD0, {FUNCTION: "nlb3"})
    metadata = {"name": "own", "namespace": "default", "annotations": {FUNCTION: "nlb3"}}
    cluster.api.put("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})
    flags = "--mode=region", "--pod-functions", "--publish=events", stock(root)
    async with driver(*flags) as daemon:
        await cluster.until_offered(CARD0, CARD1)
        for name, claim in (("extended", extended), ("own", cluster.claim("own", CARD1))):
            assert not (await cluster.prepare(claim)).error
            cluster.run_pod(name, claim)
        await daemon.get("/metrics")  # which has the kubelet asked
        await eventually(lambda: "own" in warned())
    assert warned() == ["own"]
