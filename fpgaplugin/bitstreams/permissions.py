"""Which namespaces may have which functions. A rule binds a function under all of its names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from attrs import frozen

from fpgaplugin.bitstreams.errors import ProgrammingError
from fpgaplugin.bitstreams.formats import as_key
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.store import Index
from fpgaplugin.config import FunctionRule
from fpgaplugin.hardware import Port
from fpgaplugin.text import parse_id, quoted


def barred_to(namespace: str, rules: Collection[FunctionRule]) -> frozenset[str]:
    """The names and IDs that a namespace may not have. Rules for one function add up."""
    allowed = (r for r in rules if any(fnmatchcase(namespace, glob) for glob in r.namespaces))
    return frozenset({as_key(r.function) for r in rules} - {as_key(r.function) for r in allowed})


@frozen
class Permissions:
    namespace: str
    barred: frozenset[str]
    index: Index

    def check_image(self, image: Image) -> None:
        keys = image.header.keys | self._keys_of(image.header.function_id, generic=False)
        if keys & self.barred:
            raise ProgrammingError(
                f"function {image.header} is not allowed in namespace {self.namespace}"
            )

    def check_loaded(self, port: Port, recorded: Iterable[str]) -> None:
        """``recorded`` has the keys of the image that we loaded there, if we did."""
        if port.function_id is None:
            return
        keys = set(recorded)
        # With no record, it could be any of the images that share its ID.
        keys |= self._keys_of(port.function_id, generic=not keys)
        if self.barred & {port.function_id, *keys}:
            raise ProgrammingError(
                f"{port.name} has function {port.function_id} loaded, which is not allowed in "
                f"namespace {self.namespace}; ask for a function that is"
            )
        unknown = sorted(n for n in self.barred if not parse_id(n) and not self.index.matching(n))
        if unknown and not keys:
            raise ProgrammingError(
                f"cannot tell whether the function on {port.name} is {quoted(unknown[0])}, which "
                f"is not allowed in namespace {self.namespace}, since the store has neither; "
                "ask for a function, or have that rule give a function ID"
            )

    def check_unknown(self, port: Port, interface_id: str | None) -> None:
        """Nothing says what is loaded, so no barred function may be one that could be."""
        for key in sorted(self.barred):
            images = self.index.matching(key).values()
            if not images or any(image.header.interface_id == interface_id for image in images):
                raise ProgrammingError(
                    f"cannot tell whether the function on {port.name} is {quoted(key)}, which is "
                    f"not allowed in namespace {self.namespace}, since this card does not show it; "
                    "ask for a function, or have one loaded with `fpgaplugin program`"
                )

    def _keys_of(self, function_id: str, *, generic: bool) -> frozenset[str]:
        headers = (image.header for image in self.index.matching(function_id).values())
        return frozenset(key for h in headers if generic or not h.generic_id for key in h.keys)
