"""The settings with which a port's PLL makes its user clocks from a 100 MHz reference.

The limits and the analog values are those that OPAE uses, so that a design gets the very clocks
that ``fpgaconf`` would give it.
"""

import math
import struct
from fractions import Fraction

from attrs import frozen

REFERENCE = 100  # MHz

#: A PLL register's address, the bits of it that are to be set, and their value.
Setting = tuple[int, int, int]

FRACTIONAL_RANGE = range(25, 601)
_LOWEST_VCO = 3000


def fractional(high: int) -> list[Setting]:
    """For an Arria 10, whose low clock is half of the high one."""
    divider = math.ceil(_LOWEST_VCO / (2 * high))
    whole, fraction = divmod((2 * divider * high << 32) // REFERENCE, 1 << 32)
    fraction_bytes = (fraction or 1).to_bytes(4, "little")  # it is never given a fraction of 0
    return [
        (0x10F, 0xFF, divider),
        (0x110, 0xFF, 2 * divider),
        (0x111, 0xFF, 0x30),  # both outputs are on
        (0x12A, 0xFC, 0xE4),
        (0x12B, 0xFF, whole),
        (0x12C, 0xFF, 0x08),  # the reference is not divided
        *((0x12D + n, 0xFF, byte) for n, byte in enumerate(fraction_bytes)),
        # The analog values, which are the same at every frequency.
        (0x133, 0x7F, 0x0A),
        (0x134, 0x7C, 0x10),
        (0x135, 0xFF, 0x03),
        (0x142, 0x7F, 0x04),
    ]


@frozen
class _Counter:
    """A divider, as the cycles for which its output is high and those for which it is low."""

    high: int
    low: int
    bypassed: bool
    odd: bool

    @classmethod
    def of(cls, divider: int) -> "_Counter":
        if divider == 1:
            return cls(0, 0, bypassed=True, odd=False)
        return cls(divider - divider // 2, divider // 2, bypassed=False, odd=divider % 2 == 1)

    def packed(self) -> int:
        return self.odd << 17 | self.bypassed << 16 | self.high << 8 | self.low

    def registers(self, first: int) -> dict[int, int]:
        return dict(enumerate((self.high, int(self.bypassed), self.odd << 7, self.low), first))


# Up to each multiplier: the loop filter's resistor, the charge pump and the ripple capacitor.
_LOOPS = {
    15: (3, 4, 0),
    23: (3, 4, 2),
    43: (4, 4, 0),
    64: (5, 4, 2),
    124: (6, 4, 2),
    160: (6, 6, 2),
}


@frozen(kw_only=True)
class Dividers:
    """An IOPLL's VCO runs at ``m / n`` times the reference, and each clock divides that."""

    m: int
    n: int
    high: int
    low: int

    @property
    def vco(self) -> Fraction:
        return Fraction(REFERENCE * self.m, self.n)

    @property
    def _loop(self) -> tuple[int, int, int]:
        return next(loop for limit, loop in _LOOPS.items() if self.m <= limit)

    def packed(self) -> bytes:
        """As the kernel's ``struct pll_config``."""
        counters = (_Counter.of(each).packed() for each in (self.m, self.n, self.low, self.high))
        resistor, pump, capacitor = self._loop
        kilohertz = int(1000 * self.vco / self.low)
        return struct.pack("=8I", kilohertz, *counters, resistor << 6, pump, capacitor)

    def registers(self) -> dict[int, int]:
        resistor, pump, capacitor = self._loop
        n = _Counter.of(self.n)
        return {
            **_Counter.of(self.m).registers(0x104),
            0x100: n.high,
            0x102: n.low,
            0x101: n.odd << 7 | pump << 4 | n.bypassed,
            **_Counter.of(self.high).registers(0x11B),
            **_Counter.of(self.low).registers(0x11F),
            0x10D: 0,  # the charge pump's upper bits
            0x10A: resistor << 3 | capacitor << 1,
        }


@frozen(kw_only=True)
class Iopll:
    """The integer PLL of later devices. It is set by its low clock."""

    range: range
    #: The high clock is twice the low one as far as this, and equal to it beyond.
    doubles_up_to: int
    highest_vco: int

    def dividers(self, low: int) -> Dividers:
        """The nearest that is not above ``low``, and of those the one with the fastest VCO."""
        ratio = 2 if low <= self.doubles_up_to else 1
        candidates = (
            Dividers(
                m=min(min(low * divider, self.highest_vco) * n // REFERENCE, max(_LOOPS)),
                n=n,
                high=divider // ratio,
                low=divider,
            )
            for n in range(1, 11)
            for divider in range(ratio, self.highest_vco // low + ratio + 1, ratio)
        )
        usable = (each for each in candidates if 2 * each.vco >= self.highest_vco)
        return max(usable, key=lambda each: (each.vco / each.low, each.vco, -each.n))


#: By the revision of the port's user clock feature: a Stratix 10's, and an Agilex 7's.
IOPLLS = {
    0: Iopll(range=range(10, 601), doubles_up_to=301, highest_vco=1600),
    1: Iopll(range=range(10, 801), doubles_up_to=400, highest_vco=1434),
}
