"""A pytest session's gates at a glance: the answer, and a row for each limit and change."""

from collections.abc import Iterator

from storbench.base.units import plural
from storbench.gates.file import Gate, Gates
from storbench.views.comparison import gate_cells
from storbench.views.document import VERDICT_TONES, Document, Paragraph, Table
from storbench.views.result import limit_cells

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
