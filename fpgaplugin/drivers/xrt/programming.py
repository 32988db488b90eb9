"""Loads an xclbin through the host's own XRT. All of it blocks.

The driver's ioctl differs by release, and wants tables that XRT's library makes from the xclbin. A
child process also takes the SIGBUS that a reset sends to all who have the card open.
"""

import errno
import os
import re
import signal
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from attrs import evolve, frozen

from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.linux import sysfs, users
from fpgaplugin.drivers.linux.host import Host, Outcome, script
from fpgaplugin.drivers.operations import Aftermath, Engine, InUse, OperationError, Rejected
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.drivers.xrt import functions, guards, models, occupancy, xclbin
from fpgaplugin.drivers.xrt.card import current_nodes
from fpgaplugin.hardware import Card, Port
from fpgaplugin.text import parse_id

# In seconds. The driver itself waits 50 s for the card, and much longer for a large Versal image.
TIME_LIMIT = 300.0
# The second is its name before XRT 2024.2.
_TOOLS = "xrt-smi", "xbutil"
_ALONE = Path(__file__).with_name("alone.py")
_SETTINGS = b"[Runtime]\nforce_program_xclbin=true\n"
# Before this, a forced load stops at the user function, and the card keeps its logic.
_FORCES_FROM = 2, 13
# All that XRT tells of the driver's answer is this line of its log.
_ERRNO = re.compile(r"\berr ?= ?-(\d{1,4})\b")
_IMAGE_FAULTS = {
    errno.EINVAL: "XRT's driver found it invalid; see dmesg",
    errno.EIO: "the download failed; see dmesg",
    errno.ETIMEDOUT: "the card did not finish starting it; see dmesg",
}
_OTHER_FAULTS = {
    errno.EOPNOTSUPP: "it was built for another shell",
    errno.EDEADLK: "the card is in a bad state, and needs a reset",
    errno.ETIMEDOUT: "the card's management side does not answer",
    errno.E2BIG: "too little host memory is set aside; see `xrt-smi configure --host-mem`",
    errno.EFAULT: "XRT's tools may be of another release than its driver",
}


class _Unsigned(Rejected):
    pass


@contextmanager
def _in_memory(*parts: bytes | memoryview) -> Iterator[int]:
    """A file that a program can read under any root, and that nobody can swap for another."""
    with open(os.memfd_create("xrt"), "wb") as file:
        file.writelines(parts)
        file.flush()
        yield file.fileno()


def _failure(port: Port, tool: str, outcome: Outcome) -> OperationError:
    found = _ERRNO.search(outcome.output)
    number = int(found[1]) if found else 0
    if number in (errno.EBUSY, errno.EPERM):  # a context, or a buffer in the card's memory
        return InUse(port)
    is_online = sysfs.number(f"{port.path}/dev_offline") == 0
    if outcome.status in (-signal.SIGBUS, 128 + signal.SIGBUS) and not is_online:
        return Rejected("the card was reset during the load, as it is when its firewall trips")
    if number == errno.EKEYREJECTED:
        return _Unsigned("it is not signed with a key that this host trusts")
    has_a_peer = functions.management_of(port.path) and functions.is_ready(port.path)
    if number in _IMAGE_FAULTS and (number != errno.ETIMEDOUT or has_a_peer):
        return Rejected(_IMAGE_FAULTS[number])
    if outcome.status is None:
        cause = f"it was killed, for want of memory or after {TIME_LIMIT:g} s"
    else:
        cause = _OTHER_FAULTS.get(number) or outcome.last_words or f"status {outcome.status}"
    return OperationError(f"{tool} could not program {port.name}: {cause}")


@frozen
class _XrtEngine(Engine):
    host: Host

    def hold(self, port: Port) -> AbstractContextManager[object]:
        # Nobody can be kept out. But the driver refuses to load under a context that comes later.
        nodes = guards.without_contexts(port).nodes
        if users.of(self.host.discovery.dev_root / node.name for node in nodes):
            raise InUse(port)
        return nullcontext()

    def program(self, port: Port, payload: memoryview) -> None:
        if occupancy.xclbin_uuid(port.path) == payload[xclbin.UUID_AT].hex():
            if guards.release(self.host.discovery) >= _FORCES_FROM and self._reloads(port, payload):
                return
            self._load_under_another_uuid(port, payload)
        self._load(port, payload)

    def _load_under_another_uuid(self, port: Port, payload: memoryview) -> None:
        """The driver skips a UUID that the card has, though two builds can share one."""
        place = xclbin.UUID_AT
        try:
            self._load(port, payload[: place.start], uuid.uuid4().bytes, payload[place.stop :])
        except _Unsigned:  # the signature covers the UUID
            raise OperationError(
                f"{port.name} has a signed xclbin with this UUID, which this XRT cannot be made "
                "to load again; reset the card"
            ) from None

    def _reloads(self, port: Port, payload: memoryview) -> bool:
        """XRT reports success even if it has ignored our settings, or the card has got busy."""
        before = occupancy.compute_units(port.path)
        self._load(port, payload)
        after = occupancy.compute_units(port.path)
        return bool(before or after) and before.isdisjoint(after)

    def _load(self, port: Port, *parts: bytes | memoryview) -> None:
        if not (nodes := current_nodes(port)):
            raise OperationError(f"cannot program {port.name}: it has no render node")
        alone = *script(_ALONE), str(Path(self.host.root or "/", "dev", nodes[0].name))
        with _in_memory(*parts) as image, _in_memory(_SETTINGS) as settings:
            # Some releases ignore the file for root, and others' wrappers drop the variable.
            variables = {
                "XRT_INI_PATH": f"/proc/self/fd/{settings}",
                "Runtime.force_program_xclbin": "true",
            }
            arguments = "program", "--device", port.name, "--user", f"/proc/self/fd/{image}"
            for tool in _TOOLS:
                outcome = self.host.run(
                    [tool, *arguments],
                    TIME_LIMIT,
                    variables=variables,
                    files=(image, settings),
                    prelude=alone,
                )
                if outcome.status == 0:
                    return
                if outcome.started:
                    raise _failure(port, tool, outcome)
        where = f"under {self.host.root}" if self.host.root else "here"
        raise OperationError(
            f"neither {' nor '.join(_TOOLS)} can be run {where} ({outcome.last_words}); install "
            "XRT on the node, and in a pod set host-root, as the chart's hostRoot=true does"
        )


def _unreadable(port: Port, name: str, number: int) -> OperationError:
    cause = "it is being reset, or has lost its driver"
    if number not in functions.GONE:
        cause = f"cannot read {name}: {os.strerror(number)}"
    return OperationError(f"{port.name} cannot be used: {cause}")


def _platform(port: Port) -> Platform:
    """As xocl decides, which goes by the user function's own copy of the ROM."""
    shell = sysfs.as_label(functions.attribute(port.path, functions.ROM, "VBNV"))
    timestamp = functions.attribute(port.path, functions.ROM, "timestamp")
    if isinstance(timestamp, int):
        raise _unreadable(port, "timestamp", timestamp)
    lines = sysfs.read(f"{port.path}/interface_uuids")
    if isinstance(lines, int) and lines not in (errno.EINVAL, errno.ENOENT):  # no device tree
        raise _unreadable(port, "interface_uuids", lines)
    is_rented = port.pci is not None and port.pci.vendor_id == models.AWS
    has_logic_uuid = sysfs.as_label(functions.attribute(port.path, functions.ROM, "uuid"))
    interfaces = map(parse_id, lines.split() if isinstance(lines, str) else ())
    return Platform(
        family=xclbin.AWS if is_rented else xclbin.ALVEO,
        interfaces=frozenset(filter(None, interfaces)),
        timestamp=None if is_rented or has_logic_uuid else sysfs.as_number(timestamp),
        name=shell,
    )


class XrtProgramming:
    def obstacle(self, card: Card) -> str | None:
        return None if card.ports else "it has no user function"

    def open(self, host: Host, card: Card) -> AbstractContextManager[Engine]:
        return nullcontext(_XrtEngine(host))

    def read_platform(self, discovery: Discovery, card: Card) -> Platform:
        first, *others = map(_platform, card.ports)
        if any(other != first for other in others):
            raise OperationError(f"the chips of {card.id} have different shells; flash both alike")
        return first

    def read_port(self, card: Card, port: Port) -> Port:
        if isinstance(loaded := occupancy.xclbin_uuid(port.path), int):
            raise _unreadable(port, "xclbinuuid", loaded)
        return evolve(port, function_id=loaded)

    def aftermath(self, port: str, region: str) -> Aftermath | None:
        if not os.path.exists(f"{port}/user_pf"):
            return None
        loaded = occupancy.xclbin_uuid(port)
        firewall = functions.attribute(functions.management_of(port), functions.FIREWALL, "status")
        if sysfs.as_number(firewall):
            return Aftermath(busy=True, failure="its AXI firewall tripped")
        return Aftermath(busy=True) if isinstance(loaded, int) else Aftermath(function_id=loaded)
