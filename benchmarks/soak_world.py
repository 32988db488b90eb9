"""The random things that the soak does to a node, and what the kubelet should then see."""

from fpgaplugin.files import write_atomically
from fpgaplugin.sim import DRIVERS, NLB0, NLB3
from tests.support.tenants import TROUBLES, Tenants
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
        self.tenants = Tenants(node, kubelet)

    async def reset(self):
        """Back to a full node of sound cards, with no pod and an empty config."""
        for slot in [*self.cards]:
            self.node.unplug(self.cards.pop(slot))
        for slot in range(len(SLOTS)):
            self._plug(slot, NLB0, ports=1)
        self.tenants.recover()
        self.tenants.release(*self.tenants.grants)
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
        await self.tenants.restart_the_kubelet(self.chance.choice([None, *TROUBLES]))

    async def recover(self):
        self.tenants.recover()

    async def renumber(self):
        """The pods' cards all go, and come back in another order."""
        cards = [card for card in self.node.cards() if card.driver == "opae"]
        for card in cards:
            self.node.unplug(self.cards.pop(card.slot))
        for card in self.chance.sample(cards, len(cards)):
            self._plug(card.slot, card.functions[0], len(card.functions))

    async def flood(self):
        inject("/devices/virtual/net/veth0", "net", times=500)

    async def allocate(self):
        """Asks as a kubelet would, from its latest list, which may be out of date."""
        free = [each for each in self.tenants.free() if each[1].startswith("intel-fpga-port")]
        # Drawn in any case, so that the seed alone decides what is done to the node.
        pick, init = self.chance.random(), self.chance.random() < 0.3
        if free and self.kubelet.pods.synced:
            await self.tenants.admit(*free[int(pick * len(free))], init=init)

    async def release(self):
        pick, held = self.chance.random(), [*self.tenants.grants]
        if held:
            self.tenants.release(held[int(pick * len(held))])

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
        if function == NOTHING and card.driver != "xrt":
            return not found
        resource = ALIAS if self.aliased and function == NLB3 else f"intel.com/fpga-{function}"
        if card.driver == "xrt":
            resource = f"amd.com/{SHELL}-0"
        if fault not in USABLE:
            return found == [(resource, "Unhealthy")]
        may_be_held = card.driver == "opae" and not at_rest
        return found == [(resource, "Healthy")] or (
            may_be_held and found == [(resource, "Unhealthy")]
        )
