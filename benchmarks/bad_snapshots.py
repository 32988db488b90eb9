"""Snapshots under the size limit that are costly to refuse, each in another way."""

from fpgaplugin.sim.manifest import SIZE_LIMIT

_HEAD = "fpgaplugin-snapshot 1\n"
_ROOM = SIZE_LIMIT - 20_000
# One such character makes Python keep a whole string at four bytes a character.
_WIDE = "\N{ELECTRIC PLUG}"


def bad_snapshots():
    yield _HEAD + "ab\n" * (_ROOM // 3)
    yield _HEAD + f" f /sys/devices/x 644 {_WIDE}" + "x" * _ROOM + " \n"
    yield _HEAD + "l /sys/devices/x 777 " + "ab/" * (_ROOM // 3) + "\nend\n"
    deep = f"/{'x' * 250}" * 44
    yield _HEAD + "".join(f"d /sys/devices/{n}{deep} 755 -\n" for n in range(_ROOM // 11_100))
