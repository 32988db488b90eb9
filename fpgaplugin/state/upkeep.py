"""The record which says that the marks on the ports can be believed.

A daemon that does not clean marks nothing, so it removes this record when it starts.
"""

from pathlib import Path

from fpgaplugin.state.records import Records, StateError

#: The folder with a record for each port.
MARKS = "marks"
_KIND, _KEY = "cleaning", "tracking"


def is_tracking(state_dir: Path) -> bool:
    """A damaged record counts. Raises StateError."""
    found = Records(state_dir, _KIND).load()
    return _KEY in found.records or _KEY in found.unreadable


def begin_tracking(state_dir: Path) -> None:
    Records(state_dir, _KIND).put(_KEY, {})


def end_tracking(state_dir: Path) -> str | None:
    """Return why the record is still there, if it is."""
    records = Records(state_dir, _KIND)
    try:
        if records.folder.is_dir():
            records.delete(_KEY)
    except (OSError, StateError) as error:
        return str(error)
    return None
