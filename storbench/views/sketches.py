"""Small lines of a result's rate and tail over time, for a page of too many to plot in full."""

from collections.abc import Callable, Iterator

import numpy as np

from storbench.base.units import format_count, format_duration
from storbench.results.downtime import Pause
from storbench.results.result import Result
from storbench.results.series import Floats
from storbench.views.html import element, wrap

_WIDTH, _HEIGHT, _POINTS = 400, 48, 50


def sketches(result: Result) -> Iterator[str]:
    if not result.ops or result.timeline.reported is not None:
        return
    timeline = result.timeline.coarsened(_POINTS)
    lines = {
        "Operations per second": (timeline.iops, format_count),
        "p99 latency": (timeline.percentile(99), format_duration),
    }
    for name, (values, text_of) in lines.items():
        yield _sketch(name, timeline.edges, values, text_of, result.pauses)


def _sketch(
    name: str, edges: Floats, values: Floats, text_of: Callable[[float], str], pauses: list[Pause]
) -> str:
    """Steps on a scale from zero. An interval in which nothing completed is drawn at zero."""
    values = np.nan_to_num(values)
    xs = np.repeat(edges, 2)[1:-1] / edges[-1] * _WIDTH
    ys = np.repeat(1 - values / (values.max() or 1), 2) * (_HEIGHT - 2) + 1
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    shape = f'<polygon points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}" fill="#0072b21a"/>'
    shape += f'<polyline points="{points}" fill="none" stroke="#0072b2"/>'
    for left, width in np.reshape(pauses, (-1, 2)) / edges[-1] * _WIDTH:
        place = f'x="{left:.1f}" width="{max(width, 1):.1f}" height="{_HEIGHT}"'
        shape += f'<rect {place} fill="#d55e0040"/>'
    caption = f"{name} over {format_duration(edges[-1])}, from 0 to {text_of(values.max())}"
    picture = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{shape}</svg>'
    return wrap("div", element("p", caption, "sb-note") + picture)
