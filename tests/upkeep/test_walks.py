"""Seeded walks of pods, faults and kills. The yard checks both invariants at every step and start:
no tenant starts on a port that is dirty from another, and nothing is reset under a holder.
"""

import asyncio
import random
from contextlib import suppress

import pytest

from fpgaplugin.cache import Mode
from fpgaplugin.config.cleaning import Between, Level
from fpgaplugin.node.grant import AllocationError
from tests.support.waiting import eventually
from tests.upkeep.yard import STEPS

POINTS = [f"{when} {step}" for step in STEPS for when in ("before", "after")]
MOVES = [*["admit", "begin"] * 4, *["end"] * 3, "kill", "kill", "hold_up", "let_go", "fail", "wait"]


class Walk:
    def __init__(self, yard, seed):
        self.yard, self.chance = yard, random.Random(seed)
        self.starting, self.taken, self.names = {}, [], iter(range(10**6))

    def free(self):
        """As the kubelet sees it, which is at once when a pod has ended."""
        taken = {id_ for _, ids, _ in self.yard.pods.values() for id_ in ids}
        devices = self.yard.served.snapshot().offer.devices()
        return sorted(d.id for d in devices if d.healthy and d.id not in taken)

    async def admit(self):
        if free := self.free():
            pod = f"{self.chance.choice(['red', 'blue'])}/pod-{next(self.names)}"
            with suppress(AllocationError):
                self.yard.admit(pod, self.chance.choice(free))
                await self.begin(pod)

    async def begin(self, pod=None):
        async def start(pod):
            with suppress(AllocationError):
                await self.yard.begin(pod)

        idle = [p for p in self.yard.pods if p not in self.starting or self.starting[p].done()]
        if pod := pod or (idle and self.chance.choice(idle)):
            self.starting[pod] = asyncio.create_task(start(pod))
            await asyncio.wait([self.starting[pod]], timeout=self.chance.choice([0, 0.03]))

    async def end(self, pod=None):
        if pod := pod or (self.yard.pods and self.chance.choice([*self.yard.pods])):
            await self.give_up(pod)
            self.yard.end(pod)

    async def give_up(self, *pods):
        for task in filter(None, (self.starting.pop(pod, None) for pod in pods)):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def kill(self):
        await self.give_up(*self.starting)
        await self.yard.start()

    async def hold_up(self):
        self.yard.stops.add(self.chance.choice(POINTS))

    async def let_go(self):
        self.yard.stops.clear()

    async def fail(self):
        card = self.chance.choice(self.yard.node.cards())
        fault = "dead" if card.driver == "dfl" else "firewall"
        await asyncio.to_thread(self.yard.node.fault, card.address, fault)

    async def wait(self):
        await asyncio.sleep(0.05)

    async def run(self):
        for move in self.chance.sample(MOVES * 4, 4 * len(MOVES)):
            self.taken.append(move)
            await getattr(self, move)()
        await self.let_go()
        for pod in [*self.yard.pods]:
            await self.end(pod)


@pytest.mark.parametrize("seed", range(4))
async def test_a_walk(yard, node, seed):
    cards = node.plug(ports=2), node.plug(), node.plug("xrt")
    await yard.start(
        clean=Level.WIPE if seed % 2 else Level.RESET,
        clean_between=Between.NAMESPACES if seed % 4 == 3 else Between.PODS,
        mode=Mode.REGION if seed % 4 == 2 else Mode.AF,
        cdi=seed % 3 > 0,
        recover=True,
    )
    walk, everything = Walk(yard, seed), len([*yard.served.snapshot().offer.devices()])
    await eventually(lambda: len(walk.free()) == everything)
    await walk.run()
    assert yard.violations == [], walk.taken

    async def all_is_free():
        yard.kubelet.pods.write_checkpoint()  # as a front end would prompt it to
        for card in (await yard.served.status()).given_up.keys() & cards:
            await yard.desk.recover(card)
        return len(walk.free()) == everything

    await eventually(all_is_free, timeout=90)
