"""Synthetic bitstream files, built from the formats' descriptions."""

import gzip
import os
import struct

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.programming import CORRUPT

OPENCL = "18b79ffa2ee54aa096ef4230dafacb5f"
OTHER_INTERFACE = "bfac4d851ee856fe8c95865ce1bbaa2d"
BAD = "bad0" * 8
HASH_A, HASH_B = "a" * 40, "b" * 40


def elf(sections, bits=64):
    header, entry = ("<HHIQQQIHHHHHH", "<IIQQQQIIQQ") if bits == 64 else ("<HHIIIIIHHHHHH", "<10I")
    start, entry_size = 16 + struct.calcsize(header), struct.calcsize(entry)
    names = "".join(f"\0{name}" for name in (*sections, ".shstrtab", "")).encode()
    body, table = b"", bytes(entry_size)
    for name, content in (*sections.items(), (".shstrtab", names)):
        kind = 3 if content is names else 1
        place = names.index(f"{name}\0".encode()), kind, 0, 0, start + len(body), len(content)
        table += struct.pack(entry, *place, 0, 0, 1, 0)
        body += content
    count = len(sections) + 2
    fields = 1, 0, 1, 0, 0, start + len(body), 0, start, 0, 0, entry_size, count, count - 1
    identity = b"\x7fELF" + bytes([bits // 32, 1, 1]) + bytes(9)
    return identity + struct.pack(header, *fields) + body + table


def aocx(label=HASH_A, *, packed=None, bits=64):
    packed = packed or gzip.compress(gbs(OPENCL, "opencl", body=label.encode()), mtime=0)
    inner = elf({".acl.gbs.gz": packed}, bits)
    return elf({".acl.rand_hash": f"{label}\n".encode(), ".acl.fpga.bin": inner}, bits)


def put(path, content):
    """Write a file that looks as if its copying ended long ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (0, 0))
    return path


def fill(store):
    put(store / "nlb0.gbs", gbs(NLB0, "nlb0"))
    put(store / "nlb3.gbs", gbs(NLB3, "nlb3"))
    put(store / "bad.gbs", gbs(BAD, "bad", body=CORRUPT))
    put(store / "a.aocx", aocx(HASH_A))
    put(store / "b.aocx", aocx(HASH_B))
    return store
