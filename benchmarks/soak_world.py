"""The random things that the soak does to a node, and what the kubelet should then see."""

import time

import grpc

from fpgaplugin.files import write_atomically
from fpgaplugin.sim import DRIVERS, NLB0, NLB3
from tests.support.uevents import inject

NOTHING = "0" * 32
FUNCTIONS = (NLB0, NLB3, "1" * 32, NOTHING)
#: Pods get only the OPAE cards, so that the others' health is never in doubt because of a hold.
SLOTS = ("opae",) * 3 + ("dfl",) * 6 + ("xrt",) * 3
KEEPS_ITS_NAME = {None, "slow-link", "hot", "fatal", "no-node"}
USABLE = {None, "slow-link"}
ALIAS = "example.com/nlb3"
SHELL = "soak_shell"


class World:
    def __init__(self, node, kubelet, config, chance):
        self.node, self.kubelet, self.config, self.chance = node, kubelet, config, chance
        self.cards = {}  # PCI address by slot
        self.aliased = self.ignoring = False
        #: The resource under which a pod has each port, and since when.
        self.held = {}
        self.violations = []
        kubelet.on_list = self._check_list

    async def reset(self):
        """Back to a full node of sound cards, with no pod and an empty config."""
        for slot in [*self.cards]:
            self.node.unplug(self.cards.pop(slot))
        for slot in range(len(SLOTS)):
            self._plug(slot, NLB0, ports=1)
        self.kubelet.containers.clear()
        self.held.clear()
        self._configure(aliased=False, ignoring=False)

    def _plug(self, slot, function, ports):
        kind = {"shell": SHELL} if SLOTS[slot] == "xrt" else {"function": function, "ports": ports}
        self.cards[slot] = self.node.plug(SLOTS[slot], slot=slot, **kind)

    def _configure(self, *, aliased, ignoring):
        self.aliased, self.ignoring = aliased, ignoring
        text = f"aliases: {{name: {ALIAS}, function: {NLB3}}}\n" * aliased
        write_atomically(self.config, (text + "ignore: dfl-port.0\n" * ignoring).encode())

    def _some_card(self, *drivers):
        slots = [slot for slot in sorted(self.cards) if not drivers or SLOTS[slot] in drivers]
        return self.chance.choice(slots) if slots else None

    async def plug_or_unplug(self):
        slot = self.chance.randrange(len(SLOTS))
        if slot not in self.cards:
            self._plug(slot, self.chance.choice(FUNCTIONS), self.chance.randint(1, 2))
        elif self.chance.random() < 0.5:
            self.node.unplug(self.cards.pop(slot))

    async def reprogram(self):
        if (slot := self._some_card("dfl", "opae")) is not None:
            port = self.chance.choice(self.node.ports(self.cards[slot]))
            self.node.program(port, self.chance.choice(FUNCTIONS))

    async def fault_or_heal(self):
        if (slot := self._some_card()) is not None:
            fault = self.chance.choice(sorted(DRIVERS[SLOTS[slot]].faults - {"hung"}))
            self.node.fault(self.cards[slot], fault if self.chance.random() < 0.3 else None)

    async def hang_briefly(self):
        if (slot := self._some_card()) is not None:
            self.node.fault(self.cards[slot], "hung")
            await self.allocate()
            self.node.heal(self.cards[slot])

    async def reload(self):
        self._configure(aliased=self.chance.random() < 0.5, ignoring=self.chance.random() < 0.2)

    async def restart_the_kubelet(self):
        await self.kubelet.restart()

    async def flood(self):
        inject("/devices/virtual/net/veth0", "net", times=500)

    async def allocate(self):
        """Asks as a kubelet would, from its latest list, which may be out of date."""
        listed = [
            (resource, device)
            for resource, devices in sorted(self.kubelet.view.items())
            for device in devices
            if device.startswith("intel-fpga-port")
        ]
        # Drawn in any case, so that the seed alone decides what is done to the node.
        pick, release = self.chance.random(), self.chance.random() < 0.02
        if not listed:
            return
        resource, device = listed[int(pick * len(listed))]
        if device in self.held and release:
            del self.held[device], self.kubelet.containers["default", device, "main"]
        elif device not in self.held or self.held[device][0] != resource:
            try:
                await self.kubelet.allocate(resource, device)
            except (grpc.aio.AioRpcError, ConnectionError):
                return
            if device in self.held:
                self.violations.append(f"{device} granted as {resource}; {self.held[device]}")
            self.kubelet.containers["default", device, "main"] = resource, [device]
            self.held[device] = resource, time.monotonic()

    def _check_list(self, resource, listed):
        for device in listed.devices:
            name, since = self.held.get(device.id, (resource, 0))
            # A list that was sent just before the Allocate may arrive just after it.
            if name != resource and device.health == "Healthy" and time.monotonic() > since + 1:
                self.violations.append(f"{device.id} is Healthy as {resource}, held as {name}")

    def disagreements(self, *, at_rest=False):
        """How the kubelet's view differs from the truth. ``at_rest``: no hold may linger."""
        seen = {}
        for resource, devices in self.kubelet.view.items():
            for device, health in devices.items():
                seen.setdefault(device, []).append((resource, health))
        for card in self.node.cards():
            for index, port in enumerate(DRIVERS[card.driver].port_names(card)):
                found = seen.pop(port, [])
                if not self._is_right(card, index, port, found, at_rest):
                    yield f"{port} (fault {card.fault}, {card.functions}) is listed as {found}"
        yield from (f"{device} does not exist, but is listed as {seen[device]}" for device in seen)

    def _is_right(self, card, index, port, found, at_rest):
        fault = None if card.fault == "busy" and index else card.fault
        if self.ignoring and port == "dfl-port.0":
            return not found
        if fault not in KEEPS_ITS_NAME:  # its name is whichever the daemon happened to see last
            return len(found) <= 1 and all(health == "Unhealthy" for _, health in found)
        function = card.functions[index]
        if function == NOTHING:
            return not found
        resource = ALIAS if self.aliased and function == NLB3 else f"intel.com/fpga-{function}"
        if card.driver == "xrt":
            resource = f"amd.com/{SHELL}-0"
        if fault not in USABLE or self.held.get(port, (resource,))[0] != resource:
            return found == [(resource, "Unhealthy")]
        may_linger = card.driver == "opae" and not at_rest
        return found == [(resource, "Healthy")] or (
            may_linger and found == [(resource, "Unhealthy")]
        )
