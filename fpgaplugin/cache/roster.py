"""The names in the folders where cards appear, and the words by which events refer to them."""

import threading
from collections.abc import Collection, Iterable, Iterator

from attrs import define, field

from fpgaplugin import drivers
from fpgaplugin.drivers import Discovery, Probe

# A folder with fewer entries is listed sooner than an event's names are looked up in it.
_FEW = 64


@define(eq=False)
class Entry:
    """A name in one of the folders where cards appear."""

    folder: str
    name: str
    #: The names by which an event can refer to it.
    words: frozenset[str] = frozenset()
    #: What to poll; None if only a full read will do.
    probe: Probe | None = None
    #: Held by the thread that is using its probe or its memory.
    turn: threading.Lock = field(factory=threading.Lock)
    #: For its driver.
    memory: dict[str, object] = field(factory=dict)
    reading: bool = False
    seen: bool = False
    hung: bool = False
    #: The rules by which it was last read.
    discovery: Discovery | None = None
    #: The names of everything in its group, where a rule could go by them.
    mates: frozenset[str] = frozenset()


@define
class Moves:
    came: list[Entry] = field(factory=list)
    went: list[Entry] = field(factory=list)
    #: Whether every event that was looked up led to an entry, old or new.
    is_explained: bool = False


class Roster:
    """Any thread can iterate over it, and ask whether it :meth:`is_current`."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Entry]] = {folder: {} for folder in drivers.FOLDERS}
        self._by_word: dict[str, set[Entry]] = {}

    def __iter__(self) -> Iterator[Entry]:
        return iter([entry for entries in self._entries.values() for entry in [*entries.values()]])

    def __contains__(self, entry: Entry) -> bool:
        return self._entries[entry.folder].get(entry.name) is entry

    def called(self, word: str) -> Collection[Entry]:
        return self._by_word.get(word, ())

    def call(self, entry: Entry, words: frozenset[str]) -> None:
        """Have an entry answer to these words, and to no others."""
        for word in entry.words - words:
            self._by_word[word].remove(entry)
            if not self._by_word[word]:
                del self._by_word[word]
        for word in words - entry.words:
            self._by_word.setdefault(word, set()).add(entry)
        entry.words = words

    def is_current(self, discovery: Discovery, folder: str) -> bool:
        return self._entries[folder].keys() == set(drivers.entries(discovery, folder))

    def relist(self, discovery: Discovery) -> Moves:
        moves = Moves()
        for folder, entries in self._entries.items():
            self._toggle(folder, entries.keys() ^ drivers.entries(discovery, folder), moves)
        return moves

    def look_up(self, discovery: Discovery, events: Iterable[Iterable[str]]) -> Moves:
        """As quick for any number of cards, but it may miss what their words do not lead to."""
        leads = [set(self._leads(discovery, words)) for words in events]
        names, moves = set[str]().union(*leads), Moves()
        for folder, entries in self._entries.items():
            if len(entries) < _FEW:
                before, now = set(entries), set(drivers.entries(discovery, folder))
            else:
                before = entries.keys() & names
                now = {name for name in names if drivers.is_entry(discovery, folder, name)}
            leads = [lead for lead in leads if lead.isdisjoint(before | now)]
            self._toggle(folder, before ^ now, moves)
        moves.is_explained = not leads
        return moves

    def _leads(self, discovery: Discovery, words: Iterable[str]) -> Iterator[str]:
        for word in words:
            # Both, since a part's name can have passed from one card to another.
            yield from (entry.name for entry in self.called(word))
            yield from drivers.lineage(discovery, word)

    def _toggle(self, folder: str, names: Iterable[str], moves: Moves) -> None:
        entries = self._entries[folder]
        for name in sorted(names):
            if entry := entries.pop(name, None):
                self.call(entry, frozenset())
                moves.went.append(entry)
            else:
                entries[name] = entry = Entry(folder, name)
                self.call(entry, frozenset({name}))
                moves.came.append(entry)
