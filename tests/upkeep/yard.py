"""The node's service on simulated cards, with pods that come and go, and steps that can be held up.

It keeps its own account of who has run on each port, against which it checks every step and start.
"""

import asyncio
import threading
from contextlib import suppress

from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Mode
from fpgaplugin.config import Config
from fpgaplugin.config.cleaning import Between, Level
from fpgaplugin.control.desk import Desk
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.prestart import PreStart
from fpgaplugin.sim.upkeep import journal
from fpgaplugin.sim.workshop import SimulatedWorkshop
from fpgaplugin.state.turns import Turns
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.support.service import service
from tests.support.waiting import eventually

STEPS = "reset", "wipe", "rebind", "rescan"


class _Watched:
    def __init__(self, inner, yard, life, keys_of):
        self._inner, self._yard, self._life, self._keys_of = inner, yard, life, keys_of

    def __getattr__(self, name):
        operation = getattr(self._inner, name)
        if name not in STEPS:
            return operation

        def watched(*arguments):
            self._yard.pause(f"before {name}", self._life)
            keys = self._keys_of(name, *arguments)
            self._yard.take_step(name, keys)
            result = operation(*arguments)
            self._yard.pause(f"after {name}", self._life)
            return result

        return watched


class _Workshop(SimulatedWorkshop):
    def watch(self, yard, life):
        self.__dict__.update(yard=yard, life=life)
        return self

    def upkeep(self, host, card):
        def keys_of(step, ports=card.ports):
            return {port.key for port in ports}

        return _Watched(super().upkeep(host, card), self.yard, self.life, keys_of)

    def bus(self, host):
        def keys_of(step, functions):
            return {f"{each.address}-port{n}" for each in functions for n in range(4)}

        return _Watched(super().bus(host), self.yard, self.life, keys_of)


class Yard:
    def __init__(self, node, kubelet):
        self.node, self.kubelet = node, kubelet
        self.served = self._task = self._life = None
        self.config = Config(
            sysfs_root=node.sysfs,
            dev_root=node.dev,
            plugin_dir=node.root / "device-plugins",
            state_dir=node.root / "state",
            cdi_dir=node.root / "cdi",
            mode=Mode.AF,
            poll_interval=0.02,
            hold_down=0,
            recover_after=0.02,
        )
        #: A step waits at any of these points, such as "before reset".
        self.stops = set()
        #: The points at which one is waiting.
        self.stopped = []
        self.notices, self.violations = [], []
        #: Each pod's resource, device IDs and port keys.
        self.pods = {}
        self.running = set()
        #: The pods that have run on each port since its last reset, and since its last wipe.
        self.traces = {"reset": {}, "wipe": {}}

    async def start(self, **settings):
        """Kill the daemon if it runs, and start another with these changes."""
        await self.stop()
        self.config, self.registry = evolve(self.config, **settings), CollectorRegistry()
        ready, self._life = asyncio.Event(), threading.Event()
        workshop = _Workshop(self.node).watch(self, self._life)

        async def live():
            async with service(
                self.config, workshop=lambda _: workshop, registry=self.registry
            ) as s:
                self.served, s.tell = s, self.notices.append
                self._pre_start = PreStart(s, None, self.registry)
                ready.set()
                await asyncio.Future()

        self._task = asyncio.create_task(live())
        await eventually(lambda: ready.is_set() or (self._task.done() and self._task.result()))
        await eventually(lambda: not self.served.cache.restrictions.embargo)

    async def stop(self):
        if self._task:
            self._life.set()
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task
            self._task = None

    def configure(self, **settings):
        self.config = evolve(self.config, **settings)
        self.served.config.set(self.config)

    def pause(self, point, ended):
        if point in self.stops:
            self.stopped.append(point)
            while point in self.stops and not ended.wait(0.002):
                pass
            self.stopped.remove(point)
        if ended.is_set():
            raise OperationError("the daemon was killed")

    def lock_of(self, card):
        """While it is held, work on that card waits before it has weighed anything."""
        return Turns(self.config.state_dir).at(card)

    def take_step(self, step, keys):
        for pod in [*self.running]:
            if pod in self.pods and self.pods[pod][2] & keys:
                self.violations.append(f"a {step} under {pod}")
        for key in keys if step in self.traces else ():
            self.traces[step].pop(key, None)

    @property
    def desk(self):
        return Desk(self.served)

    @property
    def journal(self):
        return journal(self.node)

    def device(self, id_):
        return next((d for d in self.served.snapshot().offer.devices() if d.id == id_), None)

    def reason(self, id_):
        device = self.device(id_)
        return (device.fault.reason if device.fault else None) if device else "absent"

    def condition(self, id_):
        return self.served.lifecycle.conditions().get(self.device(id_).key)

    async def until(self, id_, stage):
        try:
            await eventually(lambda: self.device(id_) and str(self.condition(id_)) == stage, 20)
        except AssertionError as error:
            error.add_note(f"{self.condition(id_)!r}, {self.device(id_).fault}, {self.journal}")
            raise

    def count(self, name, **labels):
        return self.registry.get_sample_value(f"fpgaplugin_{name}", labels)

    def admit(self, pod, *ids, container="main", init=False):
        """``pod`` is a name, or a namespace and a name with a slash between."""
        resource, demands = self.device(ids[0]).resource, [api.DeviceIds(ids=ids)]
        grants = Allocator(node=self.served).allocate(resource, api.Demands(containers=demands))
        name = *f"default/{pod}".split("/")[-2:], container
        self.kubelet.pods.admit(name, resource, ids, grants.containers[0], init=init)
        self.pods[pod] = resource, ids, {key for id_ in ids for key in self.device(id_).ports}

    async def begin(self, pod):
        """Start a container of a pod, or start it again."""
        resource, ids, keys = self.pods[pod]
        if self.served.cleans:
            await self._pre_start(resource, ids)
        else:
            await self.served.tenancy.hearing.ask()
        self.running.add(pod)
        for step, traces in self.traces.items():
            for key in keys:
                strangers = {each for each in traces.get(key, ()) if self._is_a_stranger(each, pod)}
                if strangers and self.config.clean.covers(Level(step)):
                    self.violations.append(f"{pod} started after {strangers} with no {step}")
                traces.setdefault(key, set()).add(pod)

    async def run(self, pod, *ids, **how):
        self.admit(pod, *ids, **how)
        await self.begin(pod)

    def end(self, pod):
        name = tuple(f"default/{pod}".split("/")[-2:])
        for container in [each for each in self.kubelet.containers if each[:2] == name]:
            del self.kubelet.containers[container]
        self.running.discard(pod)
        del self.pods[pod]

    def _is_a_stranger(self, earlier, pod):
        if self.config.clean_between is Between.NAMESPACES:
            return earlier.rpartition("/")[0] != pod.rpartition("/")[0]
        return earlier != pod
