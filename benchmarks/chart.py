"""The results as an SVG bar chart. Each row has a scale of its own."""

from xml.sax.saxutils import escape

_COLOURS = ("#2563eb", "#9ca3af", "#4b5563")
_LABELS, _BARS, _BAR = 380, 360, 13


def number(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.{1 if value >= 1 else 2}f}"


def _text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _bar(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{_BAR - 2}" fill="{colour}"/>'


def render(rows, plugins):
    """``rows`` maps (name, unit) to each plugin's value."""
    shapes = [_text(_LABELS - 10, 22, "Shorter is better", "end")]
    for n, plugin in enumerate(plugins):
        left = _LABELS + 130 * n
        shapes += [_bar(left, 12, _BAR, _COLOURS[n]), _text(left + 20, 22, plugin)]
    y = 42
    for (name, unit), values in rows.items():
        if len(values) < len(plugins):
            continue
        shapes.append(_text(_LABELS - 10, y + _BAR * len(plugins) // 2 + 3, name, "end"))
        for plugin, colour in zip(plugins, _COLOURS, strict=False):
            width = max(1, _BARS * values[plugin] / max(values.values()))
            label = f"{number(values[plugin])} {unit}"
            shapes += [_bar(_LABELS, y, width, colour), _text(_LABELS + width + 6, y + 10, label)]
            y += _BAR
        y += 12
    size = f'width="{_LABELS + _BARS + 100}" height="{y}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])
