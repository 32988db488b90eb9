"""A port's user clocks, by whichever of three ways its driver offers.

- ``userclk/frequency`` is made by Intel's own drivers for an IOPLL, and takes all its settings.
- Linux's driver leaves an IOPLL's registers to user space, through UIO.
- Both show an Arria 10's registers as four ``userclk_freq*`` files.
"""

import errno
import glob
import math
import mmap
import os
import re
from collections.abc import Callable
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.images import Clocks
from fpgaplugin.drivers.intel import clock_bridge, features, pll
from fpgaplugin.drivers.intel.clock_bridge import Bridge
from fpgaplugin.drivers.linux import nodes, sysfs
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Port

_UIO = re.compile(r"uio\d+")
_KILOHERTZ = re.compile(r"(\d{1,7}) (\d{1,7})")
# An IOPLL comes within 1.2 % of any frequency, and a real counter has read 0.3 % low.
_TOLERANCE = 0.02

#: The high and the low clock as the card has counted them, in MHz.
_Measured = tuple[float, float]


@frozen
class _RegisterFiles:
    port: str

    def _path(self, number: int) -> str:
        name = {
            clock_bridge.COMMAND: "cmd",
            clock_bridge.COUNTER_COMMAND: "cntrcmd",
            clock_bridge.STATUS: "sts",
            clock_bridge.COUNTER: "cntrsts",
        }[number]
        return f"{self.port}/userclk_freq{name}"

    def __getitem__(self, number: int) -> int:
        if (value := sysfs.number(self._path(number), 16)) is None:
            raise OperationError(f"{os.path.basename(self._path(number))} cannot be read")
        return value

    def __setitem__(self, number: int, value: int) -> None:
        sysfs.write(self._path(number), f"{value:#x}")


def _require_within(possible: range, clock: str, wanted: int) -> None:
    if wanted not in possible:
        raise OperationError(f"its {clock} clock runs at {possible[0]} to {possible[-1]} MHz")


def _set_iopll(revision: int, clocks: Clocks, apply: Callable[[pll.Dividers], None]) -> None:
    if (iopll := pll.IOPLLS.get(revision)) is None:
        raise OperationError(f"its PLL is of revision {revision}, which is not supported")
    _require_within(iopll.range, "low", clocks.low)
    # It can fail to settle after a leap from one end of its range to the other.
    for low in dict.fromkeys((iopll.range[-1] // 4, clocks.low)):
        apply(iopll.dividers(low))


def _through_driver(folder: str, clocks: Clocks) -> _Measured:
    path = f"{folder}/userclk/frequency"
    revision = sysfs.number(f"{folder}/feature_rev") or 0
    _set_iopll(revision, clocks, lambda dividers: sysfs.write(path, dividers.packed()))
    if not (counted := _KILOHERTZ.fullmatch(sysfs.label(path) or "")):
        raise OperationError("its driver cannot count them, so they may not be running")
    return int(counted[2]) / 1000, int(counted[1]) / 1000


def _through_uio(dev_root: Path, port: Port, feature: str, clocks: Clocks) -> _Measured:
    if not (found := sysfs.matching(f"{feature}/uio", _UIO)):
        raise OperationError("they have no driver; run `modprobe uio_dfl`")
    uio = found[0]
    offset = sysfs.number(f"{uio}/maps/map0/offset", 16) or 0
    with (
        nodes.opened(dev_root, port, device=uio) as node,
        mmap.mmap(node, offset + 8 * (clock_bridge.COUNTER + 1)) as page,
        memoryview(page)[offset:].cast("Q") as registers,
    ):
        bridge = Bridge(registers)
        _set_iopll(registers[0] >> 12 & 0xF, clocks, bridge.set_iopll)
        return bridge.measure()


def _through_files(port: str, clocks: Clocks) -> _Measured:
    _require_within(pll.FRACTIONAL_RANGE, "high", clocks.high)
    bridge = Bridge(_RegisterFiles(port))
    bridge.set_fractional(pll.fractional(clocks.high))
    return bridge.measure()


def _set(dev_root: Path, port: Port, clocks: Clocks) -> _Measured:
    if driven := glob.glob("*/userclk/frequency", root_dir=port.path):
        return _through_driver(f"{port.path}/{driven[0].partition('/')[0]}", clocks)
    if bare := features.folders(port.path, features.USER_CLOCK):
        return _through_uio(dev_root, port, bare[0], clocks)
    if os.path.exists(f"{port.path}/userclk_freqcmd"):
        return _through_files(port.path, clocks)
    raise OperationError("its driver shows no user clocks")


def set_to(dev_root: Path, port: Port, clocks: Clocks) -> None:
    """It returns only if the card has counted both clocks to be right."""
    try:
        high, low = _set(dev_root, port, clocks)
    except OSError as error:
        cure = "; mount /sys writable" * (error.errno == errno.EROFS)
        raise OperationError(f"its driver refused: {error.strerror}{cure}") from None
    for counted, wanted in (high, clocks.high), (low, clocks.low):
        # A GBS's figures have been cut to whole numbers.
        if not math.isclose(counted, wanted, rel_tol=_TOLERANCE, abs_tol=1):
            raise OperationError(f"they run at {high:g} and {low:g} MHz")
