"""What a rig says of its guest, and the initramfs that is made of that."""

import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(kw_only=True)
class Guest:
    kernel: Path
    #: For each slot, the `pci.Function`s of its card.
    slots: Sequence[Sequence]
    #: `control(target, settings)` answers the card tool with the target's state.
    control: Callable
    #: PCI Express on a Q35 board, or else plain PCI on an i440FX.
    express: bool = False
    kernel_arguments: Sequence[str] = ()
    qemu_arguments: Sequence[str] = ()
    #: A folder of `.ko` files. The command finds them all in /run/vm/modules.
    module_folder: Path | None = None
    #: The names of those to load at boot, in order.
    modules: Sequence[str] = ()
    #: Shell commands that `init` runs next, before the host's files are mounted.
    setup: str = ""
    #: Programs for the command's PATH, by name.
    tools: Mapping[str, str] = field(default_factory=dict)
    #: Files under /lib/firmware, by path.
    firmware: Mapping[str, bytes] = field(default_factory=dict)
    #: What to add to the message if the guest stops early.
    suspects: str = ""


def _job(family, command):
    """A script that runs the command as the caller would."""
    env = {**os.environ, f"{family.upper()}_VM": "1"}
    env["PATH"] = f"/run/vm/bin:{os.environ.get('PATH', os.defpath)}"
    line = shlex.join(["/usr/bin/env", "-i", *(f"{k}={v}" for k, v in env.items()), *command])
    return f"cd {shlex.quote(os.getcwd())} && exec {line}\n"


def initramfs(family, guest, command, shares, work):
    """Pack all that `init` needs into an archive in the folder `work`."""
    tools = {f"{family}-card": (HERE / "card-tool").read_text(), **guest.tools}
    modules = guest.module_folder.glob("*.ko") if guest.module_folder else ()
    files = {
        "init": (HERE / "init").read_text(),
        "bin/busybox": Path("/bin/busybox").read_bytes(),
        "modules": " ".join(guest.modules),
        "setup.sh": f"hostname {family}-vm\n{guest.setup}",
        "shares": "".join(f"share{n} {path}\n" for n, path in enumerate(shares)),
        "vm/job.sh": _job(family, command),
        **{f"vm/bin/{name}": text for name, text in tools.items()},
        **{f"vm/modules/{path.name}": path.read_bytes() for path in modules},
        **{f"lib/firmware/{name}": data for name, data in guest.firmware.items()},
    }
    root = work / "initramfs"
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(content))
        (root / name).chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with open(work / "initramfs.cpio", "wb") as archive:
        cpio = ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"]
        subprocess.run(cpio, input=names.encode(), stdout=archive, cwd=root, check=True)
    return work / "initramfs.cpio"
