from tests.nomad.plugin import health, until
from tests.support.cables import plug_cable
from tests.support.trees import write


async def test_a_reservation_has_its_cards_cable(root, node, launch):
    card = node.plug("xrt")
    plug_cable(root, 1, "XFL1SIM00001", 2, 0)
    cable = plug_cable(root, 2, "XFL1SIM00000", 3, 4)
    write(root, {"config.yaml": "jtag: true"})
    async with launch(config_file=f"{root}/config.yaml") as plugin:
        await until(plugin.fingerprints(), health)
        grant = (await plugin.reserve(card)).grant
    assert [n.task_path for n in grant.nodes] == [f"/dev/{n}" for n in ("dri/renderD128", *cable)]
