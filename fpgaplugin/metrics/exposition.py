"""Prometheus's text format.

prometheus_client's own writer checks and escapes every name anew on every line, which was most of
a scrape. Our names are constants, and most sets of labels come again at each scrape.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from fpgaplugin.text import printable

Labels = Mapping[str, object]
#: All the lines of one metric.
Family = str

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\""})

_number = lru_cache(maxsize=1024)(floatToGoString)


@lru_cache(maxsize=8192)
def _braces(*labels: tuple[str, object]) -> str:
    pairs = sorted(
        f'{label}="{printable(str(content)).translate(_ESCAPES)}"'
        for label, content in labels
        if content is not None
    )
    return f"{{{','.join(pairs)}}}" if pairs else ""


def forget_old_labels(lines: int) -> None:
    """After a scrape of so many lines. The labels of pods and cards that have gone pile up."""
    if _braces.cache_info().currsize > 2 * lines:
        _braces.cache_clear()


def _lines(name: str, text: str, kind: str, values: Mapping[str, float]) -> Family:
    samples = "".join([f"{series} {_number(value)}\n" for series, value in values.items()])
    return f"# HELP {name} {text}\n# TYPE {name} {kind}\n{samples}"


def _full_name(name: str, kind: str) -> str:
    return f"{name}_total" if kind == "counter" else name


def family(
    name: str, text: str, samples: Iterable[tuple[Labels, float]], kind: str = "gauge"
) -> Family:
    """A label with no value is left out. A repeated series would fail the whole scrape."""
    name = _full_name(name, kind)
    values: dict[str, float] = {}
    for labels, value in samples:
        values.setdefault(name + _braces(*labels.items()), value)
    return _lines(name, text, kind, values)


def collected(metric: Metric) -> Family:
    """One of a registry's counters, gauges and histograms."""
    values = {each.name + _braces(*each.labels.items()): each.value for each in metric.samples}
    return _lines(_full_name(metric.name, metric.type), metric.documentation, metric.type, values)
