import grpc
import pytest

from fpgaplugin.sim.programming import opened
from fpgaplugin.sim.upkeep import memory
from tests.nomad.plugin import health, until
from tests.support.trees import write


async def test_each_reservation_gets_a_clean_card_or_none(root, node, launch):
    card = node.plug("xrt")
    write(root, {"config.yaml": f"clean: wipe\nstate-dir: {root}/state"})
    async with launch(config_file=f"{root}/config.yaml") as plugin:
        await until(plugin.fingerprints(), lambda found: {card: ""} in health(found).values())
        await plugin.reserve(card)
        memory(node, card).write_bytes(b"secret")
        grant = (await plugin.reserve(card)).grant
        assert (len(grant.nodes), memory(node, card).read_bytes()) == (1, b"")

        with opened(node, card), pytest.raises(grpc.aio.AioRpcError, match="open in another"):
            await plugin.reserve(card)
