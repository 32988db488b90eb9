"""Install the programs that the end-to-end tests need, once, and say where they are.

From a shell: ``python -m tests.e2e.packages conda actionlint=1.7.12``.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fpgaplugin"
APT = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "APT::Sandbox::User=root"]
HELM_RELEASES = {"3": "3.19.0", "4": "4.2.0"}


def conda(spec):
    """Return the bin folder of a conda-forge package, such as ``actionlint=1.7.12``."""

    def create(prefix):
        if not shutil.which("micromamba"):
            sys.exit(f"cannot install {spec} from conda-forge: put micromamba on the PATH")
        channel = ["--override-channels", "-c", "conda-forge"]
        run("micromamba", "create", "-qy", "-p", prefix, *channel, spec)

    return cached(f"conda-{spec.replace('=', '-')}", create) / "bin"


def debian(package):
    """Return the bin folder of one Debian package, unpacked without its dependencies.

    That suits a self-contained server such as Prometheus, which a real install would start.
    """

    def unpack(prefix):
        with locked("apt"), tempfile.TemporaryDirectory() as downloads:
            run(*APT, "update")
            run(*APT, "download", package, cwd=downloads)
            run("dpkg-deb", "-x", *Path(downloads).glob("*.deb"), prefix)

    return cached(f"debian-{package}", unpack) / "usr/bin"


def layer(*packages):
    """Return a folder with these Debian packages, and the dependencies that this machine lacks.

    They are only unpacked, so no service starts. A test lays the folder over its own view of /usr.
    """

    def unpack(prefix):
        with locked("apt"), tempfile.TemporaryDirectory() as downloads:
            run(*APT, "update")
            only = ["--download-only", "--reinstall", "--no-install-recommends"]
            run(*APT, "-o", f"Dir::Cache::Archives={downloads}", "install", *only, *packages)
            for archive in Path(downloads).glob("*.deb"):
                run("dpkg-deb", "-x", archive, prefix)

    return cached(f"layer-{'-'.join(packages)}", unpack)


def system(*packages):
    """Install on this machine those Debian packages that it lacks, with their dependencies."""
    query = ["dpkg-query", "-Wf", "${Package} ${db:Status-Status}\n", *packages]
    with locked("apt"):  # suites run side by side, and `update` does not wait its turn
        known = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
        if missing := [name for name in packages if f"{name} installed" not in known]:
            apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", *APT]
            run(*apt, "update")
            run(*apt, "install", "--no-install-recommends", *missing)
    return Path("/usr/bin")


def helm(major="4"):
    return conda(f"kubernetes-helm={HELM_RELEASES[major]}") / "helm"


def cached(name, fill):
    """Return a folder of the cache, calling ``fill(folder)`` unless that once ran to its end."""
    folder = CACHE / "packages" / name
    with locked(name):
        if not (folder / ".complete").exists():
            print(f"e2e: installing {name}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.parent.mkdir(exist_ok=True)
            fill(folder)
            (folder / ".complete").touch()
    return folder


@contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(*command, cwd=None):
    # Progress goes to stderr (2): a shell that calls this module reads the path from stdout.
    subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=2, check=True)


if __name__ == "__main__":
    sources = {source.__name__: source for source in (conda, debian, system, helm)}
    print(sources[sys.argv[1]](*sys.argv[2:]))
