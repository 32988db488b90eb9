"""What ``run`` and the Slurm commands send to the daemon, and get back."""

import re

from attrs import frozen

#: Slurm's name for the generic resource.
NAME = "fpga"


@frozen(kw_only=True)
class Wish:
    #: A glob for a resource's name, with or without its domain.
    resource: str | None = None
    function: str | None = None
    count: int = 1
    wait: bool = False


@frozen(kw_only=True)
class Progress:
    """Either why the command has to wait, or the variables with which it can start."""

    waiting: str | None = None
    variables: dict[str, str] | None = None


@frozen
class Gres:
    """One device as Slurm knows it."""

    #: Empty if ``gres.conf`` gives none.
    type: str
    files: tuple[str, ...]


@frozen(kw_only=True)
class Stock:
    """What Slurm is to be told of a node."""

    #: Those of one type are together.
    gres: tuple[Gres, ...]
    #: Of the same devices, in the same order. A renumbering changes none.
    keys: tuple[str, ...]
    features: tuple[str, ...]
    #: Why each other device is not among them.
    left_out: tuple[str, ...]


def slurm_name(text: str) -> str:
    """Text as a type or a feature, in which Slurm would take most punctuation for an operator."""
    return re.sub(r"[^a-z0-9_.-]+", "_", text.lower()).strip("_")


def gres_type(resource: str) -> str:
    name = slurm_name(resource.rpartition("/")[2])
    return name if name[:1].isalpha() else f"fpga_{name}"  # or it could be read as a count
