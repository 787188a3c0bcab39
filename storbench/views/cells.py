"""What a terminal and a page both show, as plain text: notices, and tables of figures."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from storbench.results.findings import Finding, unknowns
from storbench.results.result import Figures, Result
from storbench.units import format_duration, format_throughput
from storbench.views.text import printable


class Notice(NamedTuple):
    label: str
    message: str
    grave: bool  # the figures can't be believed


class Grid(NamedTuple):
    """Columns of labels, then of figures, then perhaps one of remarks."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    remarks: bool = False

    def is_figure(self, column: int) -> bool:
        return self.labels <= column < len(self.headings) - self.remarks

    def is_rate(self, column: int) -> bool:
        return self.is_figure(column) and self.headings[column] in ("ops/s", "throughput")


def finding_notice(finding: Finding) -> Notice:
    label = "note" if not finding.invalidates else "accepted" if finding.accepted else "INVALID"
    return Notice(
        f"{label} {printable(finding.code)}:", printable(finding.message), label.isupper()
    )


def notices(
    status: str, reason: str, findings: Iterable[Finding], runs: Iterable[Result]
) -> list[Notice]:
    """What a reader must know before the figures, the gravest first."""
    why = "" if reason == status else printable(reason)
    partial = [Notice(f"{status.upper()}: partial result.", why, True)] * (status != "complete")
    unknown = {code: why for run in runs for code, why in unknowns(run).items()}
    return [
        *partial,
        *map(finding_notice, findings),
        *(
            Notice(f"unknown whether {printable(c)}:", printable(w), False)
            for c, w in unknown.items()
        ),
    ]


def result_notices(result: Result) -> list[Notice]:
    return notices(result.status, result.reason, result.findings, [result])


def figure_headings(latencies: Sequence[str], errors: bool) -> list[str]:
    return ["ops/s", "throughput", *latencies, *["errors"] * errors]


def figure_cells(figures: Figures, latencies: Sequence[str], errors: bool) -> list[str]:
    return [
        f"{figures.iops:,.{0 if figures.iops >= 100 else 2}f}",
        format_throughput(figures.throughput) if figures.bytes else "",
        *(format_duration(getattr(figures.latency, name)) for name in latencies),
        *[f"{figures.errors:,}"] * errors,
    ]
