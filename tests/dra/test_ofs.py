"""Claims on a simulated Open FPGA Stack card."""

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB3
from tests.dra.cluster import CARD0
from tests.dra.test_prepare import ASKS_NLB3, stock

VF0 = "fpga-0000-12-00-1-port0"


async def test_a_claim_on_the_card_programs_it(root, node, cluster, driver):
    card = node.plug("ofs")
    async with driver(stock(root), "--mode=region"):
        await cluster.until_offered(CARD0)
        claim = cluster.claim("tenant", CARD0, configs=ASKS_NLB3)
        prepared = await cluster.prepare(claim)
        assert "/dev/vfio/1" in str(cluster.container(prepared))

        # A kubelet that restarts asks again, and by then the name can stand for another image.
        (root / "store/nlb3.gbs").write_bytes(gbs("1" * 32, "nlb3"))
        assert await cluster.prepare(claim) == prepared
    assert node.find(card).functions == [NLB3]


async def test_a_claim_on_one_function_does_not(root, node, cluster, driver):
    node.plug("ofs")
    async with driver(stock(root)):
        await cluster.until_offered(VF0, "fpga-0000-12-00-2-port0", "fpga-0000-12-00-3-port0")
        refused = await cluster.prepare(cluster.claim("tenant", VF0, configs=ASKS_NLB3))
        assert "only one function" in refused.error
        assert cluster.container(await cluster.prepare(cluster.claim("plain", VF0)))
