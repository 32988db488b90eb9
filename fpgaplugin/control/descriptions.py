"""Devices as people and programs are shown them."""

from fpgaplugin.cache import Device, Fault
from fpgaplugin.node.grant import container_path


def health(device: Device) -> tuple[str, str]:
    """In words, and as a colour."""
    if device.fault is None:
        return "Healthy", "green"
    reasons = ", ".join(fault.reason for fault in (device.fault, device.masked) if fault)
    if device.resource:
        return f"Unhealthy ({reasons})", "red"
    return f"not offered ({reasons})", "yellow"


def describe_fault(fault: Fault | None) -> dict[str, object]:
    return {
        "healthy": fault is None,
        "reason": fault and fault.reason,
        "detail": fault and fault.detail,
    }


def describe(device: Device) -> dict[str, object]:
    """A device in ``-o json``."""
    return {
        "id": device.id,
        "card": device.card,
        "resource": device.resource,
        **describe_fault(device.fault),
        "masked_reason": device.masked and device.masked.reason,
        "masked_detail": device.masked and device.masked.detail,
        "driver": device.driver,
        "vendor": device.vendor,
        "model": device.model,
        "serial": device.serial,
        "pci_address": device.pci and device.pci.address,
        "numa_node": device.pci and device.pci.numa_node,
        "interface_id": device.interface_id,
        "function_id": device.function_id,
        "shell": device.shell,
        "timestamp": device.timestamp,
        "nodes": [container_path(node.name) for node in device.nodes],
    }
