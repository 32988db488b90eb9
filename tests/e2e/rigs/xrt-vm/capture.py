"""Take one U55C through every state, and record its sysfs and uevents. From the project's folder:

    tests/e2e/rigs/xrt-vm/run --writable OUT -- python3 -m tests.e2e.rigs.xrt-vm.capture OUT [NAME]

With a NAME it records only a manifest, as NAME.txt, of whatever cards there are.
"""

import os
import re
import subprocess
import sys
import time

from tests.e2e.rigs.vm import capture
from tests.e2e.rigs.vm.capture import read, until

MANAGEMENT, USER = "0000:01:00.0", "0000:01:00.1"
DEVICES, DRIVERS = "/sys/bus/pci/devices", "/sys/bus/pci/drivers"
# Listed but not read: reading them changes the card, waits on it, or sends a message.
# Reading `ulp_uuids` before an xclbin is loaded makes xocl 2.25 oops.
UNREAD = re.compile(
    r".*/(resource\d.*|error|mailbox\.[^/]+/.*|flash\.[^/]+/.*|icap\.u[^/]+/.*|.*qsfp.*|power/.*"
    r"|ulp_uuids|mfg_ver|mig_calibration|mig_cache_update|xmc\.u[^/]+/.*|\w+_blob)"
)


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def is_ready():
    return read(f"{DEVICES}/{USER}/ready") == "0x1"


def is_unread(path):
    """A user function's sensors are second-hand: each read is a message to its peer."""
    function, _, sensor = path.partition("/hwmon/")
    measured = re.search("_(input|highest|average)", sensor)
    return UNREAD.fullmatch(path) or (measured and os.path.exists(f"{function}/user_pf"))


def manifest():
    functions = capture.functions(lambda at: read(f"{at}/class") == "0x120000")
    folders = ["/sys/class/xrt_*", "/sys/class/drm", f"{DRIVERS}/x[oc][cl]*"]
    folders += ["/sys/module/x[oc][cl]*/version", "/dev/dri", "/dev/xfpga", "/dev/xclmgmt*"]
    return capture.manifest(functions, folders, is_unread)


def seen(_event):
    names = "user_pf", "ready", "dev_offline"
    return " ".join(f"{name}={read(f'{DEVICES}/{USER}/{name}')}" for name in names)


def main(out, name=None):
    recorder = capture.Recorder(out, manifest, seen, linger=2)
    snapshot, events, echo = recorder.snapshot, recorder.events, recorder.echo

    def command(name, *words):
        events(name, " ".join(words), lambda: run(*words))

    def trip():
        run("xrt-card", "0", "firewall=0x80004")
        until(lambda: not is_ready())
        until(is_ready)

    if name:
        snapshot(name)
        return
    snapshot("tree-u55c")
    run("make-xclbin", "/run/idle.xclbin")
    command("program", "xrt-smi", "program", "--device", USER, "--user", "/run/idle.xclbin")
    snapshot("tree-u55c-programmed")
    command("reset", "xrt-smi", "reset", "--device", USER, "--force")
    snapshot("tree-u55c-after-reset")
    events("firewall", "the firewall trips, and nothing else is done", trip)
    snapshot("tree-u55c-after-firewall")

    shutdown = f"{DEVICES}/{USER}/shutdown"
    echo("shutdown", "1", shutdown, lambda: read(shutdown) == "1" and not time.sleep(5))
    snapshot("tree-u55c-shut-down")
    echo("online", "0", shutdown, is_ready)
    for driver, address in (("xocl", USER), ("xclmgmt", MANAGEMENT)):
        echo(f"{driver}-unbind", address, f"{DRIVERS}/{driver}/unbind")
        snapshot(f"tree-u55c-{driver}-unbound")
        echo(f"{driver}-bind", address, f"{DRIVERS}/{driver}/bind", is_ready)
    echo("user-remove", "1", f"{DEVICES}/{USER}/remove")
    echo("management-remove", "1", f"{DEVICES}/{MANAGEMENT}/remove")
    echo("pci-rescan", "1", "/sys/bus/pci/rescan", is_ready)

    run("xrt-card", "0", "firewall=0x80004", "firewall_sticks=1")
    events(
        "firewall-stuck",
        "the firewall trips, and a reset does not clear it",
        lambda: time.sleep(40),
    )
    snapshot("tree-u55c-firewall-stuck")


if __name__ == "__main__":
    main(*sys.argv[1:])
