"""Fetch the guest's kernel and XRT from Debian, and build XRT's two drivers.

Nothing that is fetched here is installed. Debian 12 has no package of the
drivers, so XRT comes from a later suite, with the libraries that its tools need.
"""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.e2e.rigs.vm import building, debian
from tests.e2e.rigs.vm.building import Failed

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XRT_VM_CACHE") or Path.home() / ".cache" / "xrt-vm")
SUITE = os.environ.get("XRT_VM_SUITE", "sid")
PACKAGES = ["gcc-12", "libc6-dev", "make", "libelf1", "kmod", "debian-archive-keyring"]
SOURCE_PACKAGE = "xrt-xocl-dkms"
TOOL_PACKAGES = ["libxrt-utils", "libxrt-utils-alveo"]
# What the tools name, and can do without.
UNWANTED = re.compile(r"python|protobuf|-base$|provider|^<")
# What the guest needs to boot, in the order of loading. A change here rebuilds the guest.
MODULES = [
    "virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci",
    "virtio_console", "netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "overlay",
    "drm", "crc32c_generic", "libcrc32c",
]  # fmt: skip
# Raise this when a build's folder gains or loses something, so that old ones are not used.
LAYOUT = 2


def mirror():
    """The Debian mirror that this machine already uses."""
    if "XRT_VM_MIRROR" in os.environ:
        return os.environ["XRT_VM_MIRROR"]
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    found = subprocess.check_output([*query, "Release: bookworm"], text=True).split()
    if not found:
        raise Failed("apt has no Debian 12 mirror; set XRT_VM_MIRROR")
    return found[0]


def drift(found):
    """What to add to the message of a failure, given the versions that it came about with."""
    lines = debian.moved(debian.versions_in(HERE / "known-good.txt"), found)
    if not lines:
        return "\nEvery package has the version in known-good.txt, so the cause lies elsewhere."
    return "\n  ".join(["\nSince the build in known-good.txt, these packages have moved:", *lines])


def drift_of(image):
    return drift(debian.versions_in(image / "versions"))


def only(what, candidates):
    """The one thing that a package should have."""
    if len(found := list(candidates)) != 1:
        raise Failed(f"this step failed: finding {what}; there are {len(found)} and not 1")
    return found[0]


def kernel_packages(stable):
    """The release of Debian 12's kernel, and the packages that it takes to build for it."""
    image = only("the kernel behind linux-image-amd64", stable.needs("linux-image-amd64"))
    release = image.removeprefix("linux-image-")
    common = f"linux-headers-{release.removesuffix('amd64')}common"
    return release, [common, image, f"linux-headers-{release}", "linux-kbuild-6.1"]


def tool_packages(later):
    tools = found = set(TOOL_PACKAGES)
    while found := {name for name in later.needs(*found) if not UNWANTED.search(name)} - tools:
        tools = tools | found
    return tools


def compile_drivers(work, headers, step):
    drivers = only("the drivers' source", work.glob("dkms/usr/src/xrt-*/driver/xocl"))
    (work / "extcfg").mkdir()
    shutil.copy(HERE / "extcfg.c", work / "extcfg")
    (work / "extcfg/Kbuild").write_text("obj-m := extcfg.o\n")
    quick = ["nice", "make", f"-j{os.cpu_count()}", "KCFLAGS=-O1 -g0 -w"]
    quick += ["CONFIG_DEBUG_INFO_BTF_MODULES="]
    step(*quick, "-C", headers, f"M={work}/extcfg", "modules")
    for function in ("userpf", "mgmtpf"):  # one after the other, since they share object files
        step(*quick, f"KERNEL_SRC={headers}", cwd=drivers / function)


def make(work, step):
    stable = debian.Archive(mirror(), "bookworm", work / "stable", step)
    later = debian.Archive(mirror(), SUITE, work / "later", step)
    (release, kernel), tools = kernel_packages(stable), tool_packages(later)
    out, linux = work / "out", work / "linux"
    (out / "modules").mkdir(parents=True)
    try:
        files = stable.unpack(kernel, linux) + later.unpack(tools, out / "xrt")
        files += later.unpack([SOURCE_PACKAGE], work / "dkms")
        (out / "versions").write_text("\n".join(files) + "\n")
        headers = linux / f"usr/src/linux-headers-{release}"
        (headers / "Makefile").write_text(f"include {linux}/usr/src/{kernel[0]}/Makefile\n")
        compile_drivers(work, headers, step)
        for module in (*MODULES, "extcfg", "xocl", "xclmgmt"):
            shutil.copy(only(f"{module}.ko", work.rglob(f"{module}.ko")), out / "modules")
        shutil.copy(linux / f"boot/vmlinuz-{release}", out / "vmlinuz")
        (out / "lib").mkdir()
        (linux / "lib/modules").rename(out / "lib/modules")
        step("/sbin/depmod", "--basedir", out, release)
    except (Failed, OSError) as error:
        moved = drift(stable.versions(kernel) | later.versions([*tools, SOURCE_PACKAGE]))
        raise Failed(f"{error}{moved}", CACHE / "build.log") from error
    return out


def image():
    """Return the folder with the guest's kernel, modules and tools, making it if need be."""
    digest = hashlib.sha256((HERE / "extcfg.c").read_bytes() + " ".join(MODULES).encode())
    folder = CACHE.resolve() / f"{SUITE}-{LAYOUT}-{digest.hexdigest()[:12]}"
    return building.cached(folder, "XRT's drivers", PACKAGES, make)
