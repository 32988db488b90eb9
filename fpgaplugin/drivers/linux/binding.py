"""Taking PCI functions from their drivers, or off the bus, and putting them back. It blocks.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-bus-pci
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from attrs import frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.operations import OperationError


@frozen
class Binding:
    """A function as it was found, and as it is to be left."""

    address: str
    driver: str | None = None
    #: An administrator's choice of driver, which the kernel forgets when the function is removed.
    override: str | None = None

    def __str__(self) -> str:
        return "/".join((self.address, self.driver or "", self.override or ""))

    @classmethod
    def parse(cls, text: str) -> "Binding | None":
        address, driver, override = (*text.split("/", 2), "", "")[:3]
        is_sound = sysfs.PCI_ADDRESS.fullmatch(address) and not driver.startswith(".")
        return cls(address, driver or None, override or None) if is_sound else None


class Bus:
    """It writes only to the functions that it is given, and to rescan the bus that they are on."""

    def __init__(self, sysfs_root: Path) -> None:
        self._root = sysfs_root

    def survey(self, addresses: Iterable[str]) -> list[Binding]:
        """Those that are on the bus, in the order in which to bind them.

        That is function 0 first, since it is the management function where a card has one.
        """
        found = []
        for address in sorted(filter(sysfs.PCI_ADDRESS.fullmatch, addresses)):
            if os.path.isdir(folder := self._folder(address)):
                override = sysfs.label(f"{folder}/driver_override")
                chosen = None if override == "(null)" else override
                found.append(Binding(address, self._driver(address), chosen))
        return found

    def why_not(self, functions: Sequence[Binding]) -> str | None:
        """Why these could not be put back as they are."""
        if not functions:
            return "it is no PCI device"
        for function in functions:
            folder = self._folder(function.address)
            if sysfs.number(f"{folder}/sriov_numvfs") or os.path.lexists(f"{folder}/physfn"):
                return "its virtual functions would be lost"
        return None

    def given_away(self, functions: Sequence[Binding]) -> bool:
        """Whether somebody has chosen another driver for one of these since they were surveyed."""
        now = {each.address: each for each in self.survey(each.address for each in functions)}
        for then, its in ((each, now[each.address]) for each in functions if each.address in now):
            # A rescan forgets an override, and so binds the usual driver by itself.
            is_another = then.driver and not then.override and its.driver not in (None, then.driver)
            if is_another or its.override not in (None, then.override):
                return True
        return False

    def rebind(self, functions: Sequence[Binding]) -> None:
        try:
            for function in reversed(functions):
                self._unbind(function.address)
        finally:
            self.restore(functions)

    def rescan(self, functions: Sequence[Binding]) -> None:
        try:
            for function in reversed(functions):
                self._write(f"{self._folder(function.address)}/remove", "1")
        finally:
            self.restore(functions)

    def restore(self, functions: Sequence[Binding]) -> None:
        """Finish either of those, however far it had come."""
        absent = [f.address for f in functions if not os.path.isdir(self._folder(f.address))]
        for bus in dict.fromkeys(address.rpartition(":")[0] for address in absent):
            self._write(f"{self._root}/class/pci_bus/{bus}/rescan", "1")
        for function in functions:
            if not os.path.isdir(folder := self._folder(function.address)):
                raise OperationError(f"{function.address} did not come back on the bus")
            if function.override:
                self._write(f"{folder}/driver_override", function.override)
            if function.driver not in (None, self._driver(function.address)):
                self._unbind(function.address)
            if self._driver(function.address) is None:
                door = f"drivers/{function.driver}/bind" if function.driver else "drivers_probe"
                self._write(f"{self._root}/bus/pci/{door}", function.address)

    def _folder(self, address: str) -> str:
        return f"{self._root}/bus/pci/devices/{address}"

    def _driver(self, address: str) -> str | None:
        return sysfs.link_name(f"{self._folder(address)}/driver")

    def _unbind(self, address: str) -> None:
        if self._driver(address):
            self._write(f"{self._folder(address)}/driver/unbind", address)

    def _write(self, path: str, value: str) -> None:
        try:
            sysfs.write(path, value)
        except OSError as error:
            name = os.path.relpath(path, self._root)
            raise OperationError(f"cannot write {value} to {name}: {error.strerror}") from None
