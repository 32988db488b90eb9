"""Writes and reads the lines of Slurm's configuration that describe a node's FPGAs."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fpgaplugin.config import ConfigError
from fpgaplugin.frontends.host.requests import NAME, Gres, Stock

_INCLUDE_DEPTH = 8

#: Spells out one of Slurm's lists, such as ``node[1-3]``.
Expand = Callable[[str], list[str]]


def render(node: str, stock: Stock) -> Iterator[str]:
    for gres in stock.gres:
        key = "File" if len(gres.files) == 1 else "MultipleFiles"
        yield f"NodeName={node} Name={NAME} Type={gres.type} {key}={','.join(gres.files)}"


def node_settings(stock: Stock) -> str:
    """What to add to the node's line in ``slurm.conf``."""
    types = Counter(gres.type for gres in stock.gres)
    gres = ",".join(f"{NAME}:{kind}:{count}" for kind, count in types.items())
    return f"Gres={gres} Features={','.join(stock.features)}"


def _records(path: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    if depth > _INCLUDE_DEPTH:
        raise ConfigError(f"{path} is included more than {_INCLUDE_DEPTH} deep")
    try:
        lines = path.read_text("utf-8-sig").replace("\\\n", "").splitlines()
        records = [shlex.split(line, comments=True) for line in lines]
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for words in records:
        if len(words) == 2 and words[0].lower() == "include":
            yield from _records(path.parent / words[1], depth + 1)
        else:
            yield {key.lower(): value for key, _, value in (word.partition("=") for word in words)}


def read(path: Path, node: str, expand: Expand) -> list[Gres]:
    """This node's FPGAs, in the order of the file. Raises ConfigError."""
    found = []
    for record in _records(path):
        if record.get("name", "").lower() != NAME or node not in expand(
            record.get("nodename", node)
        ):
            continue
        kind = record.get("type", "").lower()
        if "multiplefiles" in record:
            found.append(Gres(kind, tuple(expand(record["multiplefiles"]))))
        elif files := record.get("file") or record.get("files"):
            found += (Gres(kind, (file,)) for file in expand(files))
        else:
            raise ConfigError(f"{path}: an FPGA has no File; use `fpgaplugin slurm gres`")
    return found


def confines_jobs(path: Path) -> bool:
    """Whether the ``cgroup.conf`` beside it ties a job to the very files of its lines."""
    cgroup_conf = path.with_name("cgroup.conf")
    records = _records(cgroup_conf) if cgroup_conf.exists() else ()
    return any(record.get("constraindevices", "no").lower() != "no" for record in records)
