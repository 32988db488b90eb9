"""Pods on a stand-in kubelet, and the ports that each could open. The soak uses them too."""

import itertools
import os
from contextlib import AsyncExitStack

import grpc

from fpgaplugin.node.cdi import port_of
from fpgaplugin.sim import DRIVERS

#: A pod with no device, as every real node has.
AGENT = "default", "agent"
TROUBLES = "blank", "slow", "failing"


class TwoHolders(AssertionError):
    pass


class Tenants:
    """It goes by each grant and the simulated node alone, never by what the daemon believes."""

    def __init__(self, node, kubelet):
        self._node, self._kubelet, self._pods = node, kubelet, kubelet.pods
        self._numbers = itertools.count()
        #: The ports that a container follows through CDI, and the nodes that it has by path.
        self.grants = {}
        self._pods.others.add(AGENT)

    def free(self):
        """The devices that the kubelet would hand out: Healthy, and not taken under that name."""
        taken = {(name, id_) for name, ids in self._pods.containers.values() for id_ in ids}
        return [
            (resource, device)
            for resource, devices in sorted(self._kubelet.view.items())
            for device, health in sorted(devices.items())
            if health == "Healthy" and (resource, device) not in taken
        ]

    async def admit(self, resource, *ids, init=False):
        """Raises TwoHolders if the daemon grants a port that a pod has. It may refuse instead."""
        pod = f"pod-{next(self._numbers)}"
        self._pods.others.add(("default", pod))  # the kubelet lists a pod before it admits it
        try:
            grant = await self._kubelet.allocate(resource, *ids, pod=pod, init=init)
        except (grpc.aio.AioRpcError, ConnectionError):
            return
        finally:
            self._pods.others.remove(("default", pod))
        given = {port_of(device.name) for device in grant.cdi_devices}
        given |= {os.path.basename(node.host_path) for node in grant.nodes}
        ports = self._ports()
        new = _reached(given, ports)
        for container, theirs in self.grants.items():
            if shared := new & _reached(theirs, ports):
                raise TwoHolders(
                    f"{shared} went to {pod} as {ids} of {resource}, "
                    f"while {container} has it as {self._pods.containers[container]}"
                )
        self.grants["default", pod, "setup" if init else "main"] = given

    async def covet(self):
        """Ask for each device that is listed as free although a pod has one of its ports."""
        ports = self._ports()
        held = {key for given in self.grants.values() for key in _reached(given, ports)}
        for resource, device in self.free():
            # A region has the ports of its card, and here a card's first port has its number.
            if ports.get(device.replace("fme", "port")) in held:
                await self.admit(resource, device)

    def release(self, *containers):
        for container in containers:
            del self.grants[container], self._pods.containers[container]

    async def restart_the_kubelet(self, trouble=None):
        """Until it has recovered, it lists no pods, answers slowly or fails to answer."""
        await self._kubelet.stop()
        self.recover()
        self._pods.synced, self._pods.failing = trouble != "blank", trouble == "failing"
        self._pods.delay = 1.2 if trouble == "slow" else 0
        await self._kubelet.start()

    def recover(self):
        self._pods.synced, self._pods.failing, self._pods.delay = True, False, 0

    def _ports(self):
        """The key of each port, by its name."""
        return {
            name: f"{card.address}-port{index}"
            for card in self._node.cards()
            for index, name in enumerate(DRIVERS[card.driver].port_names(card))
        }


def _reached(given, ports):
    return {key for name, key in ports.items() if name in given or key in given}


class Daemons(AsyncExitStack):
    """One daemon after another. ``serve`` takes flags, and runs one."""

    def __init__(self, serve):
        super().__init__()
        self._serve, self.current = serve, None

    async def kill(self):
        self.current.process.kill()
        await self.current.process.wait()
        await self.aclose()

    async def start(self, *flags):
        self.current = await self.enter_async_context(self._serve(*flags))
