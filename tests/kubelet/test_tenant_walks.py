"""Seeded walks of pods, cards and restarts, through the real daemon.

No port ever has two holders, and every port is free again once its pod has gone. Steps take real
time here, so ``tests/node/test_lease_model.py`` takes many more of them with no I/O.
"""

import asyncio
import itertools
import json
import random
import shutil
from contextlib import suppress

from fpgaplugin.sim import NLB0, NLB3, SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.names import AF0, AF3, REGION
from tests.support.tenants import TROUBLES, Daemons, Tenants
from tests.support.waiting import eventually

ORDERS = [*itertools.permutations(range(3))]
#: Each walk has all of these steps, in an order and with choices that its seed decides.
STEPS = [
    *["admit", "admit_an_init_container", "renumber", "reprogram"] * 3,
    *["restart_the_kubelet", "release"] * 2,
    *["kill_the_daemon", "lose_the_state_folder", "recover"],
]
#: Longer than any absence that ends a lease.
OUTAGE = 1.5


def walk_of(seed):
    chance = random.Random(seed)
    steps = ["admit", "admit_an_init_container", *chance.sample(STEPS, len(STEPS))]
    return [(step, chance.randrange(6)) for step in steps]


class Walk:
    """Each step takes a number, with which it chooses."""

    def __init__(self, node, kubelet, daemons, *, cdi, checkpoint):
        self.node, self.kubelet, self.daemons, self.checkpoint = node, kubelet, daemons, checkpoint
        self.tenants = Tenants(node, kubelet)
        self.flags = [f"--state-dir={node.root}/state", f"--cdi-dir={node.root}/cdi"]
        self.flags += ["--cdi"] * cdi
        self.functions, self.mode, self.taken = [NLB0] * 3, "af", []

    async def run(self, steps):
        self.plug(ORDERS[0])
        await self.daemons.start(*self.flags)
        await self.until_listed("Healthy")
        for step, choice in steps:
            self.taken.append((step, choice))
            await getattr(self, step)(choice)
            await self.until_listed()
            await self.tenants.covet()
        self.tenants.recover()
        self.tenants.release(*self.tenants.grants)
        # With no checkpoint, an init container could be in any pod that the daemon finds there.
        for number in () if self.checkpoint else range(10):
            self.kubelet.pods.others = {("default", f"agent-{number}")}
            with suppress(TimeoutError):
                return await self.until_listed("Healthy", timeout=3)
        return await self.until_listed("Healthy")

    def plug(self, order):
        for slot in order:
            self.node.plug(slot=slot, function=self.functions[slot])

    async def until_listed(self, health=None, timeout=30):
        expected = set()
        for card in self.node.cards():
            (port,) = self.node.ports(card.address)
            af = {NLB0: AF0, NLB3: AF3}[card.functions[0]], port
            expected.add(af if self.mode == "af" else (REGION, port.replace("port", "fme")))

        def listed():
            view = self.kubelet.view
            return {(r, id_) for r in view for id_, x in view[r].items() if health in (None, x)}

        await self.kubelet.until(lambda: listed() == expected, timeout)

    async def admit(self, choice, *, init=False):
        self.kubelet.pods.synced = True  # for a pod comes from the API server
        if free := self.tenants.free():
            resource, device = free[choice % len(free)]
            more = [id_ for name, id_ in free if name == resource and id_ != device]
            await self.tenants.admit(resource, device, *more[: choice == 0], init=init)

    async def admit_an_init_container(self, choice):
        await self.admit(choice, init=True)

    async def release(self, choice):
        if held := [*self.tenants.grants]:
            self.tenants.release(held[choice % len(held)])

    async def renumber(self, choice):
        for card in self.node.cards():
            self.node.unplug(card.address)
        await self.until_listed()
        self.plug(ORDERS[choice])

    async def reprogram(self, choice):
        slot = choice % 3
        self.functions[slot] = NLB3 if self.functions[slot] == NLB0 else NLB0
        self.node.program(self.node.cards()[slot].address, self.functions[slot])

    async def restart_the_kubelet(self, choice):
        await self.tenants.restart_the_kubelet(TROUBLES[choice % len(TROUBLES)])
        if not self.kubelet.pods.synced:
            await asyncio.sleep(OUTAGE)

    async def recover(self, choice):
        self.tenants.recover()

    async def lose_the_state_folder(self, choice):
        """As in a migration from another plugin, which only the checkpoint makes safe."""
        await self.kill_the_daemon(choice, losing=self.checkpoint)

    async def kill_the_daemon(self, choice, *, losing=False):
        if not self.checkpoint:  # a grant is stored just after it is made
            await eventually(self.every_grant_is_stored)
        await self.daemons.kill()
        await self.kubelet.until(lambda: not self.kubelet.view)
        if losing:
            shutil.rmtree(self.node.root / "state")
        self.mode = "region" if choice % 2 else "af"
        await self.daemons.start(*self.flags, f"--mode={self.mode}")

    def every_grant_is_stored(self):
        try:
            records = [json.loads(x.read_text()) for x in self.node.root.glob("state/holds/*.json")]
        except FileNotFoundError:
            return False
        stored = {name for record in records for name in (*record["ports"], *record["nodes"])}
        names = {(record["resource"], record["device"]) for record in records}
        return all(given <= stored for given in self.tenants.grants.values()) and all(
            (resource, id_) in names
            for resource, ids in self.kubelet.containers.values()
            for id_ in ids
        )


async def walk(root, steps, **how):
    node = SimulatedNode.create(root)

    def serve(*flags):
        flags = "--poll-interval=50ms", "--hold-down=0", *flags
        return DaemonProcess.running(node, root / "device-plugins", flags)

    async with (
        StandInKubelet.running(root, checkpoint=how["checkpoint"]) as kubelet,
        Daemons(serve) as daemons,
    ):
        walker = Walk(node, kubelet, daemons, **how)
        try:
            await walker.run(steps)
        except Exception as error:
            error.add_note("\n".join([f"with {how}, after {walker.taken}", *daemons.current.log]))
            raise


async def test_with_and_without_cdi_and_a_checkpoint(root):
    """At once, since each walk mostly waits."""
    async with asyncio.TaskGroup() as walks:
        for seed, (checkpoint, cdi) in enumerate(itertools.product([True, False], repeat=2), 1):
            walks.create_task(walk(root / str(seed), walk_of(seed), cdi=cdi, checkpoint=checkpoint))
