"""Series that describe the devices. They are made at each scrape, so they go when a device does."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fpgaplugin.cache import Device, Inventory, Offer
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.cache.offer import cordon_on
from fpgaplugin.metrics.exposition import Family, Labels, family, labels
from fpgaplugin.node.lease import Holder
from fpgaplugin.node.status import Status
from fpgaplugin.state.cards import CardState


def labels_of(device: Device, **more: object) -> Labels:
    return labels(card=device.card, device=device.id, resource=device.resource, **more)


def _description(device: Device, inventory: Inventory) -> Labels:
    # In the region modes the function is no part of the device, but is still worth seeing.
    ports = ports_of(device, inventory[device.card])
    return labels_of(
        device,
        driver=device.driver,
        vendor=device.vendor,
        model=device.model,
        pci_address=device.pci and device.pci.address,
        numa_node=device.pci and device.pci.numa_node,
        interface_id=device.interface_id,
        function_id=",".join([port.function_id for port in ports if port.function_id]) or None,
        shell=device.shell,
    )


def device_families(
    inventory: Inventory, offer: Offer, holders: Mapping[str, frozenset[Holder]]
) -> Iterator[Family]:
    devices = list(offer.devices())
    counts = Counter((device.resource, device.healthy) for device in devices)
    yield family(
        "fpgaplugin_devices",
        "Devices offered.",
        (
            (labels(resource=resource, health=health), counts[resource, healthy])
            for resource in offer.resources
            for health, healthy in (("healthy", True), ("unhealthy", False))
        ),
    )
    yield family(
        "fpgaplugin_device_info",
        "What each device is. One that is not offered has no resource.",
        ((_description(device, inventory), 1) for device in devices),
    )
    yield family(
        "fpgaplugin_device_healthy",
        "1 if a workload could use the device now; otherwise 0, with the reason.",
        ((labels_of(d, reason=d.fault and d.fault.reason), d.healthy) for d in devices),
    )
    # Prometheus gives `namespace`, `pod` and `container` the values of the scraped pod.
    yield family(
        "fpgaplugin_device_holder",
        "The containers that have the device.",
        (
            (
                labels_of(
                    device,
                    holder_namespace=holder.namespace,
                    holder_pod=holder.pod,
                    holder_container=holder.container,
                ),
                1,
            )
            for device in devices
            for port in device.ports
            for holder in sorted(holders.get(port, ()))
        ),
    )


def design_family(node: Status) -> Family:
    return family(
        "fpgaplugin_device_loaded_info",
        "What is loaded on the device. The hash is known only of what the plugin loaded.",
        (
            (labels_of(device, function_id=it.function_id, name=it.name, sha256=it.sha256), 1)
            for device in node.offer.devices()
            for it in filter(None, node.loaded(device))
        ),
    )


def lifecycle_families(node: Status) -> Iterator[Family]:
    yield family(
        "fpgaplugin_device_stage",
        "Where the device is in its lifecycle, and whether it has been reset or wiped.",
        (
            (labels_of(device, stage=condition.stage, cleaned=condition.cleaned), 1)
            for device in node.offer.devices()
            if (condition := node.upkeep.get(device.key))
        ),
    )
    yield family(
        "fpgaplugin_card_given_up",
        "1 for a card that recovery could not revive, with what was wrong and what was tried.",
        ((labels(card=card, story=story), 1) for card, story in node.given_up.items()),
    )


def card_families(inventory: Inventory, state: CardState) -> Iterator[Family]:
    missing = state.missing(inventory)
    yield family(
        "fpgaplugin_card_present",
        "1 for a card that is here, 0 for one that was seen on this node and is gone.",
        [
            *((labels(card=card.id, model=card.model), 1) for card in inventory.values()),
            *((labels(card=card.id, model=card.model), 0) for card in missing),
        ],
    )
    names = state.cordoned_names()
    here = [card for card in inventory.values() if names and cordon_on(card, names)]
    away = [
        key for key, cordon in state.cordons.items() if not any(map(cordon.identity.fits, here))
    ]
    yield family(
        "fpgaplugin_card_cordoned",
        "The cards that an operator has taken out of service.",
        ((labels(card=card), 1) for card in [*away, *(card.id for card in here)]),
    )


def activity_families(node: Status) -> Iterator[Family]:
    known = [
        (device, activity)
        for device in node.offer.devices()
        if (taken := node.readings.get(device.card)) and (activity := taken.activity)
    ]
    yield family(
        "fpgaplugin_device_in_use",
        "For a held device whose driver can tell: 1 if a process has a context on it.",
        ((labels_of(device), its.is_in_use) for device, its in known if node.leases_on(device)),
    )
    yield family(
        "fpgaplugin_device_kernel_runs",
        "Runs of the compute units of the design that is loaded.",
        ((labels_of(device), its.runs) for device, its in known if its.runs is not None),
        "counter",
    )
