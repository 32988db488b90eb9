"""A pod's annotation, on simulated Alveos."""

import asyncio

import pytest

from fpgaplugin.config import FunctionRule
from fpgaplugin.drivers.operations import OperationError, Rejected
from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.node import NOTHING
from fpgaplugin.sim.programming import SimulatedEngine, opened
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import put
from tests.kubelet.test_prestart import FUNCTION, Site
from tests.support import xclbins
from tests.support.api_server import ApiServer
from tests.support.pci_trees import U55C
from tests.support.waiting import eventually
from tests.support.xclbins import COMPRESS, SEARCH

FIRST, SECOND = "0000:12:00.1", "0000:13:00.1"


class Alveos(Site):
    async def run(self, function, card=FIRST):
        """A new pod each time."""
        self.kubelet.containers.clear()
        self.admit(function and {FUNCTION: function}, ids=[card], resource=U55C)
        await self.start(card, resource=U55C)


@pytest.fixture
async def site(root, node):
    node.plug("xrt")
    node.plug("xrt")
    with ApiServer.running(root) as server:
        async with (
            StandInKubelet.running(root) as kubelet,
            Bench.running(node, kubeconfig=server.kubeconfig, node_name="here") as bench,
            ApiClient(bench.config.value) as api,
        ):
            xclbins.fill(bench.store)
            await bench.served.tenancy.hearing.ask()
            yield Alveos(bench, kubelet, server, api)


@pytest.mark.parametrize("asked", ["compress", "Deflate", "c0c0c0c0-c0c0-c0c0-c0c0-c0c0c0c0c0c0"])
async def test_an_xclbin_goes_by_its_file_its_kernels_and_its_uuid(site, asked):
    await site.run(asked)
    assert site.functions() == [COMPRESS, NOTHING]


async def test_a_restart_keeps_its_build_and_a_new_pod_gets_the_rebuild_of_that_uuid(site):
    await site.run("compress")
    put(site.bench.store / "compress.xclbin", xclbin(COMPRESS, "deflate", body=b"faster"))
    await site.start(FIRST, resource=U55C)
    assert site.bench.ioctls == [FIRST]

    await site.run("compress")
    assert b"faster" in site.bench.bodies[FIRST]


async def test_a_container_that_restarts_after_a_reset_gets_its_xclbin_again(site):
    await site.run("compress")
    site.bench.node.program(FIRST, NOTHING)
    await site.start(FIRST, resource=U55C)
    assert site.functions() == [COMPRESS, NOTHING]


@pytest.mark.parametrize(
    ("asked", "reason"),
    [("foreign", f"only for interface {'f1' * 16}"), ("nlb3", "no bitstream 'nlb3'")],
)
async def test_an_image_for_another_card_is_refused(site, asked, reason):
    with pytest.raises(AllocationError, match=reason):
        await site.run(asked)
    assert site.bench.ioctls == []


async def test_a_card_that_is_open_is_left_alone(site):
    with opened(site.bench.node, FIRST), pytest.raises(AllocationError, match="open in another"):
        await site.run("compress")
    assert site.bench.ioctls == []


@pytest.mark.parametrize("rule", ["compress", "deflate", COMPRESS])
async def test_a_rule_bars_an_xclbin_under_each_name_and_no_pod_inherits_it(site, rule):
    (site.bench.store / "broken.xclbin").unlink()
    await site.run("compress")
    site.bench.configure(functions=(FunctionRule(function=rule, namespaces=("team-a",)),))
    with pytest.raises(AllocationError, match="not allowed in namespace default"):
        await site.run("deflate")

    await site.run(None)
    assert site.functions() == [SEARCH, NOTHING]


async def test_an_xclbin_that_one_card_rejects_reaches_no_other(site):
    with pytest.raises(AllocationError, match="rejected broken"):
        await site.run("broken")
    with pytest.raises(AllocationError, match="held back"):
        await site.run("broken", SECOND)
    assert site.bench.ioctls == [FIRST]

    await site.run("compress")
    assert site.functions() == [COMPRESS, NOTHING]


async def abandon_a_load(site):
    """As the kubelet does after 30 s."""
    site.bench.flowing.clear()
    call = asyncio.create_task(site.run("compress"))
    await eventually(lambda: site.bench.ioctls)
    call.cancel()
    await asyncio.wait([call])
    site.bench.flowing.set()


async def test_a_load_that_outlasts_its_call_is_not_begun_again_by_the_retry(site):
    await abandon_a_load(site)
    await site.start(FIRST, resource=U55C)
    assert site.bench.ioctls == [FIRST]
    assert [notice.reason for notice in site.bench.notices] == ["FPGAFunctionLoaded"]


async def test_a_load_that_outlasts_its_pod_is_not_the_next_pods(site):
    await abandon_a_load(site)
    await site.run("compress")
    assert site.bench.ioctls == [FIRST, FIRST]


async def test_a_pod_that_began_on_neither_of_its_cards_gets_one_build_on_both(site):
    site.admit({FUNCTION: "compress"}, ids=[FIRST, SECOND], resource=U55C)
    with opened(site.bench.node, SECOND), pytest.raises(AllocationError, match="open in another"):
        await site.start(FIRST, SECOND, resource=U55C)
    put(site.bench.store / "compress.xclbin", xclbin(rebuilt := "c1" * 16, "deflate"))
    await site.start(FIRST, SECOND, resource=U55C)
    assert site.functions() == [rebuilt, rebuilt]


async def test_a_claim_that_comes_back_does_not_trust_what_another_left(site):
    for function, uid in ("compress", "claim"), (None, "other"), ("compress", "claim"):
        await site.bench.ensure(function, FIRST, uid=uid)
    assert site.bench.ioctls == [FIRST, FIRST]


@pytest.mark.parametrize("ran", ["main", "setup"])
async def test_a_pod_that_began_on_two_cards_keeps_its_build(site, ran):
    init = [{"name": "setup", "resources": {"limits": {U55C: 2}}}]
    status = {"containerStatuses": [{"name": ran, "containerID": "1"}]}
    site.admit({FUNCTION: "compress"}, ids=[FIRST, SECOND], resource=U55C, init=init, status=status)
    await site.start(FIRST, SECOND, resource=U55C)
    put(site.bench.store / "compress.xclbin", xclbin("c1" * 16, "deflate"))
    await site.start(FIRST, SECOND, resource=U55C)
    assert site.functions() == [COMPRESS, COMPRESS]


@pytest.mark.parametrize("failure", [OperationError, Rejected])
async def test_a_failed_load_does_not_lift_the_rule_on_a_build_that_left_the_store(
    site, monkeypatch, failure
):
    def fail(*_):
        raise failure("XRT would not")

    await site.run("compress")
    put(site.bench.store / "compress.xclbin", xclbin("c1" * 16, "deflate"))
    site.bench.configure(functions=(FunctionRule(function="compress", namespaces=("team-a",)),))
    monkeypatch.setattr(SimulatedEngine, "program", fail)
    for _ in range(2):
        with pytest.raises(AllocationError, match="XRT would not"):
            await site.run(None)


async def test_an_alveo_that_shows_a_uuid_still_needs_its_file(site):
    site.bench.node.program(FIRST, "ab" * 16)
    with pytest.raises(AllocationError, match="has no bitstream"):
        await site.run("ab" * 16)
