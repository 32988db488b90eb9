"""Who may start on a port as it is, and whose lease stands in the way of a cleaning. No I/O."""

from collections.abc import Collection

from fpgaplugin.config.cleaning import Between, Level
from fpgaplugin.hardware import Card
from fpgaplugin.node.lease import Lease, Wait
from fpgaplugin.node.upkeep.grounds import Grounds
from fpgaplugin.node.upkeep.ledger import Clean, Ledger, Occupant
from fpgaplugin.node.upkeep.routine import Plan

# With any other, its holder may have ended, and only its data be left.
_STILL_THERE = None, Wait.UNNAMED, Wait.FORGOTTEN


class Dirt:
    def __init__(self, grounds: Grounds, ledger: Ledger) -> None:
        self._grounds, self._ledger = grounds, ledger
        #: The numbers of the leases whose tenants are known not to have started.
        self.unstarted: set[int] = set()

    def cleaned(self, key: str) -> Clean | None:
        """If it has been cleaned well enough, and nobody has had it since."""
        mark, level = self._ledger[key], self._grounds.config.value.clean
        return mark if isinstance(mark, Clean) and mark.level.covers(level) else None

    def is_own(self, key: str, lease: Lease) -> bool:
        last = self._ledger.occupant(key)
        return last is not None and last.is_same(Occupant.of(lease))

    def is_occupied(self, key: str, *, surely: bool = False) -> bool:
        """Whether the tenant that made it dirty still has it."""
        leases = self._grounds.leases_on([key])
        return any(self.is_own(key, x) for x in leases if x.waiting in _STILL_THERE or not surely)

    def of_its_tenant(self, lease: Lease) -> list[Lease]:
        """It and its tenant's other leases, as far as that tenant has yet to start on them."""
        tenant = Occupant.of(lease)
        return [
            other
            for other in self._grounds.tenancy.leases
            if tenant.is_same(Occupant.of(other)) and not (other.watching or other.superseded)
            if not all(self.is_own(key, other) for key in other.ports)
        ]

    def can_wait(self, key: str) -> bool:
        """Whether the next tenant might be one for whom it need not be cleaned."""
        last = self._ledger.occupant(key)
        is_lenient = self._grounds.config.value.clean_between is Between.NAMESPACES
        return bool(is_lenient and last and last.namespace)

    def in_the_way(self, card: Card, keys: Collection[str], lease: Lease | None) -> list[str]:
        """The ports to clean before this lease's tenant, or a stranger, starts on these."""
        if lease and all(self.is_own(key, lease) for key in keys):
            return []
        found = [*keys]
        if self._grounds.config.value.clean is Level.WIPE:  # a neighbour's data is in its memory
            others = (port.key for port in card.ports if port.key not in keys)
            found += (key for key in others if not self.is_occupied(key, surely=bool(lease)))
        return [key for key in found if not (self.cleaned(key) or self._inherits(lease, key))]

    def holder(self, card: Card, plan: Plan) -> str | None:
        """Who would be harmed by this cleaning, in words that can reach another tenant."""
        for lease in self._grounds.leases_on(self.disturbed(card, plan)):
            has_begun = any(self.is_own(key, lease) for key in lease.ports)
            if has_begun or lease.number not in self.unstarted:
                if lease.name is None:
                    return "a lease whose record cannot be read may be on it"
                device = lease.name.device_id
                return f"{lease.as_rival} has {device}, which the cleaning would disturb"
        return None

    def disturbed(self, card: Card, plan: Plan) -> frozenset[str]:
        if plan.is_wide:
            return self._grounds.reach(card)
        if plan.blank:
            from fpgaplugin.drivers.workshop import disturbed_ports

            ports = [port for port in card.ports if port.key in plan.keys]
            return frozenset(disturbed_ports(self._grounds.cache.snapshot.inventory, card, ports))
        return plan.keys

    def _inherits(self, lease: Lease | None, key: str) -> bool:
        last = self._ledger.occupant(key)
        if lease is None or last is None:
            return False
        is_a_colleague = self.can_wait(key) and last.namespace == Occupant.of(lease).namespace
        return is_a_colleague or self.is_own(key, lease)
