"""A programmer on simulated cards, whose ioctls a test can see and hold up."""

import threading
from contextlib import asynccontextmanager, nullcontext

from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.bitstreams.programmer import Programmer
from fpgaplugin.cache import Mode
from fpgaplugin.config import Config
from fpgaplugin.drivers.operations import Engine
from fpgaplugin.sim.programming import SimulatedEngine
from fpgaplugin.sim.workshop import SimulatedWorkshop
from fpgaplugin.tenant import Tenant
from tests.bitstreams.files import fill
from tests.support.service import service


class _Watched(Engine):
    def __init__(self, bench, card):
        self._bench, self._engine = bench, SimulatedEngine(bench.node, card)

    def hold(self, port):
        return self._engine.hold(port)

    def program(self, port, payload):
        self._bench.ioctls.append(port.name)
        assert self._bench.flowing.wait(60)
        self._engine.program(port, payload)
        self._bench.bodies[port.name] = bytes(payload[16:])


class _Workshop(SimulatedWorkshop):
    bench = None

    def engine(self, host, card):
        return nullcontext(_Watched(self.bench, card))


class Bench:
    def __init__(self, node, served, workshop):
        self.node, self.served, self._workshop = node, served, workshop
        workshop.__dict__["bench"] = self
        self.config, self.cache = served.config, served.cache
        self.store = self.config.value.bitstream_dir
        #: The port of each ioctl that has begun.
        self.ioctls = []
        #: What followed the function ID in the payload that each port last took.
        self.bodies = {}
        #: An ioctl waits while this is clear.
        self.flowing = threading.Event()
        self.flowing.set()
        self.notices = []
        served.tell = self.notices.append
        self.restart()

    @classmethod
    @asynccontextmanager
    async def running(cls, node, **settings):
        config = Config(
            mode=Mode.REGION,
            sysfs_root=node.sysfs,
            dev_root=node.dev,
            state_dir=node.root / "state",
            bitstream_dir=fill(node.root / "store"),
        )
        config = evolve(config, poll_interval=0.05, hold_down=0, **settings)
        config, workshop = evolve(config, plugin_dir=node.root / "device-plugins"), _Workshop(node)
        async with service(config, workshop=lambda _: workshop) as served:
            bench = cls(node, served, workshop)
            try:
                yield bench
            finally:
                bench.flowing.set()

    def restart(self):
        self.registry = CollectorRegistry()
        self.programmer = self.served.programmer = Programmer(
            self.config, self.cache, self._workshop, self.registry
        )

    def configure(self, **settings):
        self.config.set(evolve(self.config.value, **settings))
        self.cache.set_policy(self.config.value.policy)

    def ensure(self, function, card, namespace="default", *, uid="", has_begun=False, **more):
        ports = [port.key for port in self.cache.snapshot.inventory[card].ports]
        tenant = Tenant(uid=uid, namespace=namespace, has_begun=has_begun)
        return self.programmer.ensure(function, ports, tenant, **more)

    def functions(self, card):
        return self.node.find(card).functions

    def count(self, name, **labels):
        return self.registry.get_sample_value(f"fpgaplugin_{name}", labels)
