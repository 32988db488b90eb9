"""A card's own memory, which its controllers zero when Linux's ``dfl-emif`` asks them to.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-bus-dfl-devices-emif
"""

import os
import re
import time

from fpgaplugin.drivers.intel import features
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.operations import OperationError

_READY = re.compile(r"inf\d+_init_done")
# In seconds. Memory is calibrated again after some resets.
_PATIENCE, _PAUSE = 5.0, 0.05


def _interfaces(*controllers: str) -> list[str]:
    """What the paths of each one's files begin with."""
    files = (path for controller in controllers for path in sysfs.matching(controller, _READY))
    return [path.removesuffix("_init_done") for path in files]


def _name(interface: str) -> str:
    return f"its memory interface {interface.rpartition('/inf')[2]}"


def why_no_clear(fme: str) -> str | None:
    if not (controllers := features.folders(fme, features.MEMORY)):
        return "its driver shows no memory controller, though the card may have memory"
    if not all(map(_interfaces, controllers)):
        return "its memory controller shows no interfaces; run `modprobe dfl_emif` (Linux 5.12 on)"
    for interface in _interfaces(*controllers):
        if not os.path.exists(f"{interface}_clear"):
            return "its memory controller is of a revision that cannot clear memory"
        if sysfs.number(f"{interface}_cal_fail") != 0:
            return f"{_name(interface)} has failed its calibration"
    return None


def _wait_until_ready(interface: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while sysfs.number(f"{interface}_init_done") != 1:
        if time.monotonic() > deadline:
            raise OperationError(f"{_name(interface)} is not ready, so it cannot be cleared")
        time.sleep(_PAUSE)


def clear(fme: str) -> str:
    """Zero every interface, and say how many there were."""
    interfaces = _interfaces(*features.folders(fme, features.MEMORY))
    for interface in interfaces:
        # The driver only waits for a busy bit to fall, which one that is not ready may never raise.
        _wait_until_ready(interface)
        try:
            sysfs.write(f"{interface}_clear", "1")
        except OSError as error:
            raise OperationError(f"{_name(interface)} was not cleared: {error.strerror}") from None
    if reason := why_no_clear(fme):  # the card may have gone, or failed, on the way
        raise OperationError(reason)
    return f"{len(interfaces)} memory interface{'s' * (len(interfaces) != 1)}"
