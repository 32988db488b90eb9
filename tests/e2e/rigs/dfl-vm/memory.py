"""A card's memory, and the two registers that Linux's drivers/memory/dfl-emif.c expects of it."""

import time

INTERFACES, SIZE = 2, 0x10000
STATUS, CONTROL = 0x08, 0x10


class Memory:
    """It outlasts every reset and programming. A clear takes effect only when it has ended."""

    def __init__(self, card):
        self._card = card
        self._words = {}
        self._clears_due = {}  # by interface

    def load(self, address):
        return self._words.get(address, 0)

    def store(self, address, value):
        if address < INTERFACES * SIZE:
            self._words[address] = value

    def read(self, offset):
        present, failed = (1 << INTERFACES) - 1, self._card.memory_cal_fail
        if offset != STATUS:
            return present if offset == CONTROL else 0
        for interface, due in [*self._clears_due.items()]:
            if time.monotonic() >= due:
                del self._clears_due[interface]
                self._words = {at: w for at, w in self._words.items() if at // SIZE != interface}
                self._card.clears += 1
        return sum(1 << 16 + n for n in self._clears_due) | failed << 8 | present & ~failed

    def write(self, offset, value):
        for interface in range(INTERFACES) if offset == CONTROL else ():
            if value >> interface & 1:
                self._clears_due[interface] = time.monotonic() + self._card.clear_delay_ms / 1000
