"""What each kind of card is: its IDs, its register map, and its shell's firmware file.

A real shell comes as a package that puts an `.xsabin` under /lib/firmware/xilinx.
For a recent card that file holds a device tree, from which both drivers learn
which blocks the card has, and where. `firmware()` makes such a file.
"""

import struct
from dataclasses import dataclass

# Blocks in BAR0. The drivers have these addresses built in for a U250 with a
# feature ROM. The other cards may put them anywhere, and use the same.
ICAP, GATE, CALIBRATION, FLASH = 0x20000, 0x30000, 0x32000, 0x40000
CLOCKS = (0x50000, 0x51000)
FEATURE_ROM, DEBUG_BRIDGE = 0xB0000, 0xC0000
FIREWALLS = (0xD0000, 0xE0000, 0xE1000, 0xF0000)
XMC, XMC_RESET, XMC_MUTEX, XMC_PROGRAM = 0x120000, 0x131000, 0x132000, 0x140000
GOLDEN_VERSION, PROCESSOR = XMC_RESET + 8, 0x133000
USER_MAILBOX, MANAGEMENT_MAILBOX = 0x200000, 0x210000
# The table that the vendor-specific PCI capability points to, and two of its entries.
TABLE, LOGIC_UUID, PLATFORM = 0x300000, 0x301000, 0x302000


@dataclass(frozen=True)
class Model:
    management_id: int | None  # PCI device IDs; None if it lacks that function
    user_id: int | None
    vendor_id: int = 0x10EE
    name: str = ""  # the shell's VBNV
    board: str = ""
    timestamp: int = 0  # shells with a feature ROM have this
    logic_uuid: str = ""  # and shells with a device tree have these
    interface_uuid: str = ""
    stages: int = 1  # the partitions that its shell comes in; 0 on a recovery image
    processor: bool = False  # an Arm core, which also runs the XMC's program
    chips: int = 1  # each is a PCI device of its own


U55C = {
    "name": "xilinx_u55c_gen3x16_xdma_base_3",
    "board": "Alveo U55C",
    "logic_uuid": "97088961feaeda9152a21d9dfd63ccef",
    "interface_uuid": "b7ac1abe1e3e1cb686d5a81232452676",
}
U30 = {
    "name": "xilinx_u30_gen3x4_base_2",
    "board": "Alveo U30",
    "logic_uuid": "30" * 16,
    "interface_uuid": "31" * 16,
    "processor": True,
}
U250 = {"name": "xilinx_u250_xdma_201830_2", "board": "Alveo U250", "timestamp": 1561656294}
U250_BASE = {
    "name": "xilinx_u250_gen3x16_base_4",
    "board": "Alveo U250",
    "logic_uuid": "25" * 16,
    "interface_uuid": "26" * 16,
}
MODELS = {
    "u55c": Model(0x505C, 0x505D, **U55C),
    "u55c-user": Model(None, 0x505D, **U55C),
    "u55c-recovery": Model(0x505C, 0x505D, **U55C, stages=0),
    "u55c-no-firmware": Model(0x505C, 0x505D, **U55C | {"name": "", "logic_uuid": "5a" * 16}),
    "u30": Model(0x513C, 0x513D, **U30, chips=2),
    "u30-half": Model(0x513C, 0x513D, **U30),
    "u250": Model(0x5004, 0x5005, **U250),
    "u250-base": Model(0x5004, 0x5005, **U250_BASE, stages=2),
    "u250-user": Model(None, 0x5005, **U250),
    "u250-golden": Model(0xD004, None),
    "f1": Model(None, 0xF010, vendor_id=0x1D0F),
}


def flatten(root):
    """Encode nested dictionaries as a flattened device tree."""
    names = bytearray()

    def padded(data):
        return data + bytes(-len(data) % 4)

    def node(name, members):
        out = struct.pack(">I", 1) + padded(name.encode() + b"\0")
        for key, value in sorted(members.items(), key=lambda item: isinstance(item[1], dict)):
            if isinstance(value, dict):
                out += node(key, value)
                continue
            if isinstance(value, str):
                value = value.encode() + b"\0"
            elif isinstance(value, int):
                value = struct.pack(">I", value)
            out += struct.pack(">III", 3, len(value), len(names)) + padded(value)
            names.extend(key.encode() + b"\0")
        return out + struct.pack(">I", 2)

    body = node("", root) + struct.pack(">I", 9)
    end = 56 + len(body)
    head = (0xD00DFEED, end + len(names), 56, end, 40, 17, 16, 0, len(names), len(body))
    return struct.pack(">10I16x", *head) + body + names


def device_tree(model):
    def block(function, offset, kind, size=0x1000, bar=0):
        return {
            "reg": struct.pack(">QQ", offset, size),
            "pcie_physical_function": function,
            "pcie_bar_mapping": bar,
            "compatible": f"xilinx.com,reg_abs-{kind}-1.0\0{kind}",
        }

    firewalls = ("ctrl_mgmt", "ctrl_user", "ctrl_debug", "data_h2c")
    blocks = {
        "ep_card_flash_program_00": block(0, FLASH, "axi_quad_spi"),
        "ep_cmc_firmware_mem_00": block(0, XMC_PROGRAM, "axi_bram_ctrl", 0x20000),
        "ep_cmc_mutex_00": block(0, XMC_MUTEX, "axi_gpio"),
        "ep_cmc_regmap_00": block(0, XMC, "axi_bram_ctrl", 0x2000),
        "ep_cmc_reset_00": block(0, XMC_RESET, "axi_gpio"),
        "ep_ddr_mem_calib_00": block(0, CALIBRATION, "axi_gpio"),
        "ep_fpga_configuration_00": block(0, ICAP, "axi_hwicap"),
        "ep_mailbox_mgmt_00": block(0, MANAGEMENT_MAILBOX, "mailbox"),
        "ep_msix_00": block(0, 0, "msix", 0x10000, bar=2),
        "ep_pr_isolate_ulp_00": block(0, GATE, "axi_gpio"),
        "ep_debug_bscan_user_00": block(1, DEBUG_BRIDGE, "debug_bridge", 0x10000),
        "ep_mailbox_user_00": block(1, USER_MAILBOX, "mailbox"),
        "ep_xdma_00": block(1, 0, "xdma", 0x10000, bar=2),
    }
    if model.stages == 2:  # these come with the second stage, which is not loaded
        del blocks["ep_xdma_00"], blocks["ep_debug_bscan_user_00"]
        blocks["ep_pr_isolate_plp_00"] = blocks.pop("ep_pr_isolate_ulp_00")
    if model.processor:
        blocks["ep_reset_ps_00"] = block(0, PROCESSOR, "axi_gpio")
        del blocks["ep_cmc_firmware_mem_00"], blocks["ep_cmc_mutex_00"], blocks["ep_cmc_reset_00"]
    for name, offset in zip(firewalls, FIREWALLS, strict=True):
        blocks[f"ep_firewall_{name}_00"] = block(0, offset, "axi_firewall")
    return flatten(
        {
            "logic_uuid": model.logic_uuid,
            "schema_version": {"major": 1, "minor": 0},
            "interfaces": {"@0": {"interface_uuid": model.interface_uuid}},
            "addressable_endpoints": blocks,
        }
    )


def firmware(model):
    """Return the name under /lib/firmware and the content of the shell's file."""
    controller_program, partition_metadata = 3, 20
    sections = {controller_program: bytes(64)}
    if model.logic_uuid:
        sections[partition_metadata] = device_tree(model)
        path = f"xilinx/{model.logic_uuid}/partition.xsabin"
    else:
        path = f"xilinx/10ee-{model.management_id:04x}-000e-{model.timestamp:016x}.dsabin"
    start, table, body = 456 + 40 * len(sections), b"", b""
    for kind, data in sections.items():
        table += struct.pack("<I20xQQ", kind, start + len(body), len(data))
        body += data + bytes(-len(data) % 8)
    head = struct.pack("<8si292xQ8xQ", b"xclbin2", -1, start + len(body), model.timestamp)
    head += struct.pack("<24x64s32xI4x", model.name.encode(), len(sections))
    return path, head + table + body
