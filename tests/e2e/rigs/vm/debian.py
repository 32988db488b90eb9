"""Unpacks packages from any suite of Debian without installing them, and says which have moved."""

import re
import subprocess

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Archive:
    """One suite of Debian, seen through an apt that keeps its own state in `folder`."""

    def __init__(self, mirror, suite, folder, step):
        self._step, self._folder = step, folder
        for name in ("lists/partial", "debs"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n")
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder,
            "APT::Sandbox::User": "root",
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]
        step("apt-get", *self._options, "--error-on=any", "update")

    def _ask(self, *words):
        query = ["apt-cache", *self._options, *words]
        return subprocess.run(query, capture_output=True, text=True, env={"LC_ALL": "C"}).stdout

    def needs(self, *packages):
        return set(re.findall(r"Depends: (\S+)", self._ask("depends", "--important", *packages)))

    def versions(self, packages):
        """The version of each of these packages that the suite has."""
        listing = self._ask("show", "--no-all-versions", *packages)
        return dict(re.findall(r"^Package: (\S+)$.*?^Version: (\S+)$", listing, re.M | re.S))

    def unpack(self, packages, target):
        """Return the names of the files, which tell the versions."""
        debs = self._folder / "debs"
        self._step("apt-get", *self._options, "download", *sorted(packages), cwd=debs)
        files = sorted(debs.iterdir())
        for file in files:
            self._step("dpkg", "-x", file, target)
            file.unlink()
        return [file.name.replace("%3a", ":") for file in files]


def versions_in(file):
    """Read a list of the names that `unpack` returns."""
    return dict(name.split("_")[:2] for name in file.read_text().split())


def moved(known, found):
    """A line for each package that differs between two maps of names to versions."""
    lines = []
    for name in sorted(known.keys() | found.keys()):
        if name not in found:
            lines.append(f"{name} {known[name]} is gone")
        elif name not in known:
            lines.append(f"{name} {found[name]} is new")
        elif known[name] != found[name]:
            lines.append(f"{name} went from {known[name]} to {found[name]}")
    return lines
