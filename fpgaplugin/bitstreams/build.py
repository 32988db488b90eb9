"""An image, under the names that it goes by."""

from attrs import frozen

from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.reference import Design
from fpgaplugin.drivers.images import Header
from fpgaplugin.text import as_key, printable


@frozen
class Build:
    image: Image
    #: Those that an administrator gave it.
    given: tuple[str, ...] = ()

    @property
    def header(self) -> Header:
        return self.image.header

    @property
    def label(self) -> str:
        return self.image.label

    @property
    def names(self) -> tuple[str, ...]:
        """Those that come from outside the file."""
        return (*self.given, self.image.path.stem) if self.header.named_by_file else self.given

    @property
    def name(self) -> str:
        header = self.header
        return printable(
            next(iter(self.names), header.build_id or header.name or header.function_id)
        )

    @property
    def keys(self) -> frozenset[str]:
        """All by which it can be asked for."""
        return self.header.keys.union(map(as_key, self.names))

    @property
    def sha256(self) -> str:
        """Reads the whole file, the first time."""
        return self.image.contents.payload_sha256

    @property
    def design(self) -> Design:
        return Design(function_id=self.header.function_id, name=self.name, sha256=self.sha256)
