"""A claim's function, on simulated Alveos."""

import json

from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.sim.node import NOTHING
from tests.bitstreams.files import put
from tests.dra.cluster import config
from tests.support import xclbins
from tests.support.metrics import until_metric
from tests.support.xclbins import COMPRESS

FIRST, SECOND = "fpga-0000-12-00-1", "fpga-0000-13-00-1"


async def test_a_claim_gets_its_xclbin_if_it_fits_is_allowed_and_is_not_held_back(
    root, node, cluster, driver
):
    async def refusal(function, device, namespace="default"):
        configs = [config(function=function)]
        claim = cluster.claim(f"{function}-{device}", device, configs=configs, namespace=namespace)
        return (await cluster.prepare(claim)).error

    card, _ = node.plug("xrt"), node.plug("xrt")
    rules = {"functions": [{"function": "deflate", "namespaces": ["team-a"]}]}
    (root / "config.yaml").write_text(json.dumps(rules))
    flags = f"--bitstream-dir={xclbins.fill(root / 'store')}", f"--config={root}/config.yaml"
    async with driver(*flags, f"--state-dir={root}/state") as daemon:
        await cluster.until_offered(FIRST, SECOND)
        assert "only for interface" in await refusal("foreign", FIRST)
        assert "not allowed in namespace default" in await refusal("compress", SECOND)
        assert "rejected broken" in await refusal("broken", FIRST)
        assert "is held back" in await refusal("broken", SECOND)

        assert await refusal("compress", FIRST, "team-a") == ""
        assert [each.functions for each in node.cards()] == [[COMPRESS], [NOTHING]]
        await until_metric(daemon, "device_loaded_info", 1, device=card, name="compress")


async def test_a_claim_that_outlives_its_pod_gets_the_rebuild_for_the_next(
    root, node, cluster, driver
):
    node.plug("xrt")
    store = xclbins.fill(root / "store")
    async with driver(f"--bitstream-dir={store}", f"--state-dir={root}/state"):
        await cluster.until_offered(FIRST)
        claim = cluster.claim("kept", FIRST, configs=[config(function="compress")])
        assert (await cluster.prepare(claim)).error == ""
        await cluster.unprepare(claim)
        put(store / "compress.xclbin", xclbin(rebuilt := "c1" * 16, "deflate"))
        assert (await cluster.prepare(claim)).error == ""
        assert [each.functions for each in node.cards()] == [[rebuilt]]
