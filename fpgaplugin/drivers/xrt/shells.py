"""A card's shell: the resource that it makes, and whether it can run an xclbin."""

import os
import re

from attrs import frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.xrt import cures, functions
from fpgaplugin.hardware import Fault, Reason
from fpgaplugin.text import quoted

U30 = "amd.com/ama_u30"

# Wider than a resource's name may be, since an alias can stand in for a name that is merely odd.
_NAME = re.compile(r"[\w.:+ -]+", re.ASCII)
_TIMESTAMP = re.compile(r"[0-9]{1,20}")
# A whole shell has its DMA engine, or `nodma`, before `base`. The U30's is the exception.
_BASE = re.compile(r"[^_]+_(?!u30_)(?P<board>[^_]+)_gen\d+x\d+_base(_\d+)*")
_TWO_STAGE_BOARDS = ("u200", "u250")
_DMA = re.compile(r"dma\..+")


@frozen
class Shell:
    name: str | None
    timestamp: str | None = None
    resource: str | None = None
    fault: Fault | None = None


def has_dma(user: str) -> bool:
    return bool(sysfs.matching(user, _DMA))


def _lacks_second_stage(user: str, name: str) -> bool:
    """The base of a two-stage shell is ready by every flag. Loading the rest renames the shell."""
    base = _BASE.fullmatch(name)
    return bool(base and (base["board"] in _TWO_STAGE_BOARDS or not has_dma(user)))


def read(user: str) -> Shell:
    texts = [functions.attribute(user, functions.ROM, file) for file in ("VBNV", "timestamp")]
    name, timestamp = map(sysfs.as_label, texts)
    if any(text in functions.GONE for text in texts):  # as in the middle of a bind or a reset
        return Shell(name, fault=Fault(Reason.INCOMPLETE, "its shell has no name yet"))
    if not (name and timestamp and _NAME.fullmatch(name) and _TIMESTAMP.fullmatch(timestamp)):
        detail = f"its shell's name and timestamp read {quoted(name or '')} and "
        return Shell(name, fault=Fault(Reason.BAD_ID, detail + quoted(timestamp or "")))
    fault = None
    if _lacks_second_stage(user, name):
        management = os.path.basename(functions.sibling(user) or "ADDRESS-ON-THE-HOST")
        detail = "only the base of its two-stage shell is loaded, which runs no xclbin"
        fault = Fault(Reason.INCOMPLETE, detail, cure=cures.load_shell(management), is_routine=True)
    resource = U30 if "xilinx_u30" in name else f"amd.com/{name}-{timestamp}"
    return Shell(name, timestamp, resource, fault)
