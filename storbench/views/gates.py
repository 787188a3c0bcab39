"""A pytest session's gates at a glance, and one figure across the baselines that were saved."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.base.units import plural
from storbench.gates.baselines import history
from storbench.gates.file import Gate, Gates
from storbench.results.metrics import parse_metric
from storbench.views.comparison import gate_cells
from storbench.views.document import VERDICT_TONES, Document, Paragraph, Table
from storbench.views.result import limit_cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEADINGS = ("test", "metric", "measured", "against", "difference", "verdict")


def verdict_of(gates: Gates) -> str:
    verdicts = {gate.verdict for gate in gates.tests}
    if verdicts & {"fail", "invalid", "error"}:
        return "fail"
    return next((v for v in ("inconclusive", "smoke", "pass") if v in verdicts), "measured")


def document(gates: Gates) -> Document:
    verdict, verdicts = verdict_of(gates), [gate.verdict for gate in gates.tests]
    counts = ", ".join(f"{verdicts.count(each):,} {each}" for each in dict.fromkeys(verdicts))
    answer = f"{verdict.upper()}: {plural(len(verdicts), 'gate')}; {counts or 'none ran'}"
    rows = [(gate.id, *row) for gate in gates.tests for row in _rows(gate)]
    failed = (gate for gate in gates.tests if gate.verdict not in ("pass", "measured"))
    return [
        Paragraph(answer, "verdict", VERDICT_TONES.get(verdict, "")),
        Table(HEADINGS, rows, labels=2, remarks=True),
        *(Paragraph(f"{gate.id}: {note}", "note") for gate in failed for note in gate.notes),
    ]


def _rows(gate: Gate) -> Iterator[tuple[str, ...]]:
    changes = () if gate.comparison is None else gate.comparison.changes
    rows = [*map(limit_cells, gate.limits), *map(gate_cells, changes)]
    if gate.verdict in ("smoke", "invalid"):
        rows = [(*row[:-1], gate.verdict) for row in rows]
    yield from rows
    if not any(row[-1] == gate.verdict for row in rows):
        yield "", "", "", "", gate.verdict


def plot_history(
    directory: str | os.PathLike[str],
    metric: str = "throughput",
    *,
    test: str = "",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each test in a directory of baselines whose id contains `test`."""
    from storbench.views.plots import plot_points

    tests = history(directory, metric)
    chosen = {name: points for name, points in tests.items() if test in name}
    if not chosen:
        raise Refused(f"no test's id contains {test!r}; there are {printable(', '.join(tests))}")
    return plot_points(chosen, parse_metric(metric), ax)
