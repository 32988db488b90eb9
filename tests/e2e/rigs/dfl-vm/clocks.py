"""A port's PLL, behind the four registers through which OPAE sets it and counts its clocks."""

from collections import defaultdict

REFERENCE = 100  # MHz
COMMAND, COUNTER_COMMAND, STATUS, COUNTER = range(4)
WRITE, OUT_OF_RESET, PLL_RESET, LOCKED = 1 << 44, 1 << 52, 1 << 57, 1 << 60
SEQUENCE = 3 << 48


class Pll:
    """It keeps its port's `clocks`, from the dividers that it was last started with."""

    def __init__(self, port):
        self._port = port
        self._settings = defaultdict(int)
        self._answer = 0
        self._counted = 1  # an index of `clocks`

    def read(self, number):
        if number == STATUS:
            return self._answer | LOCKED * all(self._port.clocks)
        if number == COUNTER:  # in tens of kHz
            return self.VERSION << 60 | int(self._port.clocks[self._counted] * 100)
        return 0

    def write(self, number, value):
        if number == COUNTER_COMMAND:
            self._counted = 1 - (value >> 32 & 1)
        elif number == COMMAND and not value & OUT_OF_RESET:
            self._answer = 0
            if value & PLL_RESET:
                self._restart()
        elif number == COMMAND and value & SEQUENCE != self._answer & SEQUENCE:
            address = value >> 32 & 0x3FF
            if value & WRITE:
                self._settings[address] = value & 0xFF
                self._changed(address)
            self._answer = value & SEQUENCE | self._settings[address]

    def _run(self, vco, *dividers):
        works = not self._port.pll_broken and all(dividers)
        self._port.clocks = [vco / divider if works else 0 for divider in dividers]


class FractionalPll(Pll):
    """An Arria 10's. It is stopped, given its dividers, calibrated and started."""

    VERSION = 3

    def __init__(self, port):
        super().__init__(port)
        self._settings[0x200] = 6  # it has a 100 MHz reference
        self._is_calibrated = True

    def _restart(self):
        pass

    def _changed(self, address):
        settings = self._settings
        if 0x10F <= address <= 0x142:
            self._is_calibrated = False
        elif address == 0 and settings[0] == 1 and settings[0x100] & 2:
            self._is_calibrated = True
        elif address == 0x2E0:
            fraction = int.from_bytes(bytes(settings[0x12D + n] for n in range(4)), "little")
            vco = REFERENCE * (settings[0x12B] + fraction / 2**32)
            is_on = settings[address] & 3 == 2 and self._is_calibrated
            self._run(vco * is_on, 2 * settings[0x10F], 2 * settings[0x110])


class Iopll(Pll):
    """A Stratix 10's or an Agilex 7's. It takes its dividers when it is reset."""

    VERSION = 4

    def _divider(self, high, bypass, low):
        return 1 if self._settings[bypass] & 1 else self._settings[high] + self._settings[low]

    def _restart(self):
        m, n = self._divider(0x104, 0x105, 0x107), self._divider(0x100, 0x101, 0x102)
        outputs = self._divider(0x11B, 0x11C, 0x11E), self._divider(0x11F, 0x120, 0x122)
        self._run(n and REFERENCE * m / n, *outputs)

    def _changed(self, address):
        pass
