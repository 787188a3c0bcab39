"""The look that all plots share: colours, headings that lead with findings, and legends."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text

from storbench.base.text import printable
from storbench.views.document import Notice

# Okabe and Ito's colours, which colour-blind readers tell apart. Dashes and markers differ too.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
_COLOURS = (BLUE, VERMILION, GREEN, "#cc79a7", ORANGE, "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vP"
INK, GREY, FAINT = "#1c1f23", "#5f666d", "#e3e6e9"
_ALARM, _CAUTION = "#b3200c", "#8a5a00"

SIZE = (7.6, 4.4)  # inches
_SMALL = 8.5  # points
_LINE = 12.5

_heading_lines: WeakSet[Text] = WeakSet()
_notices: WeakKeyDictionary[Axes, list[Notice]] = WeakKeyDictionary()  # of results drawn so far


def literal(text: str) -> str:
    """Text that matplotlib shows as it is: no mathtext, and not hidden for a leading `_`."""
    return (" " if text.startswith("_") else "") + printable(text).replace("$", r"\$")


def pen(index: int, marked: bool = False) -> dict[str, Any]:
    """How to draw the line with this number."""
    line = {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}
    marker = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 5} if marked else {}
    return {**line, "linewidth": 1.7, **marker}


def next_pen(ax: Axes, marked: bool = False) -> dict[str, Any]:
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_")]
    return pen(len(named), marked)


def canvas(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color("#b4bac0")
    ax.tick_params(which="both", color="#b4bac0", labelcolor=INK, labelsize=9)
    ax.grid(color=FAINT, linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def legend(ax: Axes, title: str = "") -> None:
    """Beside the axes, where it covers no data."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=9,
            title=literal(title) or None,
            title_fontsize=9,
            alignment="left",
        )


def shortened(text: str, most: int = 28) -> str:
    """For a legend or a tick. Names tend to differ at one end or the other."""
    half = most // 2
    return literal(text if len(text) <= most else f"{text[: half - 1]}…{text[-half:]}")


def note(
    ax: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], **how: Any
) -> Annotation:
    """A label some points away from a place in the data."""
    how = {"fontsize": _SMALL, "color": GREY, "in_layout": False, **how}
    return ax.annotate(literal(text), at, offset, textcoords="offset points", **how)


def heading(ax: Axes, title: str, subtitle: str, notices: Sequence[Notice]) -> None:
    """The title, then any warning, then the workload. A shared plot keeps every warning."""
    old = [text for text in ax.texts if text in _heading_lines]
    for text in old:
        text.remove()
    notices = _notices[ax] = [*(_notices.get(ax, ()) if old else ()), *notices]
    lines = [
        *_wrapped(ax, _briefs(n for n in notices if n.grave), color=_ALARM, weight="bold"),
        *_wrapped(ax, _briefs(n for n in notices if not n.grave), color=_CAUTION),
        *_wrapped(ax, subtitle, color=GREY),
    ]
    for place, (line, how) in enumerate(reversed(lines)):
        offset = (0, 7 + _LINE * place)
        _heading_lines.add(note(ax, line, (0, 1), offset, xycoords="axes fraction", **how))
    title = "\n".join(map(literal, textwrap.wrap(title, _columns(ax, 13), max_lines=2)))
    ax.set_title(title, loc="left", pad=10 + _LINE * len(lines), size=11.5, weight="bold", c=INK)


def _briefs(notices: Iterable[Notice]) -> str:
    return "; ".join(dict.fromkeys(notice.brief for notice in notices if notice.brief))


def _wrapped(ax: Axes, text: str, **how: Any) -> list[tuple[str, dict[str, Any]]]:
    return [(line, how) for line in textwrap.wrap(text, _columns(ax, _SMALL), max_lines=3)]


def _columns(ax: Axes, font_size: float) -> int:
    """About how many characters fit across the axes."""
    points = ax.get_window_extent().width / ax.figure.dpi * 72
    return max(20, int(points / (font_size * 0.52)))
