"""Tells this boot of the machine from others, which no container outlives."""

import functools
import os
from pathlib import Path


@functools.cache
def this_boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:  # then every start counts as a boot
        return os.urandom(16).hex()
