"""A result at a glance: findings first, then a row of figures for each series."""

import io
import math
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from storbench.results.findings import Finding
from storbench.results.result import Figures, Result
from storbench.results.timeline import is_counted
from storbench.units import format_duration, format_size
from storbench.views.cells import (
    Grid,
    Notice,
    figure_cells,
    figure_headings,
    finding_notice,
    result_notices,
)
from storbench.views.text import headline, printable

_LATENCIES = ("mean", "p50", "p99", "p99.9", "max")


def console(stderr: bool = False) -> Console:
    """Prints users' text as it is, and leaves lines whole for a pipe."""
    terminal = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 1000
    return terminal


def summary_text(result: Result) -> str:
    return plain_text(summary(result))


def plain_text(content: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=1000, force_jupyter=False, color_system=None).print(content)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def summary(result: Result) -> RenderableType:
    return Group(*_lines(result))


def _lines(result: Result) -> Iterator[RenderableType]:
    yield from map(notice_line, result_notices(result))
    for name, job in result.jobs.items():
        yield Text.assemble((f"{printable(name)}: ", "bold"), headline(job.workload))
    if not result.jobs:
        yield Text(headline(result.workload), "bold")
    if result.timeline.series:
        yield grid_table(result_grid(result))
    yield Text(footer(result), "dim")


def finding_line(finding: Finding) -> Text:
    return notice_line(finding_notice(finding))


def notice_line(notice: Notice) -> Text:
    return Text.assemble(
        (notice.label, "bold red" if notice.grave else "yellow"), " ", notice.message
    )


def rows(result: Result) -> list[tuple[str, Figures]]:
    """What a table of this result shows, each with its label."""
    parts = result.jobs if len(result.jobs) > 1 else {"": result}
    labelled = [
        (f"{part} {name}".lstrip(), name, figures)
        for part, job in parts.items()
        for name, figures in job.by_op.items()
    ]
    shown: list[tuple[str, Figures]] = [(label, figures) for label, _, figures in labelled]
    if sum(is_counted(name) for _, name, _ in labelled) > 1:
        shown.append(("total", result))
    return shown + list(result.hosts.items())


def result_grid(result: Result) -> Grid:
    errors = bool(result.errors)
    return Grid(
        ["", *figure_headings(_LATENCIES, errors)],
        [[printable(name), *figure_cells(part, _LATENCIES, errors)] for name, part in rows(result)],
    )


def grid_table(grid: Grid) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    for column, heading in enumerate(grid.headings):
        if grid.is_figure(column):
            table.add_column(Text(heading), justify="right", no_wrap=True)
        else:
            table.add_column(Text(heading), overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(cell, "bold" * grid.is_rate(i)) for i, cell in enumerate(row)))
    return table


def footer(result: Result) -> str:
    ops = f"{result.ops:,} operation{'s' * (result.ops != 1)}"
    parts = [f"{ops} and {format_size(result.bytes)} in {result.seconds:.2f} s"]
    if result.runs:
        rates = [run.iops for run in result.runs]
        parts.append(f"{len(rates)} runs from {min(rates):,.0f} to {max(rates):,.0f} ops/s")
    if result.ops and not math.isnan(result.cpu_seconds):
        each = format_duration(result.cpu_seconds / result.ops)
        parts.append(f"CPU {each} an operation, {result.cpu_seconds / result.seconds:.2f} cores")
    if result.error_kinds:
        parts.append("errors: " + ", ".join(f"{n:,} {k}" for k, n in result.error_kinds.items()))
    events = {name: n for name, n in result.counters.items() if n and not name.endswith("_ns")}
    parts += (f"{name.replace('_', ' ')} {count:,}" for name, count in events.items())
    return printable("; ".join(parts))
