"""Which PCI functions are XRT's cards, and what they are called."""

from fpgaplugin.hardware import PciFunction

AMD, AWS = 0x10EE, 0x1D0F
VENDORS = {AMD: "amd", 0x13FE: "advantech", AWS: "aws", 0x3475: "arista"}
# AWS's other functions are its disks, NICs and mailboxes.
_AWS_FPGAS = frozenset({0x1042, 0x9048, *range(0xF000, 0xF100)})
#: By the user function's device ID.
_MODELS = {
    0x5001: "Alveo U200",
    0x5005: "Alveo U250",
    0x500D: "Alveo U280",
    0x5021: "Alveo U50",
    0x503D: "Alveo U30",
    0x513D: "Alveo U30",
    0x5049: "VCK5000",
    0x5051: "Alveo U25",
    0x505D: "Alveo U55C",
    0x5095: "Alveo V70",
    0x50B1: "Alveo V70",
    0x50B5: "Alveo V80",
}
_AWS_MODELS = {"xilinx_aws-vu9p-f1": "AWS F1", "xilinx_aws-vu47p-f2": "AWS F2"}


def known_model(function: PciFunction) -> str | None:
    return _MODELS.get(function.device_id or 0) if function.vendor_id == AMD else None


def model(function: PciFunction, shell: str | None, board: str | None) -> str | None:
    """``board`` is what xclmgmt calls it, which is all that a factory image has to go by."""
    rented = (model for prefix, model in _AWS_MODELS.items() if (shell or "").startswith(prefix))
    named = (model for model in _MODELS.values() if model.split()[-1].lower() == board)
    return known_model(function) or next(rented, None) or next(named, None)


def has_factory_id(function: PciFunction) -> bool:
    return function.vendor_id == AMD and (function.device_id or 0) >> 8 == 0xD0


def is_xrt_card(function: PciFunction) -> bool:
    """Whether its IDs are in the ranges that Alveo and AWS shells use."""
    device = function.device_id or 0
    if function.vendor_id == AMD:
        return 0x5000 <= device < 0x5200 or has_factory_id(function)
    return function.vendor_id == AWS and device in _AWS_FPGAS
