"""Keeps each line of ``gres.conf`` on a card, though the kernel gives that card other files."""

from collections.abc import Mapping, Sequence

from fpgaplugin.frontends.host.requests import Gres


def follow(
    listed: Sequence[Gres], present: Mapping[str, Gres], before: Mapping[str, int]
) -> tuple[list[Gres], dict[str, int]]:
    """Return the lines with the files that their devices have now, and ``before`` for next time.

    That has the line on which each device last was, by its key. A device that was never on one
    may have been left out on purpose, and so fills no gap.
    """
    placed: dict[int, str] = {}
    fitting = [
        (line, key)
        for line, gres in enumerate(listed)
        for key, device in present.items()
        if gres.type in ("", device.type)
    ]
    by_files = [(n, key) for n, key in fitting if set(listed[n].files) == set(present[key].files)]
    # A job may have that line, and Slurm takes the others for free.
    as_before = [(line, key) for line, key in fitting if before.get(key) == line]
    displaced = [(line, key) for line, key in fitting if key in before]
    for line, key in (*by_files, *as_before, *displaced):
        if line not in placed and key not in placed.values():
            placed[line] = key
    now = [present[placed[line]] if line in placed else gres for line, gres in enumerate(listed)]
    return now, {**before, **{key: line for line, key in placed.items()}}
