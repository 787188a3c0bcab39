"""A comparison at a glance: the verdict, a row for each metric, and what may explain it."""

import math

from storbench.base.findings import merged
from storbench.base.units import throughput_in
from storbench.gates.change import Change
from storbench.gates.comparison import Comparison
from storbench.views.document import VERDICT_TONES, Document, Notice, Paragraph, Table
from storbench.views.result import finding_notice, outage_notices, unit_of_limits

_HEADINGS = ("metric", "old", "new", "change", "interval", "detectable", "verdict")


def document(comparison: Comparison) -> Document:
    with throughput_in(unit_of_limits(comparison.new, comparison.old)):
        return _document(comparison)


def _document(comparison: Comparison) -> Document:
    verdict = comparison.verdict
    in_notices = (*comparison.objections, *(found.message for found in comparison.new.findings))
    remarks = (line for line in comparison.remarks() if not line.endswith(in_notices))
    return [
        Paragraph(f"{verdict}: {comparison.headline()}", "answer", VERDICT_TONES[verdict]),
        *comparison_notices(comparison),
        Table(_HEADINGS, [change_cells(change) for change in comparison], remarks=True),
        *(Paragraph(line, "note") for line in remarks),
    ]


def comparison_notices(comparison: Comparison) -> list[Notice]:
    sides = {"old": comparison.old, "new": comparison.new}
    findings = {name: side.findings if side else () for name, side in sides.items()}
    found = list(map(finding_notice, merged(findings, len(sides))))
    for name, side in sides.items():
        outages = outage_notices([side] if side else [])
        found += [notice._replace(message=f"{name}: {notice.message}") for notice in outages]
    advice = [
        notice._replace(grave=False, brief="")
        for notice in found
        if not (notice.grave and comparison.objections)
    ]
    return [*(Notice("INVALID:", why, True) for why in comparison.objections), *advice]


def change_cells(change: Change) -> tuple[str, ...]:
    known = not math.isnan(change.detectable)
    return (
        str(change.metric),
        change.metric.unit.format(change.old),
        change.metric.unit.format(change.new),
        f"{change.change:+z.1%}",
        f"{change.low:+z.1%} to {change.high:+z.1%}" if known else "-",
        f"{change.detectable:.1%}" if known else "-",
        change.verdict,
    )


def gate_cells(change: Change) -> tuple[str, ...]:
    """In the columns of a limit."""
    metric, old, new, share, interval, _, verdict = change_cells(change)
    return metric, new, f"was {old}", f"{share} ({interval})", verdict
