"""The little Markdown that the reference needs."""

from collections.abc import Iterable, Sequence

NOTICE = "<!-- Generated from the source by `make reference`. Do not edit. -->"


def code(*words: str | None) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in line)} |" for line in lines
    )


def page(title: str, *parts: str) -> str:
    return "\n\n".join((NOTICE, f"# {title}", *(part.strip("\n") for part in parts if part))) + "\n"
