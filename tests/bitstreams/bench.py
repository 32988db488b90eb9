"""A programmer on simulated cards, whose ioctls a test can see and hold up."""

import threading
from contextlib import asynccontextmanager, contextmanager

from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.bitstreams import Programmer
from fpgaplugin.cache import Mode
from fpgaplugin.config import Config
from fpgaplugin.sim.programming import SimulatedEngine
from tests.bitstreams.files import fill
from tests.support.service import service


class Bench:
    def __init__(self, node, served):
        self.node, self.served = node, served
        self.config, self.cache = served.config, served.cache
        config = self.config.value
        self.store = config.bitstream_dir
        #: The port of each ioctl that has begun.
        self.ioctls = []
        #: An ioctl waits while this is clear.
        self.flowing = threading.Event()
        self.flowing.set()
        self._engine = SimulatedEngine(node)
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
        async with service(evolve(config, plugin_dir=node.root / "device-plugins")) as served:
            bench = cls(node, served)
            try:
                yield bench
            finally:
                bench.flowing.set()

    def restart(self):
        self.registry = CollectorRegistry()
        self.programmer = self.served.programmer = Programmer(
            config=self.config, cache=self.cache, registry=self.registry, open_engine=self._open
        )

    def configure(self, **settings):
        self.config.set(evolve(self.config.value, **settings))
        self.cache.set_policy(self.config.value.policy)

    def ensure(self, function, card, namespace="default", **more):
        ports = [port.key for port in self.cache.snapshot.inventory[card].ports]
        return self.programmer.ensure(function, ports, namespace=namespace, **more)

    def functions(self, card):
        return self.node.find(card).functions

    def count(self, name, **labels):
        return self.registry.get_sample_value(f"fpgaplugin_{name}", labels)

    @contextmanager
    def _open(self, card, region):
        with self._engine.open(card, region):
            yield self

    def hold(self, port):
        return self._engine.hold(port)

    def program(self, port, payload):
        self.ioctls.append(port.name)
        assert self.flowing.wait(60)
        self._engine.program(port, payload)
