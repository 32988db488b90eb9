"""The programs that are measured."""

import compileall
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

#: The commit of each release that is measured beside this tree.
RELEASES = {"0.1.0": "d293026"}
_REPOSITORY = Path(__file__).parent.parent


@dataclass
class Plugin:
    name: str
    command: list
    #: The flags that turn its API client on, where that is not always on.
    api_flags: tuple = ()
    #: Whether it is a version of fpgaplugin, and so has its metrics, config file and commands.
    is_ours: bool = True
    #: Whether it has ``--clean``.
    cleans: bool = False
    #: Seconds to spend on hot-plug samples. One that polls needs longer to give enough.
    patience: float = 4
    tries: int = 1


def _ours(name, tree, access, **abilities):
    """Every version runs compiled, on this interpreter and its libraries."""
    compileall.compile_dir(tree / "fpgaplugin", quiet=1)
    command = ["env", f"PYTHONPATH={tree}", str(Path(sys.executable).with_name("fpgaplugin"))]
    return Plugin(name, command, (access, "-publish=labels,topology,events"), **abilities)


def _check_out(commit, folder):
    git = ["git", "-C", _REPOSITORY, "archive", commit, "fpgaplugin"]
    archive = subprocess.run(git, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"commit {commit} is needed; in a shallow clone, run `git fetch --unshallow`")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def plugins(folder, access, peer=None, peer_name=None):
    yield _ours("Current", _REPOSITORY, access, cleans=True)
    for version, commit in RELEASES.items():
        yield _ours(version, _check_out(commit, folder / commit), access)
    if peer:  # Intel's does not start without an API server
        yield Plugin(peer_name, [str(peer.absolute()), access], is_ours=False, patience=70, tries=4)
