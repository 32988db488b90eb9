"""On a clock that jumps to the next timer, so hours pass at once and the figures are exact."""

import asyncio
import selectors
from itertools import pairwise

from fpgaplugin.kube.courier import Courier
from fpgaplugin.kube.publisher import PACES
from fpgaplugin.kube.retry import Backoff, RemoteError
from fpgaplugin.tasks import background

HOUR = 3600


class JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return []


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = JumpingSelector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


class Recorder:
    def __init__(self, errors):
        self.value, self.errors, self.calls = 0, list(errors), []

    def view(self):
        return self.value

    async def tell(self, view):
        self.calls.append((asyncio.get_running_loop().time(), view))
        if self.errors:
            raise self.errors.pop(0)


def deliveries(target, *, until, changes=(), errors=()):
    """When each attempt was made, and after how many of the changes."""
    errand = Recorder(errors)

    async def play():
        courier, loop = Courier("it", errand, PACES[target], bool), asyncio.get_running_loop()
        async with background() as tasks:
            tasks.start("courier", courier.run())
            for moment in changes:
                await asyncio.sleep(moment - loop.time())
                errand.value += 1
                courier.nudge()
            await asyncio.sleep(until - loop.time())

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        runner.run(play())
    return errand.calls


def test_at_rest_only_the_node_is_read_and_twice_an_hour_at_most():
    times = [time for time, _ in deliveries("node", until=6 * HOUR)]
    assert len(times) >= 8
    assert all(HOUR / 2 <= later - earlier <= HOUR * 0.76 for earlier, later in pairwise(times))
    assert len(deliveries("events", until=HOUR)) == len(deliveries("scheduler", until=HOUR)) == 1


def test_a_burst_is_one_delivery():
    calls = deliveries("node", until=600, changes=[60 + n / 100 for n in range(50)])
    assert [view for _, view in calls] == [0, 50]


def test_endless_change_is_slowed_and_its_last_state_arrives():
    calls = deliveries("node", until=HOUR + 60, changes=range(1, HOUR + 1))
    assert 100 < len(calls) <= 10 + HOUR / 30 + 2
    assert calls[-1][1] == HOUR


def test_failures_back_off_and_the_newest_value_is_sent(caplog):
    calls = deliveries("events", until=HOUR, changes=[20], errors=[RemoteError("down")] * 12)
    gaps = [later[0] - earlier[0] for earlier, later in pairwise(calls)]
    ceilings = [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 300]
    assert all(most / 2 <= gap <= most for gap, most in zip(gaps, ceilings, strict=True))
    assert calls[-1][1] == 1
    assert caplog.text.count("down") == 1


def test_retry_after_is_honoured_even_if_more_changes():
    busy = RemoteError("busy", status=429, retry_after=90)
    first, second = deliveries("node", until=600, changes=[10, 20], errors=[busy])
    assert 90 <= second[0] - first[0] <= 91


def test_an_unforeseen_error_does_not_escape(caplog):
    assert len(deliveries("node", until=60, errors=[KeyError("metadata")])) == 2
    assert "unexpected KeyError('metadata')" in caplog.text


def test_nodes_that_fail_together_come_back_apart():
    assert len({Backoff().delay(10**6, retry_after=float("inf")) for _ in range(20)}) > 10
