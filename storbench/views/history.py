"""Runs of many dates: how many went wrong, each metric by date, and when it changed for good."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from statistics import median
from typing import NamedTuple, Self

from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.base.units import plural, throughput_in, throughput_unit_of
from storbench.gates.change import FALSE_ALARMS, LASTING, LEAST_SHIFT, Change, Shift, lasting_shifts
from storbench.gates.comparison import differences
from storbench.gates.file import Gate, Gates
from storbench.results.display import Displayed
from storbench.results.limits import Check
from storbench.results.metrics import Metric, jobs_of
from storbench.results.result import Result
from storbench.sweeps.sweep import value_of
from storbench.views.choice import (
    bound_text,
    joined,
    listed,
    load_of,
    metric_label,
    natural_metric,
    unchecked,
    value_text,
    why_not_passed,
)
from storbench.views.document import Document, Paragraph, Table
from storbench.workloads.labels import target_label

# The verdicts of a run that went wrong, gravest first, and what is said of such runs.
WENT_WRONG = {"fail": "failed", "error": "ended in an error", "invalid": "invalid"}
_NOT_EVIDENCE = ("invalid", "error", "smoke")
_MOST_DIFFERENCES = 3
_METHOD = (
    f"A lasting change is a step of over {LEAST_SHIFT:.0%} that is beyond the noise, with at "
    f"least {LASTING} valid runs on each side. A steady metric shows one by chance in under "
    f"{FALSE_ALARMS:.0%} of histories. Dates are in UTC."
)


class DatedRun(NamedTuple):
    """A pytest session, or a result as a session of one test with no id."""

    name: str
    date: datetime | None  # None for an older release's session that measured nothing
    tests: Sequence[Gate]

    @property
    def verdict(self) -> str:
        verdicts = {test.verdict for test in self.tests} or {"error"}
        order = (*WENT_WRONG, "inconclusive", "smoke", "pass")
        return next((verdict for verdict in order if verdict in verdicts), "measured")

    @property
    def reason(self) -> str:
        wrong = [test for test in self.tests if test.verdict in WENT_WRONG]
        reasons = [joined(test.id.rpartition("::")[2], _reason(test)) for test in wrong]
        return "; ".join(reasons) if self.tests else "no test recorded a run"


class Reading(NamedTuple):
    """One metric in one run."""

    run: DatedRun
    job: Result
    value: float  # NaN if it has none
    checks: Sequence[Check]
    verdict: str


@dataclass(frozen=True)
class Trend:
    label: str  # of the test and the job
    metric: Metric
    readings: Sequence[Reading]  # oldest first

    @cached_property
    def evidence(self) -> list[Reading]:
        """Those that can be believed. Copies of a run count once."""
        sound = (r for r in self.readings if r.verdict not in _NOT_EVIDENCE and r.value >= 0)
        return list({reading.run.date: reading for reading in sound}.values())

    @cached_property
    def shifts(self) -> list[Shift]:
        return lasting_shifts([reading.value for reading in self.evidence])

    @property
    def title(self) -> str:
        return joined(self.label, metric_label(self.metric))


@dataclass(frozen=True, eq=False, repr=False)
class History(Displayed):
    """Results or pytest sessions of many dates, by name."""

    view = "history"

    named: Mapping[str, Result | Gates]

    @classmethod
    def of(cls, named: Mapping[str, object]) -> Self:
        runs = {}
        for name, item in named.items():
            if not isinstance(item, Result | Gates):
                raise Refused(
                    f"{printable(name)} is neither a result nor the pytest plugin's JSON, so it "
                    "has no place in a trend; leave it out"
                )
            runs[name] = item
        return cls(runs)

    def opening(self) -> list[Paragraph]:
        return _opening(self)

    def overview(self) -> Document:
        headings = ["", "limit", "lowest", "median", "highest", "latest"]
        return [Table(headings, list(map(_summary, self.trends))), Paragraph(_METHOD, "note")]

    def details(self) -> Document:
        rows = [[self.when(run), run.name, run.verdict, run.reason] for run in self.runs]
        return [Table(["date", "run", "verdict", "why"], rows, labels=2, remarks=True)]

    @cached_property
    def runs(self) -> list[DatedRun]:
        """Oldest first, and those with no date last."""
        runs = (_dated_run(name, item) for name, item in self.named.items())
        return sorted(runs, key=lambda run: run.date or datetime.max.replace(tzinfo=UTC))

    @cached_property
    def trends(self) -> list[Trend]:
        tests: dict[str, list[tuple[DatedRun, Gate]]] = {}
        for run in self.runs:
            for test in run.tests:
                tests.setdefault(test.id, []).append((run, test))
        short = [name.rpartition("::")[2] for name in tests]
        labels = short if len(set(short)) == len(short) else list(tests)
        named = zip(labels, tests.values(), strict=True)
        return [trend for label, runs in named for trend in _trends(label, runs)]

    @cached_property
    def unit(self) -> str | None:
        checks = (check for run in self.runs for test in run.tests for check in test.limits)
        return throughput_unit_of(check.limit for check in checks)

    @cached_property
    def _date_format(self) -> str:
        """No more exact than it takes to tell the runs apart."""
        dates = {run.date for run in self.runs if run.date}
        for form in ("%Y-%m-%d", "%Y-%m-%d %H:%M"):
            if len({f"{date:{form}}" for date in dates}) == len(dates):
                return form
        return "%Y-%m-%d %H:%M:%S"

    def when(self, run: DatedRun) -> str:
        return f"{run.date:{self._date_format}}" if run.date else "unknown"


def _dated_run(name: str, item: Result | Gates) -> DatedRun:
    if isinstance(item, Result):
        verdict = item.verdict or ("invalid" if item.objections() else "measured")
        item = Gates((Gate("", verdict, item.limits, None, (), item),))
    starts = [test.result.started.astimezone(UTC) for test in item.tests if test.result]
    return DatedRun(name, min(starts, default=item.written), item.tests)


def _compared(test: Gate) -> Sequence[Change]:
    return () if test.comparison is None else test.comparison.changes


def _reason(test: Gate) -> str:
    changes = _compared(test)
    reasons = [why_not_passed(test.result, test.limits)] if test.result else []
    reasons += (f"{c.metric} changed by {c.change:+.0%}" for c in changes if c.verdict == "fail")
    return "; ".join(filter(None, reasons)) or next(iter(test.notes), test.verdict)


def _trends(test_label: str, runs: Sequence[tuple[DatedRun, Gate]]) -> Iterator[Trend]:
    """Of one test: for each job its natural metric, and any that was limited or compared."""
    jobs: dict[str, list[tuple[DatedRun, Gate, Result]]] = {}
    for run, test in runs:
        if test.result:
            for name, job in ({"": test.result} | dict(test.result.jobs)).items():
                jobs.setdefault(name, []).append((run, test, job))
    for name, ran in jobs.items():
        by_load = _by_load(ran)
        for load, same in by_load.items():
            label = joined(test_label, name, load if len(by_load) > 1 else "")
            gated = [_gated(test, name) for _, test, _ in same]
            metrics = [metric for each in gated for metric in each]
            if alone := [job for *_, job in same if "stages" not in job.workload]:
                metrics.insert(0, natural_metric(alone, metrics))
            for metric in dict.fromkeys(metrics):
                readings = [
                    _reading(*each, metric, own.get(metric, []))
                    for each, own in zip(same, gated, strict=True)
                ]
                if any(reading.value >= 0 for reading in readings):
                    yield Trend(label, metric, readings)


def _by_load(
    ran: Sequence[tuple[DatedRun, Gate, Result]],
) -> dict[str, list[tuple[DatedRun, Gate, Result]]]:
    """A different load is no change in the storage. An invalid run stays with its neighbours."""
    loads = [None if test.verdict in _NOT_EVIDENCE else load_of(job) for _, test, job in ran]
    current = next((load for load in loads if load is not None), "")
    groups: dict[str, list[tuple[DatedRun, Gate, Result]]] = {}
    for each, load in zip(ran, loads, strict=True):
        current = current if load is None else load
        groups.setdefault(current, []).append(each)
    return groups


def _gated(test: Gate, job: str) -> dict[Metric, list[Check]]:
    """The metrics of one job that a test limits or compares, as that job names them."""
    found: dict[Metric, list[Check]] = {}
    changes = _compared(test)
    gates: list[tuple[Metric, list[Check]]] = [(c.rule.metric, [c]) for c in test.limits]
    gates += ((change.metric, []) for change in changes)
    for metric, checks in gates:
        owner, inner = _owner(test.result, metric, checks) if test.result else (None, metric)
        if owner == job:
            found.setdefault(inner, []).extend(checks)
    return found


def _owner(result: Result, metric: Metric, checks: Sequence[Check]) -> tuple[str | None, Metric]:
    """The job that a metric is of, or "" for the whole result, and its name there."""
    parts = metric.parts(result)
    if len(parts) > 1 and checks and value_of(metric, result) != checks[0].value:
        # The test called `require` on one job of its plan.
        jobs, value = jobs_of(result), checks[0].value
        return next((n for n in parts if value_of(metric, jobs[n]) == value), None), metric
    if len(parts) == 1:
        [(name, series)] = parts.items()
        return name, Metric(series, metric.figure)
    return ("" if parts else None), metric  # with no parts, the run ended before that job


def _reading(
    run: DatedRun, test: Gate, job: Result, metric: Metric, checks: Sequence[Check]
) -> Reading:
    verdict = "pass" if checks else "measured"
    if test.verdict in _NOT_EVIDENCE:
        verdict = test.verdict
    elif not all(check.holds for check in checks):
        verdict = "fail"
    return Reading(run, job, checks[0].value if checks else value_of(metric, job), checks, verdict)


def document(history: History) -> Document:
    with throughput_in(history.unit):
        return [*history.opening(), *history.overview(), *history.details()]


def _opening(history: History) -> list[Paragraph]:
    counts = Counter(run.verdict for run in history.runs)
    wrong = [f"{counts[verdict]} {text}" for verdict, text in WENT_WRONG.items() if counts[verdict]]
    total, runs = sum(counts[verdict] for verdict in WENT_WRONG), plural(len(history.runs), "run")
    answer = Paragraph(f"0 of {runs} failed or were invalid.", "verdict", "good")
    if wrong:
        verb = "was" if total == 1 else "were"
        text = f"{total} of {runs} failed or {verb} invalid: {listed(wrong)}."
        answer = Paragraph(text, "verdict", "bad")
    elif not counts["pass"]:
        answer = answer._replace(tone="")
    changes = [_change(history, trend, shift) for trend in history.trends for shift in trend.shifts]
    if not changes:
        is_enough = any(len(trend.evidence) >= 2 * LASTING for trend in history.trends)
        too_few = f"It takes {2 * LASTING} valid runs of a job to find a lasting change."
        changes = ["No lasting change was found." if is_enough else too_few]
    passed = (
        (run.name, test.result)
        for run in history.runs
        for test in run.tests
        if test.result and test.verdict == "pass"
    )
    texts = [*changes, *_mixed_targets(history), *unchecked(passed)]
    return [answer, *(Paragraph(text, "text") for text in texts)]


def _mixed_targets(history: History) -> Iterator[str]:
    """Only of results, since a test may make a new directory in each session."""
    results = (item for item in history.named.values() if isinstance(item, Result) and item.valid)
    first_jobs = (next(iter(jobs_of(result).values())) for result in results)
    targets = dict.fromkeys(target_label(job.workload) for job in first_jobs)
    if len(named := [target for target in targets if target]) > 1:
        yield f"The runs had different targets, which may explain a change: {listed(named)}."


def _change(history: History, trend: Trend, shift: Shift) -> str:
    last, first = trend.evidence[shift.first - 1 : shift.first + 1]
    before, after = (value_text(trend.metric, value) for value in (shift.before, shift.after))
    verb = "rose" if shift.after > shift.before else "fell"
    size = f" {abs(shift.after / shift.before - 1):,.0%}" if shift.before else ""
    text = (
        f"{trend.title} {verb}{size} on {history.when(first.run)}, from {before} to {after}, "
        f"and stayed there for {plural(shift.runs, 'valid run')}."
    )
    if changed := differences(_setting(last), _setting(first)):
        text += f" What else changed then: {'; '.join(changed[:_MOST_DIFFERENCES])}."
    return text


def _setting(reading: Reading) -> dict[str, object]:
    """What may explain a change, without the paths and mounts that are new in each run."""
    job = reading.job
    names = ("kernel", "cpu", "cpus", "versions")
    known = {name: job.environment.get(name) for name in names}
    return {**known, "depth": job.options.depth}


def _summary(trend: Trend) -> list[str]:
    """Over its valid runs, but the latest is shown whatever its verdict."""
    values = [reading.value for reading in trend.evidence] or [math.nan]
    checks = next((r.checks for r in reversed(trend.readings) if r.checks), ())
    latest = trend.readings[-1]
    cells = [value_text(trend.metric, v) for v in (min(values), median(values), max(values))]
    marks = {"fail": " (fails)"} | {verdict: f" ({verdict})" for verdict in _NOT_EVIDENCE}
    cells.append(value_text(trend.metric, latest.value) + marks.get(latest.verdict, ""))
    return [trend.title, ", ".join(map(bound_text, checks)), *cells]
