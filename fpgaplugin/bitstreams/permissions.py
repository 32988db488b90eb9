"""Which namespaces may have which functions. A rule binds a function under all of its names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from attrs import frozen

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.store import Index
from fpgaplugin.config import FunctionRule
from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Port
from fpgaplugin.text import as_key, parse_id, quoted


class Barred(OperationError):
    pass


def barred_to(namespace: str, rules: Collection[FunctionRule]) -> frozenset[str]:
    """The names and IDs that a namespace may not have. Rules for one function add up."""
    allowed = (r for r in rules if any(fnmatchcase(namespace, glob) for glob in r.namespaces))
    return frozenset({as_key(r.function) for r in rules} - {as_key(r.function) for r in allowed})


@frozen
class Permissions:
    namespace: str
    barred: frozenset[str]
    index: Index

    def allows(self, build: Build) -> bool:
        header = build.header
        keys = build.keys | self._keys_of(header.function_id, generic=False)
        if header.build_id:  # a copy of it may have the name that a rule gives
            keys |= self._keys_of(as_key(header.build_id), generic=True)
        return self.barred.isdisjoint(keys)

    def check_build(self, build: Build) -> None:
        if not self.allows(build):
            raise Barred(f"function {build.name} is not allowed in namespace {self.namespace}")

    def check_loaded(self, port: Port, recorded: Iterable[str], *, trusting: bool) -> None:
        """``recorded`` has the keys of the image that we loaded there, if we did.

        With ``trusting``, a function that nobody knows is taken for a workload's own.
        """
        if port.function_id is None:
            return
        keys = set(recorded)
        # With no record, it could be any of the images that share its ID.
        keys |= self._keys_of(port.function_id, generic=not keys)
        for build in self.index.builds.values():
            if build.header.build_id and as_key(build.header.build_id) in keys:
                keys |= build.keys
        if self.barred & {port.function_id, *keys}:
            raise Barred(
                f"{port.name} has function {port.function_id} loaded, which is not allowed in "
                f"namespace {self.namespace}; ask for a function that is"
            )
        unknown = sorted(n for n in self.barred if not parse_id(n) and not self.index.matching(n))
        if unknown and not (keys or trusting):
            raise Barred(
                f"cannot tell whether the function on {port.name} is {quoted(unknown[0])}, which "
                f"is not allowed in namespace {self.namespace}, since the store has neither; "
                "ask for a function, or have that rule give a function ID"
            )

    def check_unknown(self, port: Port, platform: Platform) -> None:
        """Nothing says what is loaded, so no barred function may be one that could be."""
        for key in sorted(self.barred):
            builds = self.index.matching(key).values()
            if not builds or any(platform.takes(build.header.platform) for build in builds):
                raise Barred(
                    f"cannot tell whether the function on {port.name} is {quoted(key)}, which is "
                    f"not allowed in namespace {self.namespace}, since this card does not show it; "
                    "ask for a function, or have one loaded with `fpgaplugin program`"
                )

    def _keys_of(self, function_id: str, *, generic: bool) -> frozenset[str]:
        builds = self.index.matching(function_id).values()
        return frozenset(k for b in builds if generic or not b.header.generic_id for k in b.keys)
