"""Makes xclbins that only a simulated Alveo will take."""

import struct
from collections.abc import Sequence
from uuid import UUID

from fpgaplugin.drivers.xrt import devicetree
from fpgaplugin.drivers.xrt.simulated import SHELL, SHELL_INTERFACE
from fpgaplugin.drivers.xrt.xclbin import ENTRY, HEADER, IP, KERNEL, MAGIC, Section

_UNSIGNED, _PARTIAL_RECONFIGURATION = -1, 1


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _node(name: str, content: bytes) -> bytes:
    padded = name.encode() + bytes(4 - len(name) % 4)
    return _words(devicetree.BEGIN) + padded + content + _words(devicetree.END)


def _device_tree(interfaces: Sequence[str]) -> bytes:
    names = b"interface_uuid\0major\0minor\0"

    def entry(name: bytes, value: bytes) -> bytes:
        head = _words(devicetree.PROPERTY, len(value), names.index(name))
        return head + value + bytes(-len(value) % 4)

    version = _node("schema_version", entry(b"major", _words(1)) + entry(b"minor", _words(0)))
    children = b"".join(
        _node(f"@{n}", entry(b"interface_uuid", f"{text}\0".encode()))
        for n, text in enumerate(interfaces)
    )
    nodes = _node("", version + _node("interfaces", children)) + _words(devicetree.FINISH)
    end = 56 + len(nodes)
    head = devicetree.MAGIC, end + len(names), 56, end, 40, 17, 16, 0, len(names), len(nodes)
    return _words(*head) + bytes(16) + nodes + names


def xclbin(
    uuid: str,
    *kernels: str,
    interfaces: Sequence[str] = (SHELL_INTERFACE,),
    timestamp: int = 0,
    shell: str = SHELL,
    body: bytes = b"logic",
) -> bytes:
    """``body`` stands for the bitstream. With ``agfi-...`` there, it is an awsxclbin."""
    units = b"".join(IP.pack(KERNEL, f"{name}:{name}_1".encode()) for name in kernels)
    sections = {
        Section.BITSTREAM: body,
        Section.IP_LAYOUT: struct.pack("<I4x", len(kernels)) + units,
    }
    if interfaces:
        sections[Section.PARTITION_METADATA] = _device_tree(interfaces)
    start, table, content = HEADER.size + ENTRY.size * len(sections), b"", b""
    for kind, section in sections.items():
        table += ENTRY.pack(kind, start + len(content), len(section))
        content += section + bytes(-len(section) % 8)
    facts = timestamp, _PARTIAL_RECONFIGURATION, shell.encode(), UUID(uuid).bytes, len(sections)
    return HEADER.pack(MAGIC, _UNSIGNED, start + len(content), *facts) + table + content
