"""A validation at a glance: the buckets, the checks, the speeds."""

from datetime import UTC

from storbench.base.text import printable
from storbench.base.units import format_duration
from storbench.results.result import Result
from storbench.validation.report import Validation
from storbench.views.document import Document, DocumentBlock, Notice, Paragraph, Table, Tone
from storbench.views.result import metric_cells, metric_headings

_MOST_BUCKETS = 20
_LATENCIES = ("p50", "p99")
_LEGEND = "Each client did the operation, and the other wrote for it or read after it."
_CONSISTENCY = {
    "holds": "holds",
    "unsupported": "refused as unsupported",
    "violated": "IGNORED OR VIOLATED",
    "untested": "not tested",
}
_TONES: dict[str | None, Tone] = {None: "good", "fail": "bad", "invalid": "doubtful"}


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
        verdict = row.verdict.replace("failed", "FAILED").replace("untested", "not tested")
        rows.append([verdict, row.check, ours, "the same" if ours and theirs == ours else theirs])
    return Table(["", "check", "storbench", "boto3"], rows, labels=4)


def _first_line(validation: Validation) -> Document:
    if not validation.consistency:
        return []
    verdict = validation.first_line()
    return [Paragraph(printable(verdict.summary), "verdict", _TONES[verdict.outcome])]


def _consistency(validation: Validation) -> Document:
    rows = validation.consistency
    if not rows:
        return []
    cells = [
        [
            _CONSISTENCY[row.verdict],
            printable(row.check + ("" if row.decides else " *")),
            printable(row.seen),
        ]
        for row in rows
    ]
    blocks: list[DocumentBlock] = [
        Table(["", "consistency", "seen"], cells, labels=3),
        Paragraph("* These do not decide the first line or the exit status.", "note"),
    ]
    for row in (row for row in rows if row.requests):
        blocks.append(Paragraph(printable(f"{row.check}: {row.seen}"), "title"))
        blocks += (Paragraph(printable(request), "text") for request in row.requests)
    return blocks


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
    failures = (failure for failure in validation.failures if failure not in validation.untested)
    return [
        *(Notice(f"{row.check}:", printable(row.note), False) for row in notes),
        *(Notice("FAILED", printable(failure), True) for failure in failures),
    ]


def document(validation: Validation) -> Document:
    return [
        *_first_line(validation),
        Paragraph(_title(validation), "title"),
        _bucket_table(validation),
        _check_table(validation),
        Paragraph(_LEGEND, "note"),
        _speed_table(validation),
        *_consistency(validation),
        *_notices(validation),
        Paragraph(validation.conclusion(), "answer", "good" if validation.passed else "bad"),
    ]
