"""A validation for a terminal and for a notebook: the buckets, the checks, the speeds."""

from collections.abc import Iterator
from datetime import UTC

from rich.console import Group, RenderableType
from rich.text import Text

from storbench.results.result import Result
from storbench.units import format_duration
from storbench.validation.report import Validation
from storbench.views.cells import Grid, Notice, figure_cells, figure_headings
from storbench.views.html import STYLE, element, grid_html, notices_html, wrap
from storbench.views.terminal import grid_table, notice_line
from storbench.views.text import aligned, printable

_MOST_BUCKETS = 20
_LATENCIES = ("p50", "p99")
_LEGEND = "Each client did the operation, and the other wrote for it or read after it."
_COLOURS = {"ok": "green", "FAILED": "bold red", "unsupported": "yellow", "setting": "yellow"}


def _title(validation: Validation) -> str:
    where = f"{validation.url} at {validation.endpoint_url}, region {validation.region}"
    return printable(f"{where}, boto3 {validation.boto3_version}")


def _bucket_grid(validation: Validation) -> Grid:
    buckets = validation.buckets or []
    rows = [
        [printable(name), f"{created.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if created else ""]
        for name, created in buckets[:_MOST_BUCKETS]
    ]
    if len(buckets) > _MOST_BUCKETS:
        rows.append([f"and {len(buckets) - _MOST_BUCKETS:,} more", ""])
    absent = "(this key may not list them)" if validation.buckets is None else "(none)"
    return Grid(["bucket", "created"], rows or [[absent, ""]], labels=2)


def _check_grid(validation: Validation) -> Grid:
    rows = [
        [row.verdict.replace("failed", "FAILED"), row.check, *map(printable, row[2:4])]
        for row in validation.rows
    ]
    return Grid(["", "check", "storbench", "boto3"], rows, labels=4)


def _speed_cells(result: Result) -> list[str]:
    cpu = format_duration(result.cpu_seconds / result.ops) if result.ops else ""
    return [*figure_cells(result, _LATENCIES, errors=False), cpu]


def _speed_grid(validation: Validation) -> Grid:
    rows = []
    for race in validation.speed:
        rows.append([race.load, "storbench", *_speed_cells(race.storbench), ""])
        rows.append(["", "boto3", *_speed_cells(race.boto3), race.limit])
    headings = ["load", "client", *figure_headings(_LATENCIES, False), "CPU/op", "boto3's limit"]
    return Grid(headings, rows, labels=2, remarks=True)


def _notices(validation: Validation) -> list[Notice]:
    notes = (row for row in validation.rows if row.note and row.verdict != "failed")
    return [
        *(Notice(f"{row.check}:", printable(row.note), False) for row in notes),
        *(Notice("FAILED", printable(failure), True) for failure in validation.failures),
    ]


def _check_lines(validation: Validation) -> Iterator[Text]:
    grid = _check_grid(validation)
    heading, *lines = aligned([grid.headings, *grid.rows])
    yield Text(heading, "dim")
    for line, (verdict, *_) in zip(lines, grid.rows, strict=True):
        yield Text.assemble((verdict, _COLOURS[verdict]), line[len(verdict) :])


def validation_summary(validation: Validation) -> RenderableType:
    return Group(
        Text(_title(validation), "bold"),
        "",
        grid_table(_bucket_grid(validation)),
        "",
        *_check_lines(validation),
        Text(_LEGEND, "dim"),
        "",
        *((grid_table(_speed_grid(validation)), Text()) if validation.speed else []),
        *map(notice_line, _notices(validation)),
        Text(validation.conclusion(), "bold green" if validation.passed else "bold red"),
    )


def validation_html(validation: Validation) -> str:
    content = (
        element("p", _title(validation), "sb-title")
        + grid_html(_bucket_grid(validation))
        + grid_html(_check_grid(validation))
        + element("p", _LEGEND, "sb-small")
        + grid_html(_speed_grid(validation))
        + notices_html(_notices(validation))
        + element("p", validation.conclusion(), "sb-answer")
    )
    return wrap("style", STYLE) + wrap("div", content, "sb tex2jax_ignore mathjax_ignore")
