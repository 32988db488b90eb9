"""Prometheus's text format.

prometheus_client's own writer checks and escapes every name anew on every line, which was most of
a scrape. Our names are constants, and most sets of labels come again at each scrape.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NewType

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from fpgaplugin.text import printable

#: As they are written, in their braces.
Labels = NewType("Labels", str)
#: All the lines of one metric.
Family = str

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\""})

_number = lru_cache(maxsize=1024)(floatToGoString)


@cache
def labels(**named: object) -> Labels:
    """One with no value is left out."""
    pairs = sorted(
        f'{label}="{printable(str(content)).translate(_ESCAPES)}"'
        for label, content in named.items()
        if content is not None
    )
    return Labels(f"{{{','.join(pairs)}}}" if pairs else "")


def forget_old_labels(lines: int) -> None:
    """After a scrape of so many lines. The labels of pods and cards that have gone pile up."""
    if labels.cache_info().currsize > 2 * lines:
        labels.cache_clear()


def _head(name: str, text: str, kind: str) -> tuple[str, str]:
    """The metric's full name, and the lines that come before its samples."""
    name = f"{name}_total" if kind == "counter" else name
    return name, f"# HELP {name} {text}\n# TYPE {name} {kind}\n"


def family(
    name: str, text: str, samples: Iterable[tuple[Labels, float]], kind: str = "gauge"
) -> Family:
    """Of a repeated series only the first is kept, since it would fail the whole scrape."""
    name, head = _head(name, text, kind)
    values: dict[Labels, float] = {}
    for series, value in samples:
        values.setdefault(series, value)
    return head + "".join([f"{name}{key} {_number(value)}\n" for key, value in values.items()])


def collected(metric: Metric) -> Family:
    """One of a registry's counters, gauges and histograms."""
    _, head = _head(metric.name, metric.documentation, metric.type)
    samples = (f"{s.name}{labels(**s.labels)} {_number(s.value)}\n" for s in metric.samples)
    return head + "".join(samples)
