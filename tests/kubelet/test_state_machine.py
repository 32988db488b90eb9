"""After any sequence of changes, the kubelet sees what a small model says that it should."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fpgaplugin.cache import scan
from fpgaplugin.config import Sources
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.daemon import Daemon
from fpgaplugin.sim import NLB0, NLB3, SimulatedNode
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background
from tests.support.trees import discovery
from tests.support.waiting import eventually

NOTHING = "0" * 32
FUNCTIONS = st.sampled_from([NLB0, NLB3, NOTHING])
HIDES_THE_FUNCTION = {"dead", "garbled", "unbound"}
FAULTS = st.sampled_from(sorted(HIDES_THE_FUNCTION | {"hot", "fatal", "no-node"}))
with_a_card = precondition(lambda self: self.faults)


class Node(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory(prefix="fp-", dir="/tmp")
        self.root = Path(self.folder.name)
        self.node = SimulatedNode.create(self.root)
        # The model: each card's fault, and each port's card, function and last good function.
        self.faults, self.cards, self.loaded, self.known = {}, {}, {}, {}
        self.loop = asyncio.new_event_loop()
        started = self.loop.create_future()
        self.running = self.loop.create_task(self.serve(started))
        self.kubelet, self.cache = self.loop.run_until_complete(started)

    async def serve(self, started):
        flags = {
            "sysfs-root": f"{self.root}/sys",
            "dev-root": f"{self.root}/dev",
            "plugin-dir": f"{self.root}/device-plugins",
            "metrics-address": "off",
            "poll-interval": "10ms",
            "hold-down": "0",
        }
        async with AsyncExitStack() as stack:
            kubelet = await stack.enter_async_context(StandInKubelet.running(self.root))
            daemon = Daemon(LiveConfig(Sources(flags)))
            (await stack.enter_async_context(background())).start("daemon", daemon.run())
            started.set_result((kubelet, (await eventually(lambda: daemon.node)).cache))
            await asyncio.Future()

    def pick(self, data):
        return data.draw(st.sampled_from(sorted(self.faults)))

    @precondition(lambda self: len(self.faults) < 4)
    @rule(driver=st.sampled_from(["dfl", "opae"]), ports=st.integers(1, 2), function=FUNCTIONS)
    def plug(self, driver, ports, function):
        card = self.node.plug(driver, ports=ports, function=function)
        self.faults[card] = None
        for port in self.node.ports(card):
            self.cards[port], self.loaded[port] = card, function

    @with_a_card
    @rule(data=st.data())
    def unplug(self, data):
        card = self.pick(data)
        for port in self.node.ports(card):
            del self.cards[port], self.loaded[port], self.known[port]
        del self.faults[card]
        self.node.unplug(card)

    @with_a_card
    @rule(data=st.data(), function=FUNCTIONS)
    def reprogram(self, data, function):
        port = data.draw(st.sampled_from(sorted(self.cards)))
        self.node.program(port, function)
        self.loaded[port] = function

    @with_a_card
    @rule(data=st.data(), fault=st.none() | FAULTS)
    def fault_or_heal(self, data, fault):
        card = self.pick(data)
        self.node.fault(card, fault)
        self.faults[card] = fault

    @rule()
    def restart_the_kubelet(self):
        self.loop.run_until_complete(self.kubelet.restart())

    def expected(self):
        view = {}
        for port, card in self.cards.items():
            if self.faults[card] not in HIDES_THE_FUNCTION:
                self.known[port] = self.loaded[port]
            if self.known[port] != NOTHING:
                health = "Unhealthy" if self.faults[card] else "Healthy"
                view.setdefault(f"intel.com/fpga-{self.known[port]}", {})[port] = health
        return view

    @invariant()
    def the_kubelet_agrees(self):
        self.loop.run_until_complete(self.settle())

    async def settle(self):
        # Some steps change nothing that the kubelet sees. The model assumes that each is noticed.
        truth = (await scan(discovery(self.root))).inventory

        def faults(inventory):
            return {
                c.id: [c.fault, *((p.fault, p.empty, p.nodes) for p in c.ports)]
                for c in inventory.values()
            }

        await eventually(lambda: faults(self.cache.snapshot.inventory) == faults(truth))
        expected = self.expected()
        await self.kubelet.until(lambda: self.kubelet.view == expected)

    async def heal_and_compare_with_a_fresh_scan(self):
        for card in self.faults:
            self.node.heal(card)
        offer = (await scan(discovery(self.root))).offer
        fresh = {n: dict.fromkeys(r.devices, "Healthy") for n, r in offer.resources.items()}
        await self.kubelet.until(lambda: self.kubelet.view == fresh)

    def teardown(self):
        try:
            self.loop.run_until_complete(self.heal_and_compare_with_a_fresh_scan())
        finally:
            self.running.cancel()
            with suppress(asyncio.CancelledError):
                self.loop.run_until_complete(self.running)
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()
            self.folder.cleanup()


TestNode = Node.TestCase
TestNode.settings = settings(
    derandomize=True,
    database=None,
    max_examples=20,
    stateful_step_count=25,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
