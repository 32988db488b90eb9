"""Synthetic sysfs trees, as users write them."""

import asyncio

from fpgaplugin.cache import Discovery, Policy, scan


def write(root, files):
    """Bytes and text become files, and None a folder."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def discovery(root, **rules):
    return Discovery(sysfs_root=root / "sys", dev_root=root / "dev", **rules)


def look(root, *, temperature_limit=None, **policy):
    rules = discovery(root, temperature_limit=temperature_limit)
    return asyncio.run(scan(rules, Policy(**policy)))


def summary(offer):
    """Each device's reason, None if it is healthy, by resource. The withheld are under None."""
    found = {}
    for device in offer.devices():
        found.setdefault(device.resource, {})[device.id] = device.fault and device.fault.reason
    return found


def attribute(node, pattern):
    """The one file of a simulated node whose path ends like this."""
    (path,) = (node.sysfs / "devices").glob(f"**/{pattern}")
    return path
