"""Opening a card's device nodes for an operation, and making sure that nobody else has them."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from fpgaplugin.drivers.linux import sysfs, users, vfio
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.hardware import Port, Region


def _check_identity(name: str, folder: str, node: os.stat_result) -> None:
    """A rescan can give a node's name to another card. The sysfs path has the PCI address in it."""
    if group := vfio.group_behind(name):
        is_its_own = vfio.group_of(folder) == group
    else:
        number = f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}"
        is_its_own = sysfs.read(f"{folder}/dev") == number
    if not is_its_own:
        raise OperationError(
            f"the node {name} is not this card's, most likely because of a rescan; try again"
        )


@contextmanager
def opened(
    dev_root: Path, part: Port | Region, flags: int = 0, *, device: str | None = None
) -> Iterator[int]:
    """The part's first node, or that of a ``device`` whose folder is beneath the part's."""
    name, folder = (os.path.basename(device), device) if device else (part.nodes[0].name, part.path)
    path = dev_root / name
    try:
        _check_identity(name, folder, os.stat(path))  # first, since closing a port resets it
        node = os.open(path, os.O_RDWR | flags)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise InUse(part) from None
        denied = "; this takes root, and in a pod privilege" * isinstance(error, PermissionError)
        raise OperationError(f"cannot open {path}: {error.strerror}{denied}") from None
    try:
        _check_identity(name, folder, os.fstat(node))
        yield node
    finally:
        os.close(node)


def held(dev_root: Path, port: Port) -> AbstractContextManager[int]:
    """For a node whose driver honours ``O_EXCL``, or lets it be open only once."""
    return opened(dev_root, port, os.O_EXCL)


def require_closed(dev_root: Path, port: Port) -> None:
    """Search the processes, for a driver that lets in any number of them."""
    own = [dev_root / node.name for node in port.nodes if not node.shared]
    if users.of(own):
        raise InUse(port)
    if any(map(os.path.exists, own)) and not users.sees_every_process():
        raise OperationError(
            f"cannot tell whether a process has {port.name} open; "
            "this takes root, and in a pod hostPID"
        )


@contextmanager
def functions_held(dev_root: Path, functions: Iterable[Port]) -> Iterator[None]:
    """Keep everyone off these PCI functions as far as their drivers allow. It changes none.

    A VFIO group's node can be open only once, and is busy while any of its functions is in use.
    """
    with ExitStack() as stack:
        groups = set()
        for port in functions:
            first = port.nodes[0] if port.nodes else None
            group = vfio.group_behind(first.name) if first and first.present else None
            if group is None:
                require_closed(dev_root, port)
            elif group not in groups:
                groups.add(group)
                stack.enter_context(held(dev_root, port))
        yield
