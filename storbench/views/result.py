"""A result at a glance: findings first, then a row for each series."""

import math
from collections.abc import Iterable, Sequence

from storbench.base.findings import Finding
from storbench.base.units import format_duration, format_size, format_throughput, plural
from storbench.results.result import Metrics, Result
from storbench.results.timeline import is_counted
from storbench.views.document import Document, Notice, Paragraph, Table
from storbench.workloads.labels import headline

_LATENCIES = ("mean", "p50", "p99", "p99.9", "max")


def document(result: Result) -> Document:
    titles = [f"{name}: {headline(job.workload)}" for name, job in result.jobs.items()]
    errors = bool(result.errors)
    cells = [[name, *metric_cells(part, _LATENCIES, errors)] for name, part in rows(result)]
    return [
        *result_notices(result),
        *(Paragraph(title, "title") for title in titles or [headline(result.workload)]),
        Table(["", *metric_headings(_LATENCIES, errors)], cells),
        Paragraph(_footer(result), "note"),
    ]


def finding_notice(finding: Finding) -> Notice:
    return Notice(finding.label, finding.message, finding.invalidates and not finding.accepted)


def notices(
    status: str, reason: str, findings: Iterable[Finding], runs: Iterable[Result]
) -> list[Notice]:
    """The gravest first."""
    found = []
    if status != "complete":
        why = "" if reason == status else reason
        found.append(Notice(f"{status.upper()}: partial result.", why, True))
    found += map(finding_notice, findings)
    unknown = {code: why for run in runs for code, why in _unknowns(run).items()}
    return found + [Notice(f"unknown whether {code}:", why, False) for code, why in unknown.items()]


def result_notices(result: Result) -> list[Notice]:
    return notices(result.status, result.reason, result.findings, [result])


def _unknowns(result: Result) -> dict[str, str]:
    """The checks that could not be made, in any part of a result: each code, and why not."""
    found = dict(result.details.get("unknown", {}))
    for part in (*result.jobs.values(), *result.runs, *result.hosts.values()):
        found = _unknowns(part) | found
    return found


def metric_headings(latencies: Sequence[str], errors: bool) -> list[str]:
    headings = ["ops/s", "throughput", *latencies]
    return [*headings, "errors"] if errors else headings


def metric_cells(figures: Metrics, latencies: Sequence[str], errors: bool) -> list[str]:
    cells = [
        f"{figures.iops:,.0f}" if figures.iops >= 100 else f"{figures.iops:.2f}",
        format_throughput(figures.throughput) if figures.bytes else "",
        *(format_duration(getattr(figures.latency, name)) for name in latencies),
    ]
    return [*cells, f"{figures.errors:,}"] if errors else cells


def rows(result: Result) -> list[tuple[str, Metrics]]:
    """What a table of this result shows, each with its label."""
    parts = result.jobs if len(result.jobs) > 1 else {"": result}
    labelled = [
        (f"{part} {name}".lstrip(), name, figures)
        for part, job in parts.items()
        for name, figures in job.by_op.items()
    ]
    shown: list[tuple[str, Metrics]] = [(label, figures) for label, _, figures in labelled]
    if sum(is_counted(name) for _, name, _ in labelled) > 1:
        shown.append(("total", result))
    return shown + list(result.hosts.items())


def _footer(result: Result) -> str:
    ops = plural(result.ops, "operation")
    parts = [f"{ops} and {format_size(result.bytes)} in {result.seconds:.2f} s"]
    if result.runs:
        rates = [run.iops for run in result.runs]
        parts.append(f"{len(rates)} runs from {min(rates):,.0f} to {max(rates):,.0f} ops/s")
    if result.ops and not math.isnan(result.cpu_seconds):
        each = format_duration(result.cpu_seconds / result.ops)
        parts.append(f"CPU {each} per operation, {result.cpu_seconds / result.seconds:.2f} cores")
    if result.error_kinds:
        parts.append("errors: " + ", ".join(f"{n:,} {k}" for k, n in result.error_kinds.items()))
    events = {name: n for name, n in result.counters.items() if n and not name.endswith("_ns")}
    parts += (f"{name.replace('_', ' ')} {count:,}" for name, count in events.items())
    return "; ".join(parts)
