"""The names of resources, and of devices in claims."""

import base64
import hashlib
import re
from functools import lru_cache

from fpgaplugin.cache.policy import Naming

#: The DRA driver's name, which stands for the resource in a hold by a claim.
CLAIMED = "fpga.fpgaplugin.io"

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
# The kubelet checks a name with "requests." in front, against a limit of 253.
_DOMAIN_LIMIT = 253 - len("requests.")


def function_resource(naming: Naming, function_id: str, interface_id: str | None) -> str | None:
    """None if the naming needs an interface ID and there is none."""
    if naming is Naming.ID:
        return f"intel.com/fpga-{function_id}"
    if interface_id is None:
        return None
    both = base64.urlsafe_b64encode(bytes.fromhex(interface_id + function_id)).decode().rstrip("=")
    return f"fpga.intel.com/af-{interface_id[:3]}.{function_id[:3]}.{both}"


def place_resource(naming: Naming, interface_id: str, place: str) -> str:
    """For a function whose ID cannot be read, which is known by where it is in a shell."""
    prefix = "intel.com/fpga" if naming is Naming.ID else "fpga.intel.com/af"
    return f"{prefix}-{interface_id}-{place}"


def region_resource(naming: Naming, interface_id: str) -> str:
    prefix = "intel.com/fpga" if naming is Naming.ID else "fpga.intel.com/region"
    return f"{prefix}-{interface_id}"


@lru_cache(maxsize=16384)
def claimed_name(key: str) -> str:
    """What claims call the device with this key: a DNS label, such as fpga-0000-3b-00-0-port0."""
    name = "-".join(["fpga", *re.findall("[a-z0-9]+", key.lower())])
    if len(name) > 63:
        return f"{name[:46]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name


def objection_to(resource: str) -> str | None:
    """Why the kubelet would refuse this resource name, if it would."""
    domain, slash, name = resource.partition("/")
    if not slash:
        return "it needs a domain, as in example.com/name"
    if len(domain) > _DOMAIN_LIMIT or not _DOMAIN.fullmatch(domain):
        return "the part before the slash must be a domain name in lower case"
    if domain.endswith("kubernetes.io") or domain.startswith("requests."):
        return "Kubernetes keeps that domain for itself"
    if len(name) > 63 or not _NAME.fullmatch(name):
        return (
            "the part after the slash must be 1 to 63 letters, digits, dots, hyphens and "
            "underscores, with a letter or digit at each end"
        )
    return None
