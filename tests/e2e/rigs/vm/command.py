"""The command line that every rig's `run` has."""

import argparse
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from tests.e2e.rigs.vm.building import Failed, install
from tests.e2e.rigs.vm.machine import CrashedAtBoot, boot

PACKAGES = ["qemu-system-x86", "busybox-static", "cpio"]


def _folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text)


def _add_options(add):
    add("--numa", action="store_true", help="two NUMA nodes; the cards alternate between them")
    add("--writable", type=_folder, action="append", default=[], metavar="DIR",
        help="let writes in DIR reach the host")  # fmt: skip
    add("--console", type=Path, metavar="FILE", help="keep the kernel's warnings in FILE")
    add("--cpus", type=int, default=1, choices=range(1, 5), metavar="N",
        help="default 1; more are no faster")  # fmt: skip
    add("--memory", type=int, default=1024, metavar="MIB", help="default 1024")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="default 900")
    add("--qemu", type=shlex.split, action="extend", default=[], metavar="WORDS",
        help="more for QEMU's command line, as in --qemu='-device qemu-xhci'")  # fmt: skip
    add("--kernel", action="append", default=[], metavar="WORDS",
        help="more for the kernel's command line, as in --kernel=intel_iommu=on")  # fmt: skip
    add("command", nargs="+", metavar="COMMAND")


def _run(family, guest, args):
    with tempfile.TemporaryDirectory(prefix=f"{family}-vm-") as work:
        return boot(family, guest, args, Path(work))


def main(family, description, add_options, make_guest):
    """Be `FAMILY-vm/run`. `add_options(add)` adds its flags, and `make_guest(args)` reads them."""
    usage = "%(prog)s [options] -- COMMAND..."
    parser = argparse.ArgumentParser(description=description, usage=usage)
    add_options(parser.add_argument)
    _add_options(parser.add_argument)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that cleanup runs
    try:
        install(PACKAGES)
        try:
            sys.exit(_run(family, make_guest(args), args))
        except CrashedAtBoot:  # QEMU 7.2 does so once in some dozens of boots
            print(f"{family}-vm: QEMU crashed while booting; booting again", file=sys.stderr)
            sys.exit(_run(family, make_guest(args), args))
    except Failed as failure:
        print(*failure.log, f"{family}-vm: {failure}", sep="\n", file=sys.stderr)
        sys.exit(failure.status)
    except KeyboardInterrupt:
        sys.exit(130)
