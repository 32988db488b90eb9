from tests.support.cables import plug_cable


async def test_a_claim_gets_its_cards_cable(root, node, cluster, driver):
    node.plug("xrt")
    plug_cable(root, 1, "XFL1SIM00001", 2, 0), plug_cable(root, 2, "XFL1SIM00000", 3, 4)
    async with driver("--jtag"):
        await cluster.until_offered(card := "fpga-0000-12-00-1")
        container = str(cluster.container(await cluster.prepare(cluster.claim("tenant", card))))
    assert [f"/dev/bus/usb/001/00{number}" in container for number in (2, 3)] == [False, True]
