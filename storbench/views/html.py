"""Results as HTML, for a notebook's output and for the report. All text is escaped here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from storbench.explore.series import Sweep
from storbench.gates.comparison import HEADINGS, Comparison
from storbench.results.result import Result
from storbench.views.cells import Grid, Notice, finding_notice, result_notices
from storbench.views.sweeps import conclusions, sweep_grid, sweep_headline, sweep_notices
from storbench.views.terminal import footer, result_grid
from storbench.views.text import headline, printable

Shown: TypeAlias = Result | Sweep | Comparison

# Translucent colours over the inherited ones suit light and dark notebook themes alike.
STYLE = """
.sb{font-variant-numeric:tabular-nums;line-height:1.45;overflow-wrap:anywhere}
div.sb p{margin:.4em 0}
div.sb .sb-notice{border-left:4px solid #e69f00;background:#e69f001c;padding:.3em .7em}
div.sb .sb-grave{border-left-color:#d0341c;background:#d0341c1c}
.sb .sb-title,.sb .sb-answer,.sb .sb-rate{font-weight:600}
.sb .sb-small{opacity:.7;font-size:.9em}
.sb .sb-scroll{overflow-x:auto}
div.sb table{border-collapse:collapse;margin:.5em 0;table-layout:auto;font-size:inherit}
div.sb table th,div.sb table td{padding:.25em .7em;text-align:left;vertical-align:top;
border-bottom:1px solid #8884;overflow-wrap:break-word}
div.sb table th{font-weight:400;opacity:.7}
div.sb table .sb-figure{text-align:right;white-space:nowrap}
"""


def element(tag: str, text: str, classes: str = "") -> str:
    return wrap(tag, escape(printable(text)), classes)


def wrap(tag: str, html: str, classes: str = "") -> str:
    return f'<{tag} class="{classes}">{html}</{tag}>' if classes else f"<{tag}>{html}</{tag}>"


def notebook_html(shown: Shown) -> str:
    # Jupyter would typeset whatever stands between two dollar signs in a path.
    content = notices_html(notices_of(shown)) + figures_html(shown)
    return wrap("style", STYLE) + wrap("div", content, "sb tex2jax_ignore mathjax_ignore")


def notices_of(shown: Shown) -> list[Notice]:
    if isinstance(shown, Comparison):
        return _comparison_notices(shown)
    return sweep_notices(shown) if isinstance(shown, Sweep) else result_notices(shown)


def _comparison_notices(comparison: Comparison) -> list[Notice]:
    sides = {"old": comparison.old, "new": comparison.new}
    advice = [
        notice._replace(message=f"{name}: {notice.message}", grave=False)
        for name, side in sides.items()
        for notice in map(finding_notice, side.findings if side else ())
        if not (notice.grave and comparison.objections)
    ]
    return [*(Notice("INVALID:", why, True) for why in comparison.objections), *advice]


def notices_html(notices: Iterable[Notice]) -> str:
    return "".join(
        wrap(
            "p",
            f"{element('b', notice.label)} {element('span', notice.message)}",
            "sb-notice sb-grave" if notice.grave else "sb-notice",
        )
        for notice in notices
    )


def figures_html(shown: Shown) -> str:
    if isinstance(shown, Comparison):
        return _comparison_html(shown)
    if isinstance(shown, Sweep):
        answers = "".join(element("p", line, "sb-answer") for line in conclusions(shown))
        title = element("p", sweep_headline(shown), "sb-title")
        return title + grid_html(sweep_grid(shown)) + answers
    titles = [f"{name}: {headline(job.workload)}" for name, job in shown.jobs.items()]
    lines = (element("p", title, "sb-title") for title in titles or [headline(shown.workload)])
    return "".join(lines) + grid_html(result_grid(shown)) + element("p", footer(shown), "sb-small")


def _comparison_html(comparison: Comparison) -> str:
    above = (*comparison.objections, *(finding.message for finding in comparison.new.findings))
    remarks = (line for line in comparison.remarks() if not line.endswith(above))
    return (
        element("p", f"{comparison.verdict}: {comparison.headline()}", "sb-answer")
        + grid_html(Grid(HEADINGS, comparison.rows(), remarks=True))
        + "".join(element("p", line, "sb-small") for line in remarks)
    )


def grid_html(grid: Grid) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return wrap("tr", "".join(cell(tag, *pair) for pair in enumerate(cells)))

    def cell(tag: str, column: int, text: str) -> str:
        rate = " sb-rate" * grid.is_rate(column)
        return element(tag, text, "sb-figure" * grid.is_figure(column) + rate)

    if not grid.rows:
        return ""
    head = wrap("thead", row("th", grid.headings)) if any(grid.headings) else ""
    body = wrap("tbody", "".join(row("td", cells) for cells in grid.rows))
    return wrap("div", wrap("table", head + body), "sb-scroll")
