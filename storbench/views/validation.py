"""A validation at a glance: the buckets, the checks, the speeds."""

from datetime import UTC

from storbench.base.text import printable
from storbench.base.units import format_duration
from storbench.results.result import Result
from storbench.validation.report import Validation
from storbench.views.document import Document, Notice, Paragraph, Table
from storbench.views.result import metric_cells, metric_headings

_MOST_BUCKETS = 20
_LATENCIES = ("p50", "p99")
_LEGEND = "Each client did the operation, and the other wrote for it or read after it."


def _title(validation: Validation) -> str:
    where = f"{validation.url} at {validation.endpoint_url}, region {validation.region}"
    if validation.insecure:
        where += ", certificate not checked"
    return printable(f"{where}, boto3 {validation.boto3_version}")


def _bucket_table(validation: Validation) -> Table:
    buckets = validation.buckets or []
    rows = [
        [printable(name), f"{created.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if created else ""]
        for name, created in buckets[:_MOST_BUCKETS]
    ]
    if len(buckets) > _MOST_BUCKETS:
        rows.append([f"and {len(buckets) - _MOST_BUCKETS:,} more", ""])
    absent = "(this key may not list them)" if validation.buckets is None else "(none)"
    return Table(["bucket", "created"], rows or [[absent, ""]], labels=2)


def _check_table(validation: Validation) -> Table:
    rows = []
    for row in validation.rows:
        ours, theirs = printable(row.storbench), printable(row.boto3)
        verdict = row.verdict.replace("failed", "FAILED")
        rows.append([verdict, row.check, ours, "the same" if ours and theirs == ours else theirs])
    return Table(["", "check", "storbench", "boto3"], rows, labels=4)


def _speed_cells(result: Result) -> list[str]:
    cpu = format_duration(result.cpu_seconds / result.ops) if result.ops else ""
    return [*metric_cells(result, _LATENCIES, errors=False), cpu]


def _speed_table(validation: Validation) -> Table:
    rows = []
    for comparison in validation.speed:
        rows.append([comparison.load, "storbench", *_speed_cells(comparison.storbench), ""])
        rows.append(["", "boto3", *_speed_cells(comparison.boto3), comparison.limit])
    headings = ["load", "client", *metric_headings(_LATENCIES, False), "CPU/op", "boto3's limit"]
    return Table(headings, rows, labels=2, remarks=True)


def _notices(validation: Validation) -> list[Notice]:
    notes = (row for row in validation.rows if row.note and row.verdict != "failed")
    return [
        *(Notice(f"{row.check}:", printable(row.note), False) for row in notes),
        *(Notice("FAILED", printable(failure), True) for failure in validation.failures),
    ]


def document(validation: Validation) -> Document:
    return [
        Paragraph(_title(validation), "title"),
        _bucket_table(validation),
        _check_table(validation),
        Paragraph(_LEGEND, "note"),
        _speed_table(validation),
        *_notices(validation),
        Paragraph(validation.conclusion(), "answer", "good" if validation.passed else "bad"),
    ]
