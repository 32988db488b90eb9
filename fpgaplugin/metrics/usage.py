"""How long each namespace has had devices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from attrs import define

from fpgaplugin.cache import Offer
from fpgaplugin.metrics.exposition import Family, family, labels
from fpgaplugin.node.lease import Lease, Scheduler
from fpgaplugin.node.service import NodeService

# Namespaces come and go, and their series must not pile up.
_RETENTION = 24 * 3600.0


@define
class _Account:
    resource: str
    #: None until the holder is named. Its time is kept until then, and charged whole.
    namespace: str | None
    paid_until: float


def _namespace(lease: Lease) -> str | None:
    if lease.name and lease.name.claim:
        return lease.name.claim.partition("/")[0]
    if lease.scheduler is Scheduler.NOMAD:
        return ""
    return min(lease.holders).namespace if lease.holders else None


def _resource(lease: Lease, offer: Offer) -> str:
    assert lease.name
    if not lease.name.is_claimed:
        return lease.name.resource
    names = (d.resource for d in offer.devices() if not lease.ports.isdisjoint(d.ports))
    return next(filter(None, names), lease.name.resource)


class Ledger:
    """It counts as leases begin and end, so one that no scrape has seen is counted too."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        #: By the number of the lease.
        self._accounts: dict[int, _Account] = {}
        self._seconds: dict[tuple[str, str], float] = defaultdict(float)
        self._charged_at: dict[tuple[str, str], float] = {}

    async def follow(self, node: NodeService) -> None:
        async for leases in node.tenancy.current.follow():
            self.update(leases, node.cache.snapshot.offer)

    def update(self, leases: Iterable[Lease], offer: Offer) -> None:
        now = self._clock()
        # Admin access shares a device with its holder, and a command is no tenant.
        paying = {
            lease.number: lease
            for lease in leases
            if lease.name and lease.ports
            if not (lease.watching or lease.scheduler is Scheduler.COMMAND)
        }
        for number in self._accounts.keys() - paying.keys():
            self._charge(self._accounts.pop(number), now)
        for number, lease in paying.items():
            if number not in self._accounts:
                self._accounts[number] = _Account(_resource(lease, offer), None, now)
            account, namespace = self._accounts[number], _namespace(lease)
            if account.namespace not in (None, namespace):  # it has turned out to be another pod's
                self._charge(account, now)
            account.namespace = namespace

    def collect(self) -> Iterator[Family]:
        now = self._clock()
        for account in self._accounts.values():
            if account.namespace is not None:
                self._charge(account, now)
        for key in [key for key, at in self._charged_at.items() if at < now - _RETENTION]:
            del self._seconds[key], self._charged_at[key]
        yield family(
            "fpgaplugin_device_seconds",
            "The time for which devices have been held.",
            [
                (labels(holder_namespace=namespace or None, resource=resource), seconds)
                for (namespace, resource), seconds in self._seconds.items()
            ],
            "counter",
        )

    def _charge(self, account: _Account, now: float) -> None:
        key = account.namespace or "", account.resource
        self._seconds[key] += now - account.paid_until
        self._charged_at[key] = account.paid_until = now
