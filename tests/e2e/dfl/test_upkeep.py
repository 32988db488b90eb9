"""A port's reset and a card's wipe, on the real drivers and with no daemon."""

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import Discovery, scan
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.sim import NLB3
from tests.e2e.dfl.cards import PATTERN, ZEROS, Workload


async def upkeep_of(card):
    found = (await scan(Discovery())).inventory[card.address]
    return drivers.driver_of(found).upkeep(Host(), found), found.ports


async def test_a_reset_clears_one_ports_errors_and_owns_up_to_failure(cards):
    card = cards[0]
    upkeep, ports = await upkeep_of(card)
    card.port(0, errors=0x10), card.port(1, errors=0x20)
    with Workload(ports[1].name):
        neighbour = card.port(1)
        upkeep.reset(ports[:1])
        with pytest.raises(InUse):
            upkeep.reset(ports[1:])
        assert (card.port(0)["errors"], card.port(1)) == (0, neighbour)

    card.port(1, power_state=6)
    with pytest.raises(OperationError, match="heat or power has stopped it"):
        upkeep.reset(ports[1:])
    card.set(pr_error=2)
    with pytest.raises(OSError, match="Input/output error"):
        card.program(0, NLB3)
    with pytest.raises(OperationError, match="stuck"):
        upkeep.reset(ports[:1])


async def test_a_wipe_is_whole_or_is_an_error(cards):
    card = cards[0]
    upkeep, ports = await upkeep_of(card)
    with Workload(ports[1].name) as workload:
        workload.write(PATTERN)
        with pytest.raises(InUse):
            upkeep.wipe()
    upkeep.reset(ports)
    assert Workload.finds(ports[0].name) == PATTERN
    assert upkeep.wipe() == "2 memory interfaces"
    assert Workload.finds(ports[0].name) == ZEROS

    card.set(clear_delay_ms=60_000)
    with pytest.raises(OperationError, match="interface 0 was not cleared: Connection timed out"):
        upkeep.wipe()
    card.set(memory_cal_fail=0b10)
    assert "interface 1 has failed its calibration" in upkeep.why_no_wipe()

    cards[1].release(1)
    assert "has been released" in (await upkeep_of(cards[1]))[0].why_no_wipe()
    card.set(memory_cal_fail=0, memory_revision=1)
    card.unbind(), card.bind()
    assert "revision that cannot clear" in (await upkeep_of(card))[0].why_no_wipe()
