"""A result at a glance: findings first, then a row of figures for each series."""

import io
import math
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from storbench.results.findings import Finding, unknowns
from storbench.results.result import Figures, Result
from storbench.results.timeline import is_counted
from storbench.units import format_duration, format_size, format_throughput
from storbench.views.text import headline, printable

_LATENCIES = ("mean", "p50", "p99", "p99.9", "max")


def console(stderr: bool = False) -> Console:
    """Prints users' text as it is, and leaves lines whole for a pipe."""
    terminal = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 1000
    return terminal


def summary_text(result: Result) -> str:
    text = io.StringIO()
    Console(file=text, width=1000, force_jupyter=False, color_system=None).print(summary(result))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def summary(result: Result) -> RenderableType:
    return Group(*_lines(result))


def _lines(result: Result) -> Iterator[RenderableType]:
    if result.status != "complete":
        reason = "" if result.reason == result.status else f" {printable(result.reason)}"
        yield Text.assemble((f"{result.status.upper()}: partial result.", "bold red"), reason)
    yield from map(finding_line, result.findings)
    for code, why in unknowns(result).items():
        yield Text.assemble((f"unknown whether {printable(code)}: ", "yellow"), printable(why))
    for name, job in result.jobs.items():
        yield Text.assemble((f"{printable(name)}: ", "bold"), headline(job.workload))
    if not result.jobs:
        yield Text(headline(result.workload), "bold")
    if result.timeline.series:
        yield _table(result)
    yield Text(_footer(result), "dim")


def finding_line(finding: Finding) -> Text:
    label, style = "note", "yellow"
    if finding.invalidates:
        label, style = ("accepted", "yellow") if finding.accepted else ("INVALID", "bold red")
    return Text.assemble((f"{label} {finding.code}: ", style), printable(finding.message))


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


def _table(result: Result) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    table.add_column(overflow="fold")
    for heading in ("ops/s", "throughput", *_LATENCIES, *["errors"] * bool(result.errors)):
        table.add_column(heading, justify="right", no_wrap=True)
    for label, figures in rows(result):
        rate = f"{figures.iops:,.{0 if figures.iops >= 100 else 2}f}"
        table.add_row(
            Text(printable(label)),
            Text(rate, "bold"),
            Text(format_throughput(figures.throughput) if figures.bytes else "", "bold"),
            *(format_duration(getattr(figures.latency, name)) for name in _LATENCIES),
            *[f"{figures.errors:,}"] * bool(result.errors),
        )
    return table


def _footer(result: Result) -> str:
    parts = [f"{result.ops:,} operations and {format_size(result.bytes)} in {result.seconds:.2f} s"]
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
