"""Which PCI functions are cards for these drivers, and what they are called."""

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.hardware import PciFunction

INTEL, ALTERA, _SILICOM = 0x8086, 0x1172, 0x1C2C
VENDORS = {INTEL: "intel", ALTERA: "altera", _SILICOM: "silicom"}

# Every card with an Open FPGA Stack shell has one device ID. Its subsystem ID tells which it is.
_OFS = "Open FPGA Stack"
_OFS_MODELS = {0x138D: "PAC D5005", 0x1770: "N6000", 0x1771: "N6001", 0x17D4: "C6100"}
# By vendor and device ID: each card's, then its virtual functions'.
_MODELS: dict[tuple[int | None, int | None], str] = {
    (INTEL, 0xBCBD): "Xeon FPGA 5.x",
    (INTEL, 0xBCBF): "Xeon FPGA 5.x",
    (INTEL, 0xBCC0): "Xeon FPGA 6.x",
    (INTEL, 0xBCC1): "Xeon FPGA 6.x",
    (INTEL, 0x09C4): "PAC Arria 10 GX",
    (INTEL, 0x09C5): "PAC Arria 10 GX",
    (INTEL, 0x0B2B): "PAC D5005",
    (INTEL, 0x0B2C): "PAC D5005",
    (INTEL, 0x0B30): "PAC N3000",
    (INTEL, 0x0B31): "PAC N3000",
    (INTEL, 0xBCCE): _OFS,
    (INTEL, 0xBCCF): _OFS,
    (_SILICOM, 0x1000): "N5010",
    (_SILICOM, 0x1001): "N5011",
}


def is_known(function: PciFunction) -> bool:
    return (function.vendor_id, function.device_id) in _MODELS


def predates_ofs(function: PciFunction) -> bool:
    return function.vendor_id == INTEL and _MODELS.get((INTEL, function.device_id), _OFS) != _OFS


def model(function: PciFunction) -> str | None:
    name = _MODELS.get((function.vendor_id, function.device_id))
    if name == _OFS and sysfs.number(f"{function.path}/subsystem_vendor", 16) == INTEL:
        return _OFS_MODELS.get(sysfs.number(f"{function.path}/subsystem_device", 16) or 0, _OFS)
    return name
