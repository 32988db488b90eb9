"""A node's FPGAs, kept current, for any program. docs/library.md is the guide.

    async with DeviceCache(policy=Policy(mode=Mode.AF)) as cache:
        async for diff in cache.diffs():
            for kind, resource in diff.changes():
                print(kind, resource.name, list(resource.devices))

The *inventory* is every card found. The *offer* is what a policy makes of it: resources and their
devices. A *diff* compares two offers. Nothing here knows gRPC, Kubernetes or Prometheus.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fpgaplugin.cache.policy import Alias, Mode, Naming, Policy
from fpgaplugin.drivers import CableRule, CardRule, Discovery
from fpgaplugin.hardware import (
    Cable,
    Card,
    Fault,
    Kind,
    Node,
    Pairing,
    PciFunction,
    Port,
    Quantity,
    Reading,
    Reason,
    Region,
    SensorRule,
    SetAside,
)

if TYPE_CHECKING:
    from fpgaplugin.cache.device_cache import DeviceCache, Observer, Snapshot, scan
    from fpgaplugin.cache.devices import Device
    from fpgaplugin.cache.diff import Diff, compare
    from fpgaplugin.cache.offer import Hold, Inventory, Offer, Resource
    from fpgaplugin.cache.sensors import CardReadings, Sensors
else:

    def __getattr__(name):
        """These load on first use, since a command that asks the daemon needs only the settings."""
        for module in ("devices", "offer", "diff", "sensors", "device_cache"):
            if name in __all__ and hasattr(found := import_module(f"{__name__}.{module}"), name):
                globals()[name] = getattr(found, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Alias",
    "Cable",
    "CableRule",
    "Card",
    "CardReadings",
    "CardRule",
    "Device",
    "DeviceCache",
    "Diff",
    "Discovery",
    "Fault",
    "Hold",
    "Inventory",
    "Kind",
    "Mode",
    "Naming",
    "Node",
    "Observer",
    "Offer",
    "Pairing",
    "PciFunction",
    "Policy",
    "Port",
    "Quantity",
    "Reading",
    "Reason",
    "Region",
    "Resource",
    "SensorRule",
    "Sensors",
    "SetAside",
    "Snapshot",
    "compare",
    "scan",
]
