"""What a test measured and how it was judged, and the plain data that this becomes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec import Struct

from storbench.base.errors import Refused
from storbench.gates.baselines import BaselineEntry, SavedEntry
from storbench.gates.change import Change
from storbench.gates.compare import default_metrics, values_of
from storbench.gates.comparison import Comparison
from storbench.gates.file import SavedFigure, SavedGate, SavedOutcome
from storbench.results.file import SavedCheck, SavedResult
from storbench.results.limits import Check
from storbench.results.metrics import Metric, job_label
from storbench.results.result import Result
from storbench.results.verdict import Verdict
from storbench.views.comparison import gate_cells
from storbench.views.result import limit_cells, outage_notices

_USUAL = tuple(Metric("", figure) for figure in ("iops", "throughput", "p50", "p99"))
_FAILED_OTHERWISE = "The test failed for a reason other than these results."
_OF_SYNCS = (Metric("sync", "p50"), Metric("sync", "p99"))


class ReportedGate(Struct):
    """What a test's report carries to the session, which under xdist is another process."""

    gate: SavedGate
    rows: list[tuple[str, ...]]  # of the summary
    looked_up: bool
    entry: SavedEntry | None


@dataclass
class GateRecord:
    test: str
    label: str  # empty for a test's first unnamed run
    named: bool
    smoke: bool
    result: Result | None = None
    fault: str = ""  # why it could not be run or judged
    objections: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    comparison: Comparison | None = None
    entry: BaselineEntry | None = None  # to be saved
    looked_up: bool = False  # in the baseline to compare with
    notes: list[str] = field(default_factory=list)
    gated: list[Metric] = field(default_factory=list)  # what the test's limits name in `result`
    test_failed: bool = False  # for a reason that none of the test's records shows

    @property
    def id(self) -> str:
        return f"{self.test}#{self.label}" if self.label else self.test

    def measured(self, result: Result, accept: Sequence[str] = ()) -> None:
        self.result = result
        self.objections = result.objections(accept)

    def holds(self, result: Result) -> bool:
        return self.result is not None and _job_names(self.result, result) is not None

    def checked(self, result: Result, verdict: Verdict) -> None:
        checks = [replace(c, is_invalid=False) for c in verdict.checks if isinstance(c, Check)]
        self.checks += checks
        if result is self.result or verdict.objections:
            self.objections = list(verdict.objections)
        if self.result is None or (names := _job_names(self.result, result)) is None:
            return
        labels = [job_label(self.result, name) for name in names]
        for metric in (check.rule.metric for check in checks):
            inner = metric.as_named_in(result) if labels else metric
            series = ".".join(filter(None, [*labels, inner.series]))
            self.gated.append(Metric(series, metric.figure))

    @property
    def verdict(self) -> str:
        if self.fault or self.result is None:
            return "error"
        if self.smoke:
            return "fail" if self.test_failed else "smoke"
        verdict = Verdict(
            checks=tuple(self.checks),
            parts=() if self.comparison is None else (("", self.comparison.judge()),),
            objections=tuple(self.objections),
            failures=(_FAILED_OTHERWISE,) if self.test_failed else (),
        )
        return verdict.outcome or "measured"

    def figures(self) -> dict[str, SavedFigure]:
        """The usual metrics and those that a gate named, pooled and for each run."""
        if self.result is None:
            return {}
        compared = (change.metric for change in self._changes())
        found = {}
        for metric in (*_USUAL, *self._of_syncs(), *self.gated, *compared):
            with suppress(Refused):
                found[str(metric)] = SavedFigure(metric.of(self.result), runs=[])
                found[str(metric)].runs = list(values_of(metric, self.result))
        return found

    def properties(self) -> Iterator[tuple[str, object]]:
        prefix = f"storbench.{self.label}." if self.label else "storbench."
        yield prefix + "verdict", self.verdict
        yield from ((prefix + name, figure.value) for name, figure in self.figures().items())
        yield from (
            (f"{prefix}{change.metric}.change", change.change) for change in self._changes()
        )

    def reported(self, whole: bool, outcome: str) -> ReportedGate:
        """It has the result only if `whole`, since that is large."""
        gate = SavedGate(
            id=self.id,
            verdict=self.verdict,
            figures=self.figures(),
            limits=list(map(SavedCheck.of, self.checks)),
            comparison=None if self.comparison is None else SavedOutcome.of(self.comparison),
            notes=tuple(self._remarks()),
            result=SavedResult.of(self.result) if whole and self.result else None,
            outcome=outcome,
        )
        entry = SavedEntry.of(self.entry) if self.entry else None
        return ReportedGate(gate, self._rows(), self.looked_up, entry)

    def _of_syncs(self) -> Sequence[Metric]:
        return _OF_SYNCS if self.result is not None and self.result.syncs else ()

    def _changes(self) -> Sequence[Change]:
        return () if self.comparison is None else self.comparison.changes

    def _remarks(self) -> list[str]:
        if self.smoke or self.result is None:  # a brief load's findings say nothing of the gate
            return [self.fault] if self.fault else []
        doubts = [check.doubt for check in self.checks if check.doubt]
        findings = dict.fromkeys(f"{f.code}: {f.message}" for f in (*self.result.findings, *doubts))
        if self.result.valid:  # then only a limit brought them to light
            findings |= dict.fromkeys(self.objections)
        findings |= dict.fromkeys(f"{n.label} {n.message}" for n in outage_notices([self.result]))
        unknown = (
            f"{Verdict.unknown_whether(code)}: {why}" for code, why in self.result.unknown.items()
        )
        compared = [] if self.comparison is None else self.comparison.remarks()
        others = (line for line in compared if line.removeprefix("new: ") not in findings)
        failed = [_FAILED_OTHERWISE] if self.test_failed else []
        return [*filter(None, [self.fault]), *failed, *findings, *unknown, *others, *self.notes]

    def _rows(self) -> list[tuple[str, ...]]:
        """Under the summary's headings, less the test: a row for each limit and each change."""
        rows = [*map(limit_cells, self.checks), *map(gate_cells, self._changes())]
        if not rows and self.result is not None:
            for metric in dict.fromkeys([*self._of_syncs(), *default_metrics(self.result)]):
                with suppress(Refused):
                    value = metric.unit.format(metric.of(self.result))
                    rows.append((str(metric), value, "", "", self.verdict))
        if self.verdict in ("smoke", "invalid") or (self.smoke and self.test_failed):
            rows = [(*row[:-1], "smoke" if self.smoke else "invalid") for row in rows]
        if not any(row[-1] == self.verdict for row in rows):
            rows.append(("", "", "", "", self.verdict))
        return rows


def _job_names(whole: Result, part: Result) -> list[str] | None:
    """The job of `whole` that `part` belongs to, if only one; None if it is no part of `whole`."""
    if part is whole:
        return []
    for name, job in whole.jobs.items():
        if _job_names(job, part) is not None:
            return [name]
    found = (_job_names(inner, part) for inner in (*whole.runs, *whole.hosts.values()))
    return next((names for names in found if names is not None), None)
