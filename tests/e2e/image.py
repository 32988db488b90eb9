"""Build the project's Dockerfile with no Docker engine and no image registry.

buildah builds it on a base that debootstrap makes. ``python -m tests.e2e.image`` prints the
path of the resulting archive.
"""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from fpgaplugin import __version__
from tests.e2e.packages import CACHE, locked, run, system

ROOT = Path(__file__).parents[2]
NAME = f"localhost/fpgaplugin:{__version__}"
BASE = "localhost/debian:bookworm"
FOLDER = CACHE / "image"
ARCHIVE = FOLDER / "fpgaplugin.tar"
BUILDAH = ["buildah", "--root", FOLDER / "storage", "--runroot", FOLDER / "run"]


def archive():
    """Return the image as a docker archive, building it first if its inputs changed."""
    stamp = FOLDER / "inputs.sha256"
    with locked("image"):
        digest = digest_of_inputs()
        if not (ARCHIVE.exists() and stamp.exists() and stamp.read_text() == digest):
            system("buildah")
            system("runc")
            FOLDER.mkdir(exist_ok=True)
            stamp.unlink(missing_ok=True)
            make_base()
            build()
            stamp.write_text(digest)
    return ARCHIVE


def digest_of_inputs():
    ignore = (ROOT / ".dockerignore").read_text().split()
    names = ["Dockerfile", ".dockerignore", *(line[1:] for line in ignore if line[0] == "!")]
    digest = hashlib.sha256()
    for name in names:
        for path in sorted([ROOT / name, *(ROOT / name).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def make_base():
    if subprocess.run([*BUILDAH, "images", BASE], capture_output=True).returncode == 0:
        return
    system("debootstrap")
    with tempfile.TemporaryDirectory() as context:
        # In a mount namespace, so that an interrupted run leaves no /proc mounted in there.
        bootstrap = ["debootstrap", "--variant=minbase", "bookworm", "root"]
        run("unshare", "--mount", *bootstrap, cwd=context)
        run("chroot", "root", "apt-get", "clean", cwd=context)
        Path(context, "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
        run(*BUILDAH, "build", "--quiet", "--tag", BASE, context)


def build():
    # pip should trust whom this machine trusts, or a build behind a proxy would fail.
    trusted = os.environ.get("PIP_CERT", "/etc/ssl/certs/ca-certificates.crt")
    (FOLDER / "pip.conf").write_text("[global]\ncert = /run/trusted.crt\nquiet = 1\n")
    run(
        *BUILDAH, "build", "--quiet", "--layers", "--pull-never", "--network=host",
        f"--volume={trusted}:/run/trusted.crt:ro", f"--volume={FOLDER}/pip.conf:/etc/pip.conf:ro",
        f"--build-arg=BASE={BASE}", f"--build-arg=VERSION={__version__}", f"--tag={NAME}", ROOT,
    )  # fmt: skip
    partial = ARCHIVE.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    run(*BUILDAH, "push", "--quiet", NAME, f"docker-archive:{partial}:{NAME}")
    partial.replace(ARCHIVE)


if __name__ == "__main__":
    print(archive())
