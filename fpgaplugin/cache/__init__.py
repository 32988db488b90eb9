"""A node's FPGAs, kept current, for any program. docs/library.md is the guide.

    async with DeviceCache(policy=Policy(mode=Mode.AF)) as cache:
        async for diff in cache.diffs():
            for kind, resource in diff.changes():
                print(kind, resource.name, list(resource.devices))

The *inventory* is every card found. The *offer* is what a policy makes of it: resources and their
devices. A *diff* compares two offers. Nothing here knows gRPC, Kubernetes or Prometheus.
"""

from fpgaplugin.cache.device_cache import DeviceCache, Observer, Snapshot, scan
from fpgaplugin.cache.devices import Device
from fpgaplugin.cache.diff import Diff, compare
from fpgaplugin.cache.offer import Hold, Inventory, Offer, Resource
from fpgaplugin.cache.policy import Alias, Mode, Naming, Policy
from fpgaplugin.cache.sensors import CardReadings, Sensors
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
