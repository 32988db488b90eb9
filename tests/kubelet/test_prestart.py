"""PreStartContainer's decisions, with the real cache, holds and API client."""

import asyncio
import uuid

import pytest
from attrs import evolve

from fpgaplugin.bitstreams.image import Image
from fpgaplugin.cache import Mode, Naming
from fpgaplugin.cache.policy import Alias
from fpgaplugin.config import FunctionRule
from fpgaplugin.control.desk import Desk
from fpgaplugin.frontends.kubelet import prestart
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.node.grant import AllocationError, find_device
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import OTHER_INTERFACE
from tests.support.api_server import ApiServer
from tests.support.names import AF0, REGION
from tests.support.waiting import eventually

FUNCTION = "fpgaplugin.io/function"
FME = "dfl-fme.0"
WITH_REGION = {"resources": {"limits": {REGION: "1"}}}


def variables(*functions, interface=INTERFACE):
    return [
        {"name": f"FPGA_{name}_{n}", "value": value}
        for n, function in enumerate(functions, 1)
        for name, value in (("REGION", interface), ("AFU", function))
    ]


class Site:
    def __init__(self, bench, kubelet, server, api):
        self.bench, self.kubelet, self.server = bench, kubelet, server
        self.pre_start = prestart.PreStart(bench.served, api, bench.registry)

    def admit(self, annotations=None, *, ids=(FME,), resource=REGION, env=(), init=(), **more):
        """Give the pod default/tenant some devices."""
        cache = self.bench.cache
        devices = [find_device(cache.snapshot, resource, id_) for id_ in ids]
        self.bench.served.acquire([devices])
        self.kubelet.containers["default", "tenant", "main"] = resource, ids
        metadata = {"namespace": "default", "name": "tenant", "annotations": annotations}
        metadata["uid"] = str(uuid.uuid4())
        spec = {"containers": [{"name": "main", "env": env}], "initContainers": init}
        spec["nodeName"] = more.pop("node", "here")
        self.server.put("pods", {"metadata": metadata, "spec": spec, **more})

    def start(self, *ids, resource=REGION):
        return self.pre_start(resource, ids or [FME])

    async def refuses(self, reason, *ids, resource=REGION):
        with pytest.raises(AllocationError, match=reason):
            await self.start(*ids, resource=resource)
        assert self.bench.ioctls == []

    def functions(self):
        return [card.functions[0] for card in self.bench.node.cards()]

    async def swap_numbers(self):
        node, cache = self.bench.node, self.bench.cache
        first, second = (card.address for card in node.cards())
        node.unplug(first)
        node.unplug(second)
        await eventually(lambda: not cache.snapshot.inventory)
        node.plug(slot=1)
        node.plug(slot=0)
        await eventually(lambda: sum(bool(d.nodes) for d in cache.snapshot.offer.devices()) == 2)


@pytest.fixture
def cdi():
    return False


@pytest.fixture
async def site(root, node, cdi):
    node.plug()
    node.plug()
    with ApiServer.running(root) as server:
        async with (
            StandInKubelet.running(root) as kubelet,
            Bench.running(
                node, kubeconfig=server.kubeconfig, node_name="here", cdi=cdi, cdi_dir=root / "cdi"
            ) as bench,
            ApiClient(bench.config.value) as api,
        ):
            await bench.served.tenancy.hearing.ask()
            yield Site(bench, kubelet, server, api)


@pytest.mark.parametrize(
    ("pod", "loaded"),
    [
        ({}, NLB0),
        ({"annotations": {FUNCTION: "nlb3"}}, NLB3),
        ({"annotations": {FUNCTION: "nlb0", f"{FUNCTION}.main": NLB3}}, NLB3),
        ({"env": variables(NLB3)}, NLB3),
        ({"env": variables(NLB3), "annotations": {FUNCTION: "nlb3"}}, NLB3),
        ({"annotations": {f"{FUNCTION}.i": "nlb3"}, "init": [{"name": "i", **WITH_REGION}]}, NLB3),
        ({"annotations": {f"{FUNCTION}.i": "nlb3"}, "init": [{"name": "i"}]}, NLB0),
    ],
)
async def test_a_container_gets_what_it_asks_for(site, pod, loaded):
    site.admit(**pod)
    await site.start()
    assert site.functions() == [loaded, NLB0]
    assert site.bench.count("prestarts_total", result="success") == 1


async def test_a_pod_is_told_which_build_it_has_once(site):
    site.admit({FUNCTION: "nlb3"})
    await site.start()
    await site.start()
    sha256 = Image(site.bench.store / "nlb3.gbs").contents.payload_sha256
    (notice,) = site.bench.notices
    assert (notice.pods[0].name, notice.reason) == ("tenant", "FPGAFunctionLoaded")
    assert notice.message == f"dfl-port.0 has nlb3@sha256:{sha256}"


async def test_what_is_in_doubt_is_refused(site):
    two = {FUNCTION: "nlb3", f"{FUNCTION}.i": "nlb0"}
    indirect = [*variables(NLB3)[:1], {"name": "FPGA_AFU_1", "valueFrom": {}}]
    for pod, reason in [
        ({"annotations": {FUNCTION: "../nlb3.gbs"}}, "has no bitstream"),
        ({"annotations": {FUNCTION: " "}}, "is empty"),
        ({"annotations": {f"{FUNCTION}.mian": "nlb3"}}, "one of the pod's containers"),
        ({"annotations": {f"{FUNCTION}s": "nlb3"}}, "is neither"),
        ({"annotations": two, "init": [{"name": "i", **WITH_REGION}]}, "i asks for 'nlb0'"),
        ({"annotations": {FUNCTION: "nlb0"}, "env": variables(NLB3)}, "one function"),
        ({"env": indirect}, "plain values"),
        ({"env": variables(NLB3, interface=OTHER_INTERFACE)}, "no such region"),
        ({"env": variables(NLB3, NLB0)}, "2 functions for 1"),
        ({"node": "elsewhere"}, "not on node here"),
        ({"status": {"phase": "Succeeded"}}, "is ending"),
    ]:
        site.admit(**pod)
        await site.refuses(reason)


async def test_intels_variables_give_each_region_its_own_function(site):
    site.admit(ids=[FME, "dfl-fme.1"], env=variables(NLB0, NLB3))
    await site.start("dfl-fme.1")  # as for an init container that has only that one
    assert site.functions() == [NLB0, NLB3]
    await site.start("dfl-fme.1", FME)
    assert (site.functions(), site.bench.ioctls) == ([NLB0, NLB3], ["dfl-port.1", "dfl-port.0"])


async def test_a_sidecar_has_its_own_device_and_function(site):
    sidecar = {"name": "side", "restartPolicy": "Always", **WITH_REGION}
    site.admit({FUNCTION: "nlb0", f"{FUNCTION}.side": "nlb3"}, init=[sidecar])
    site.kubelet.containers["default", "tenant", "side"] = REGION, ["dfl-fme.1"]
    await site.start("dfl-fme.1")
    await site.start()
    assert site.functions() == [NLB0, NLB3]


async def test_with_no_holder_or_no_pod_nothing_is_assumed(site):
    site.admit()
    site.server.fail(503)
    await site.refuses("cannot read what pod default/tenant asks for")
    site.server.recover()
    await site.start()
    site.kubelet.containers["default", "other", "main"] = REGION, [FME]
    await site.refuses("more than one pod")
    site.kubelet.containers.clear()
    await site.refuses("names no pod.*init container")
    await site.kubelet.stop()
    await site.refuses("cannot tell which pod")
    assert site.bench.count("prestarts_total", result="failure") == 4


async def test_a_port_that_a_pod_has_under_another_name_is_left_alone(site):
    site.admit({FUNCTION: "nlb3"})
    site.kubelet.containers["default", "older", "main"] = AF0, ["dfl-port.0"]
    await site.refuses("another pod has dfl-port.0")
    del site.kubelet.containers["default", "older", "main"]  # it may have been force-deleted
    await site.refuses("another pod has dfl-port.0")


async def test_a_cordoned_card_is_not_programmed(site):
    site.admit({FUNCTION: "nlb3"})
    await Desk(site.bench.served).cordon("dfl-port.0", "maintenance")
    await site.refuses("cordoned: maintenance")


async def test_a_call_that_outlives_its_pod_spares_a_successor_of_the_same_name(site, monkeypatch):
    site.admit({FUNCTION: "nlb3"})
    ensure = site.bench.programmer.ensure

    def overtaken(*arguments, **more):
        site.admit({FUNCTION: "nlb0"})
        return ensure(*arguments, **more)

    monkeypatch.setattr(site.bench.programmer, "ensure", overtaken)
    await site.refuses("changed hands")


async def test_a_retry_after_the_deadline_finds_the_work_done(site, monkeypatch):
    site.admit({FUNCTION: "nlb3"})
    site.bench.flowing.clear()
    first = asyncio.create_task(site.start())
    await eventually(lambda: site.bench.ioctls)
    first.cancel()
    with monkeypatch.context() as patch:
        patch.setattr(prestart, "DEADLINE", 0.05)
        with pytest.raises(AllocationError, match="carries on"):
            await site.start()
    site.bench.flowing.set()
    await site.start()
    assert (site.functions(), site.bench.ioctls) == ([NLB3, NLB0], ["dfl-port.0"])


async def test_nodes_that_now_name_another_card_are_not_programmed(site):
    site.admit({FUNCTION: "nlb3"})
    await site.swap_numbers()
    await site.refuses("renumbered")


@pytest.mark.parametrize("cdi", [True])
async def test_a_cdi_grant_is_followed_to_its_card(site):
    site.admit(ids=["dfl-fme.1"])
    site.kubelet.containers["default", "neighbour", "main"] = REGION, ["dfl-fme.1"]
    site.admit({FUNCTION: "nlb3"})
    await site.bench.served.tenancy.hearing.ask()
    await site.swap_numbers()
    await site.start()
    assert (site.functions(), site.bench.ioctls) == ([NLB3, NLB0], ["dfl-port.1"])


async def test_a_change_to_region_devel_does_not_lose_the_request(site):
    site.admit({FUNCTION: "nlb3"})
    site.bench.configure(mode=Mode.REGION_DEVEL)
    await site.start()
    assert site.functions() == [NLB3, NLB0]


@pytest.mark.parametrize(
    "change",
    [
        {"mode": Mode.AF},
        {"naming": Naming.INTEL},
        {"aliases": (Alias(name="a.com/b", interface=INTERFACE),)},
    ],
)
async def test_a_pod_restarts_although_its_resource_has_another_name_by_now(site, change):
    site.admit({FUNCTION: "nlb3"})
    site.bench.cache.set_policy(evolve(site.bench.cache.policy, **change))
    assert REGION not in site.bench.cache.snapshot.offer.resources
    await site.start()
    assert site.functions() == [NLB3, NLB0]


async def test_af_mode_checks_and_never_programs(site):
    site.bench.configure(mode=Mode.AF)
    site.admit(resource=AF0, ids=["dfl-port.0"])
    await site.start("dfl-port.0", resource=AF0)
    site.bench.configure(functions=(FunctionRule(function="nlb0", namespaces=("team",)),))
    await site.refuses("not allowed in namespace default", "dfl-port.0", resource=AF0)
    site.bench.configure(functions=())
    site.bench.node.program("dfl-port.0", NLB3)
    await site.refuses("reprogrammed", "dfl-port.0", resource=AF0)


async def test_af_mode_refuses_a_pod_that_names_another_function(site):
    port = "dfl-port.0"
    site.bench.configure(mode=Mode.AF)
    site.admit({FUNCTION: "nlb0"}, resource=AF0, ids=[port])
    await site.start(port, resource=AF0)
    site.admit({FUNCTION: "nlb3"}, resource=AF0, ids=[port])
    await site.refuses("asks for 'nlb3', which af mode does not load", port, resource=AF0)


async def test_af_mode_needs_the_pod_only_if_the_resource_names_no_function(site):
    site.bench.configure(mode=Mode.AF)
    site.admit(resource=AF0, ids=["dfl-port.0"])
    site.server.fail(503)
    await site.start("dfl-port.0", resource=AF0)

    any_card = Alias(name="example.com/fpga", interface="*")
    site.bench.configure(aliases=(any_card,))
    site.admit(resource=any_card.name, ids=["dfl-port.1"])
    await site.refuses("cannot read what pod", "dfl-port.1", resource=any_card.name)


async def test_an_answer_that_is_no_pod_is_not_taken_for_one_that_asks_nothing(site):
    site.admit({FUNCTION: "nlb3"})
    site.server.fail(200, body=b"{}")
    await site.refuses("Pod makes no sense")


async def test_an_alveo_starts_with_no_api_server_if_the_store_has_nothing_for_it(site):
    def offered():
        devices = site.bench.cache.snapshot.offer.devices()
        return [device for device in devices if device.driver == "xrt" and device.resource]

    site.bench.node.plug("xrt")
    (device,) = await eventually(offered)
    site.admit(ids=[device.id], resource=device.resource)
    site.server.fail(503)
    await site.start(device.id, resource=device.resource)
    assert site.bench.ioctls == []
