"""Installs what a rig needs, and builds its guest once, into a cache."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e import packages

TIMED_OUT, RIG_FAILED = 124, 125


class Failed(Exception):
    """The rig failed, as opposed to the command in it. `log` is a file that may say more."""

    def __init__(self, message, log=None, status=RIG_FAILED):
        super().__init__(message)
        self.status = status
        exists = log and log.exists()
        self.log = log.read_text(errors="replace").splitlines()[-60:] if exists else []


def install(names):
    if not shutil.which("dpkg-query"):
        raise Failed("this rig needs Debian")
    try:
        packages.system(*names)
    except subprocess.CalledProcessError as error:
        raise Failed(f"could not install {' '.join(names)}") from error


def cached(product, what, needs, build):
    """Return the path `product`, making it first if no run has.

    `build(work, step)` gets a scratch folder and a function that runs a command there. It returns
    the file or folder that becomes the product.
    """
    if product.exists():
        return product
    product.parent.mkdir(parents=True, exist_ok=True)
    with open(product.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if product.exists():
            return product
        install(needs)
        log = product.with_name("build.log")
        print(f"building {what}, which takes some minutes; see {log}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=product.parent) as work, open(log, "w") as output:

            def step(*command, cwd=work):
                env = {**os.environ, "PWD": str(cwd)}
                done = subprocess.run(command, cwd=cwd, env=env, stdout=output, stderr=output)
                if done.returncode:
                    raise Failed(f"this step failed: {shlex.join(map(str, command))}", log)

            build(Path(work), step).rename(product)
    return product
