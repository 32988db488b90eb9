"""Resets and wipes an Alveo. All of it blocks.

Both go straight to the driver: `xrt-smi reset` has no time limit and reports success after a
failure, and XRT has no wipe.
"""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from fpgaplugin.drivers.linux import users
from fpgaplugin.drivers.linux.host import Host, script
from fpgaplugin.drivers.linux.nodes import require_closed
from fpgaplugin.drivers.operations import InUse, OperationError, Upkeep
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.xrt import banks, functions, guards, models, occupancy, resets, shells
from fpgaplugin.drivers.xrt.card import current_nodes
from fpgaplugin.hardware import Card, Port

# In seconds. A card that has a processor takes 50 s to reset.
RESET_LIMIT, WIPE_LIMIT = 120.0, 600.0
_PAUSE = 0.25
_PROGRAM = Path(__file__).with_name("ioctls.py")
_ICAP = re.compile(r"icap\..+")


def _requests(release: tuple[int, int]) -> tuple[int, int, int] | None:
    """HOT_RESET, PREAD_UNMGD and PWRITE_UNMGD. One release's numbers do other things in another."""
    if (2, 8) <= release < (2, 15):
        return 0x6450, 0xC020644A, 0xC020644B
    return (0x6455, 0xC020644E, 0xC020644F) if (2, 15) <= release < (3, 0) else None


def _incarnation(port: Port) -> int | None:
    """A reset takes the user function's attributes away, and makes them anew."""
    with suppress(OSError):
        return os.stat(f"{port.path}/ready").st_ino
    return None


class XrtUpkeep(Upkeep):
    renumbers = wipes_through_blank = True

    def __init__(self, host: Host, card: Card) -> None:
        self._host, self._discovery, self._card = host, host.discovery, card

    def require_unused(self, ports: Sequence[Port]) -> None:
        region, dev = self._card.region, self._discovery.dev_root
        for port in self._card.ports:  # a U30's chips go down together
            require_closed(dev, guards.without_contexts(port))
        if region and users.of(dev / node.name for node in region.nodes):  # it may be flashing
            raise InUse(region)

    def _unknown_driver(self) -> str | None:
        if _requests(guards.release(self._discovery)) is None:
            return "its driver is not from XRT 2.8 or a later 2.x, so its ioctls are not known"
        return None

    def why_no_reset(self, ports: Sequence[Port]) -> str | None:
        if self._card.pci and self._card.pci.vendor_id == models.AWS:
            return "on AWS, XRT's reset reports success and does nothing"
        return self._unknown_driver() if self._card.ports else "it has no user function"

    def reset(self, ports: Sequence[Port]) -> None:
        if reason := self.why_no_reset(ports):
            raise OperationError(reason)
        # xocl takes both chips of a U30 down together, even where xclmgmt then resets only one.
        for port in self._card.ports:
            self._reset(port)

    def _reset(self, port: Port) -> None:
        management = functions.management_of(port.path)
        incarnation, requests = _incarnation(port), resets.requested(management)
        self._ask_driver("reset", port, None, RESET_LIMIT)
        deadline = time.monotonic() + RESET_LIMIT
        watches = {chip: resets.Resets() for chip in self._card.ports}
        while True:
            problems = [self._problem(chip, watch) for chip, watch in watches.items()]
            problems += ["it has not begun"] * (_incarnation(port) == incarnation)
            if (problem := next(filter(None, problems), None)) is None:
                break
            if time.monotonic() > deadline:
                raise OperationError(
                    f"the reset of {port.name} is not over after {RESET_LIMIT:g} s: {problem}"
                )
            time.sleep(_PAUSE)
        # xocl comes back just the same if its request was lost.
        if requests is not None and resets.requested(management) == requests:
            raise OperationError(f"xclmgmt was never asked to reset {port.name}; see dmesg")

    def _problem(self, port: Port, watch: resets.Resets) -> str | None:
        probe = Probe(self._discovery)
        if fault := watch.judge(probe, port.path, functions.management_of(port.path)):
            return fault.detail
        nodes = current_nodes(port)
        return None if nodes and probe.node(nodes[0].name).present else "it has no render node"

    def why_no_wipe(self) -> str | None:
        card = self._card
        if card.model not in banks.CAPACITIES or len(card.ports) != 1:
            return f"it is not known how to reach all the memory of this model ({card.model})"
        if "nodma" in (card.shell or "") or not shells.has_dma(card.path):
            return "its shell has no DMA engine"
        return self._unknown_driver()

    def wipe(self) -> str:
        if reason := self.why_no_wipe():
            raise OperationError(reason)
        (port,), capacity = self._card.ports, banks.CAPACITIES[self._card.model or ""]
        if not isinstance(occupancy.xclbin_uuid(port.path), str):
            raise OperationError(
                f"{port.name} has no xclbin, and its memory can be reached only through one"
            )
        path = functions.file_of(port.path, _ICAP, "mem_topology")
        try:
            reached = banks.to_wipe(Path(path).read_bytes() if path else b"", capacity)
        except OSError as error:
            raise OperationError(f"cannot read {port.name}'s banks: {error.strerror}") from None
        self._ask_driver("wipe", port, [(bank.start, bank.size) for bank in reached], WIPE_LIMIT)
        return f"{capacity // banks.GIB} GiB in {len(reached)} banks"

    def _ask_driver(
        self, verb: str, port: Port, ranges: list[tuple[int, int]] | None, seconds: float
    ) -> None:
        if not (nodes := current_nodes(port)):
            raise OperationError(f"cannot {verb} {port.name}: it has no render node")
        keywords = {
            "node": str(self._discovery.dev_root / nodes[0].name),
            "folder": f"{port.path}/drm/{os.path.basename(nodes[0].name)}",
            "requests": _requests(guards.release(self._discovery)),
            "banks": ranges,
        }
        command = [*script(_PROGRAM), json.dumps(keywords)]
        outcome = evolve(self._host, root=None).run(command, seconds)
        if outcome.status is None:
            raise OperationError(f"cannot {verb} {port.name}: no answer within {seconds:g} s")
        if outcome.status:
            cause = outcome.last_words or f"status {outcome.status}"
            raise OperationError(f"cannot {verb} {port.name}: {cause}")
