"""The four registers through which a port's PLL is set and its clocks are counted."""

import time
from collections.abc import Callable
from typing import Protocol

from attrs import frozen

from fpgaplugin.drivers.intel import pll
from fpgaplugin.drivers.operations import OperationError

COMMAND, COUNTER_COMMAND, STATUS, COUNTER = 1, 2, 3, 4

_WRITE, _RUNNING, _RESET_MANAGEMENT, _RESET_PLL = 1 << 44, 1 << 52, 1 << 56, 1 << 57
_LOCKED, _CALIBRATING = 1 << 60, 1 << 61
# In seconds.
_PATIENCE, _SETTLING, _COUNTING = 1.0, 0.001, 0.01

# An Arria 10's PLL. The two identities are those with a 100 MHz reference.
_FRACTIONAL_VERSION, _IDENTITY, _KNOWN_IDENTITIES = 3, 0x200, (5, 6)
_BUS_OWNER, _CALIBRATION, _POWER = 0x000, 0x100, 0x2E0
# An IOPLL.
_REQUEST_CALIBRATION, _ENABLE_CALIBRATION = 0x149, 0x14A


class Registers(Protocol):
    """Of 64 bits each, by their number."""

    def __getitem__(self, number: int, /) -> int: ...

    def __setitem__(self, number: int, value: int, /) -> None: ...


def _sequence(status: int) -> int:
    return status >> 48 & 3


@frozen
class Bridge:
    registers: Registers

    def _wait(self, is_done: Callable[[int], object], otherwise: str) -> int:
        deadline = time.monotonic() + _PATIENCE
        while True:
            is_late = time.monotonic() > deadline  # first, so that the last look is after it
            if is_done(status := self.registers[STATUS]):
                return status
            if is_late:
                raise OperationError(f"its PLL {otherwise}")
            time.sleep(_SETTLING)

    def _ask(self, address: int, request: int = 0) -> int:
        """The bridge acts when the sequence number changes, and repeats it when it has done."""
        number = (_sequence(self.registers[STATUS]) + 1) % 4
        self.registers[COMMAND] = _RUNNING | number << 48 | address << 32 | request
        return self._wait(lambda status: _sequence(status) == number, "does not answer") & 0xFF

    def _write(self, address: int, value: int) -> None:
        self._ask(address, _WRITE | value)

    def _change(self, address: int, mask: int, value: int) -> None:
        self._write(address, self._ask(address) & ~mask | value)

    def _change_and_check(self, address: int, mask: int, value: int) -> None:
        self._change(address, mask, value)
        if self._ask(address) & mask != value:
            raise OperationError(f"its PLL did not keep the setting at {address:#x}")

    def _reset(self, *steps: int) -> None:
        for step in (*steps, _RUNNING):
            self.registers[COMMAND] = step
            time.sleep(_SETTLING)

    def _wait_for_lock(self) -> None:
        self._wait(lambda status: status & _LOCKED, "did not lock, so the clocks are not running")

    def _wait_for_calibration(self) -> None:
        self._wait(lambda status: not status & _CALIBRATING, "does not finish calibrating")

    def set_fractional(self, settings: list[pll.Setting]) -> None:
        if (version := self.registers[COUNTER] >> 60) != _FRACTIONAL_VERSION:
            raise OperationError(f"its PLL is of version {version}, which is not supported")
        self._wait_for_calibration()
        self._reset(_RESET_MANAGEMENT)
        self._wait_for_calibration()
        if self._ask(_IDENTITY) not in _KNOWN_IDENTITIES:
            raise OperationError(f"its PLL has no {pll.REFERENCE} MHz reference")
        self._change_and_check(_POWER, 0x03, 0x03)
        self._wait(lambda status: not status & _LOCKED, "does not stop")
        for setting in settings:
            self._change_and_check(*setting)
        # The device's own processor calibrates it, once it has been given the bus back.
        self._wait_for_calibration()
        self._change_and_check(_BUS_OWNER, 0xFF, 0x02)
        self._change(_CALIBRATION, 0x02, 0x02)
        self._write(_BUS_OWNER, 0x01)
        time.sleep(_SETTLING)
        self._wait_for_calibration()
        self._change_and_check(_POWER, 0x03, 0x02)
        self._wait_for_lock()

    def set_iopll(self, dividers: pll.Dividers) -> None:
        for address, value in dividers.registers().items():
            self._write(address, value)
        self._reset(_RESET_MANAGEMENT | _RESET_PLL, _RESET_MANAGEMENT)
        self._wait_for_lock()
        self._change(_REQUEST_CALIBRATION, 0x40, 0x40)
        self._write(_ENABLE_CALIBRATION, 0x03)
        time.sleep(_SETTLING)
        self._wait_for_lock()

    def _count(self, clock: int) -> float:
        self.registers[COUNTER_COMMAND] = clock << 32
        time.sleep(_COUNTING)
        return (self.registers[COUNTER] & 0x1FFFF) / 100

    def measure(self) -> tuple[float, float]:
        """The high and the low clock, in MHz."""
        return self._count(1), self._count(0)
