"""What `kubectl fpga` makes of a real cleaning."""

from fpgaplugin.config.cleaning import Level
from fpgaplugin.kubectl.cards import delays_of, health_of
from fpgaplugin.kubectl.why.scarcity import causes_of_delay
from fpgaplugin.reporting.cards import report_cards
from fpgaplugin.reporting.catalog import Cataloguer
from fpgaplugin.tasks import background
from tests.support.waiting import eventually

PORT = "dfl-port.0"


async def test_operator_and_tenant_see_a_cleaning_that_a_pod_waits_for(yard, node):
    async def shown():
        (card,) = report_cards(await yard.served.status()).cards
        async with background() as tasks:
            devices = Cataloguer(yard.served, tasks).current().devices
        return health_of(card), delays_of(card), [c.reason for c in causes_of_delay("r", devices)]

    node.plug()
    await yard.start(clean=Level.RESET)
    await yard.until(PORT, "free, reset")
    await yard.run("a", PORT)
    assert await shown() == ("Healthy", [], [])

    yard.stops.add("before reset")
    yard.end("a")
    await eventually(lambda: yard.stopped)
    assert await shown() == ("Busy", ["cleaning"], [])
    yard.admit("b", PORT)
    assert await shown() == ("Busy", ["cleaning"], ["cleaning"])
    yard.stops.clear()
    await yard.begin("b")
    assert await shown() == ("Healthy", [], [])
