"""Several results as candidates: which meet their limits, and which is best at each job."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, Self, TypeVar

import numpy as np

from storbench.base.findings import INVALIDATING
from storbench.base.units import throughput_in
from storbench.gates.change import ALPHA, critical, welch_noise
from storbench.results.display import Displayed
from storbench.results.limits import Check
from storbench.results.metrics import Metric, has_large_ops, jobs_of
from storbench.results.result import Result
from storbench.results.verdict import Verdict
from storbench.sweeps.sweep import value_of
from storbench.views.capacity import capacity_cell
from storbench.views.document import Document, Paragraph, Table
from storbench.views.result import outage_notices, unit_of_limits
from storbench.workloads.labels import load_label

LEAST_LEAD = 0.05
LEAD_IF_NOISE_UNKNOWN = 0.25
_SLICES = 6  # of a single run, whose spread stands for its noise
_COLUMNS = 5  # of candidates in one table, which then fits a printed page
_MOST_NAMED = 6


T = TypeVar("T")


class Entry(NamedTuple):
    """What one candidate did in one job."""

    job: Result
    checks: Sequence[Check]
    is_valid: bool  # the whole candidate


class Contest(NamedTuple):
    """A job, as run by each candidate that has it."""

    label: str
    metric: Metric
    entries: Mapping[str, Entry]
    values: Mapping[str, float]  # NaN where it has none
    ranked: Sequence[str]  # the valid ones, best first
    leaders: Sequence[str]  # the best, then any that can't be told from it
    remark: str  # the size of the lead, or why there is none

    def mark(self, name: str) -> str:
        entry = self.entries[name]
        if not entry.is_valid:
            return "invalid"
        marks = [] if all(check.holds for check in entry.checks) else ["fails"]
        if name in self.leaders:
            marks.append("best" if len(self.leaders) == 1 else "tied")
        return ", ".join(marks)

    def cell(self, name: str) -> str:
        if name not in self.entries:
            return "not run"
        text, mark = value_text(self.metric, self.values[name]), self.mark(name)
        return f"{text} ({mark})" if mark else text


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Displayed):
    """Results side by side, by name."""

    view = "choice"

    candidates: Mapping[str, Result]

    @classmethod
    def of(cls, named: Mapping[str, object]) -> Self | None:
        """None unless several of them are results with a job in common, or with limits."""
        results = {name: item for name, item in named.items() if isinstance(item, Result)}
        if len(results) < 2:
            return None
        choice = cls(results)
        return choice if choice.shares_jobs or any(r.verdict for r in results.values()) else None

    @property
    def shares_jobs(self) -> bool:
        return any(len(contest.entries) > 1 for contest in self.contests)

    @property
    def unit(self) -> str | None:
        return unit_of_limits(*self.candidates.values())

    def opening(self) -> list[Paragraph]:
        apart = Paragraph("No two of them ran the same job, so nothing is compared.", "text")
        return _opening(self.candidates) + ([] if self.shares_jobs else [apart])

    def overview(self) -> Document:
        tables = (_jobs_table(self, names) for names in self._columns())
        return [*tables, *(Paragraph(text, "note") for text in _notes(self))]

    def details(self) -> Document:
        return [_limits_table(self, names) for names in self._columns()]

    def _columns(self) -> list[list[str]]:
        """The candidates of each table, spread evenly."""
        names = list(self.candidates)
        width = math.ceil(len(names) / math.ceil(len(names) / _COLUMNS))
        return [names[start : start + width] for start in range(0, len(names), width)]

    @cached_property
    def contests(self) -> list[Contest]:
        """Jobs are compared only if they have the same load and, in a plan, the same name."""
        has_plans = any(len(result.jobs) > 1 for result in self.candidates.values())
        groups: dict[tuple[str, str], dict[str, Entry]] = {}
        for candidate, result in self.candidates.items():
            is_valid = not result.objections()
            for name, job in jobs_of(result).items():
                if "stages" not in job.workload:  # or it is a plan that ended before its first job
                    checks = [c for c in result.limits if [*c.rule.metric.parts(result)] == [name]]
                    key = name if has_plans else "", load_of(job)
                    groups.setdefault(key, {})[candidate] = Entry(job, checks, is_valid)
        names = [name for name, _ in groups]
        return [
            _contest(name if name and names.count(name) == 1 else joined(name, load), entries)
            for (name, load), entries in groups.items()
        ]


def by_title(named: Mapping[str, T]) -> dict[str, T]:
    """Each under its title, if it has one. Those that would share a name keep their own too."""
    titles = {
        name: (item.details.get("title") if isinstance(item, Result) else "") or name
        for name, item in named.items()
    }
    uses = Counter(titles.values())
    titled = {
        title if uses[title] == 1 or title == name else f"{title} ({name})": named[name]
        for name, title in titles.items()
    }
    return titled if len(titled) == len(named) else dict(named)


def joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def load_of(job: Result) -> str:
    """What two jobs must share for their metrics to be comparable."""
    syncs = ", with syncs" if job.options.waits_for_syncs else ""
    hosts = f", from {len(job.hosts)} hosts" if len(job.hosts) > 1 else ""
    return load_label(job.workload) + syncs + hosts


def natural_metric(jobs: Sequence[Result], limited: Iterable[Metric]) -> Metric:
    """The one that these jobs, of one load, are run to learn. A `limited` one of its kind wins."""
    series = "sync" if any(job.syncs for job in jobs) else ""
    is_paced, is_large = all(job.options.rate for job in jobs), has_large_ops(jobs)
    is_serial = all(job.options.depth == 1 for job in jobs) and not is_large
    is_timed = bool(series) or is_paced or is_serial
    for metric in limited:
        if metric.figure in ("iops", "throughput") and not is_paced:
            return Metric("", metric.figure)
        if metric.is_latency and is_timed:
            return Metric(series, metric.figure)
    if is_timed:
        return Metric(series, "p99" if series or is_paced else "mean")
    return Metric("", "throughput" if is_large else "iops")


def value_text(metric: Metric, value: float) -> str:
    return "-" if math.isnan(value) else metric.unit.format(value)


def metric_label(metric: Metric) -> str:
    figure = "ops/s" if metric.figure == "iops" else metric.figure
    if metric.series:
        return f"{metric.series} {figure}"
    return f"{figure} latency" if metric.is_latency else figure


def why_not_passed(result: Result, checks: Iterable[Check]) -> str:
    """In one line; empty for a valid result whose `checks` hold."""
    if result.failed_checks:
        return result.judge().summary
    if result.status != "complete":
        return f"the run did not complete: {result.reason}"
    if result.objections():
        codes = dict.fromkeys(found.code for found in result.invalidating())
        causes = (
            f"{INVALIDATING[code]} ({code})" if code in INVALIDATING else code for code in codes
        )
        return ", ".join(causes) or "no I/O was done"
    return "; ".join(_miss(check) for check in checks if not check.holds)


def _miss(check: Check) -> str:
    if check.breach:
        return f"{check.rule.metric}: {check.breach}"
    if math.isnan(check.value):
        return f"{check.rule.metric} was not measured"
    gap = f"{check.margin} the promise" if check.promised else f"and must be {bound_text(check)}"
    return f"{check.rule.metric} is {check.measured}, {gap}"


def bound_text(check: Check) -> str:
    return check.limit[check.limit.index(check.rule.comparison) :]


def _contest(label: str, entries: Mapping[str, Entry]) -> Contest:
    limited = (check.rule.metric for entry in entries.values() for check in entry.checks)
    metric = natural_metric([entry.job for entry in entries.values()], limited)
    values = {name: value_of(metric, entry.job) for name, entry in entries.items()}
    ranked = [name for name, entry in entries.items() if entry.is_valid and values[name] > 0]
    ranked.sort(key=values.__getitem__, reverse=metric.more_is_better)
    contest = Contest(label, metric, entries, values, ranked, (), "")
    if len(ranked) < 2:
        return contest._replace(remark="Nothing valid to compare with")
    first, *others = ranked
    if any(check.breach for check in entries[first].checks):
        return contest._replace(remark="No winner: the top rate did not hold")

    @cache
    def samples(name: str) -> list[float]:
        return _samples(metric, entries[name].job)

    def ratio(name: str) -> float:
        return max(values[first], values[name]) / min(values[first], values[name])

    tied = [n for n in others if not _is_lead(metric, ratio(n), samples(first), samples(n))]
    if len(tied) == len(others):
        return contest._replace(remark="No winner: within noise")
    if tied:
        return contest._replace(
            leaders=[first, *tied], remark=f"No winner: {len(tied) + 1} are within noise"
        )
    lead = values[first] / values[others[0]] - 1
    remark = f"{abs(lead):,.0%} {'above' if lead > 0 else 'below'} the next"
    return contest._replace(leaders=[first], remark=remark)


def _samples(metric: Metric, job: Result) -> list[float]:
    """Its value in each repeated run, or else in each slice of its one run, over their mean."""
    parts = list(job.runs)
    if len(parts) < 2 and job.timeline.reported is None:
        edges = np.unique(np.linspace(0, len(job.timeline), _SLICES + 1).astype(int)).tolist()
        parts = [replace(job, timeline=job.timeline.cut(*ends)) for ends in pairwise(edges)]
    values = [value_of(metric, part) for part in parts]
    if metric.more_is_better:  # a slice in which nothing completed has a rate, but no latency
        values = np.nan_to_num(values).tolist()
    values = [value for value in values if not math.isnan(value)]
    return [value / fmean(values) for value in values] if any(values) else []


def _is_lead(metric: Metric, ratio: float, first: Sequence[float], other: Sequence[float]) -> bool:
    """By Welch's test, two-sided because either could have come first."""
    if min(len(first), len(other)) < 2:
        return ratio > (2 if metric.is_tail else 1 + LEAD_IF_NOISE_UNKNOWN)
    error, degrees = welch_noise(first, other)
    return ratio > 1 + LEAST_LEAD and math.log(ratio) > critical(ALPHA / 2, degrees) * error


def document(choice: Choice) -> Document:
    with throughput_in(choice.unit):
        return [*choice.opening(), *choice.overview(), *choice.details()]


def _opening(results: Mapping[str, Result]) -> list[Paragraph]:
    verdicts = {name: _verdict(result) for name, result in results.items()}
    passed = [name for name in results if verdicts[name] == "pass"]
    if passed:
        who = "All candidates" if len(passed) == len(results) > _MOST_NAMED else listed(passed)
        verb = "meets" if len(passed) == 1 else "meet"
        answer = Paragraph(f"{who} {verb} every limit.", "verdict", "good")
    elif any(result.verdict for result in results.values()):
        answer = Paragraph("No candidate meets every limit.", "verdict", "bad")
    else:
        answer = Paragraph("No candidate was held to any limit.", "verdict")
    words = {"fail": "fails", "invalid": "is invalid"}
    reasons = [
        Paragraph(f"{name} {words[verdicts[name]]}: {why.rstrip('.')}.", "text")
        for name, result in results.items()
        if verdicts[name] in words and (why := why_not_passed(result, result.limits))
    ]
    if len(reasons) > _MOST_NAMED:
        more = f"{len(reasons) - _MOST_NAMED + 1} more fail or are invalid."
        reasons[_MOST_NAMED - 1 :] = [Paragraph(more, "text")]
    caveats = [*unchecked((name, results[name]) for name in passed), *_unequal_limits(results)]
    return [answer, *reasons, *(Paragraph(text, "text") for text in caveats)]


def unchecked(passed: Iterable[tuple[str, Result]]) -> list[str]:
    """What each pass would say on a page of its own."""
    names: dict[str, dict[str, None]] = {}
    for name, result in passed:
        for code in result.unknown:
            names.setdefault(code, {})[name] = None
    return [
        f"{Verdict.unknown_whether(code).capitalize()}: {listed(list(own))}."
        for code, own in names.items()
    ]


def _verdict(result: Result) -> str:
    return result.verdict or ("invalid" if result.objections() else "no limits")


def _unequal_limits(results: Mapping[str, Result]) -> Iterator[str]:
    """A pass on easier limits must not look like a better result."""
    held = {name: result.limits for name, result in results.items() if result.limits}
    if held and (free := [name for name in results if _verdict(results[name]) == "no limits"]):
        yield f"No limits were set for {listed(free)}."
    if len({frozenset(map(_rule, checks)) for checks in held.values()}) > 1:
        yield "The candidates were held to different limits, so their verdicts are not comparable."


def _rule(check: Check) -> tuple[str, str, float]:
    return str(check.rule.metric), check.rule.comparison, check.bound


def _jobs_table(choice: Choice, names: Sequence[str]) -> Table:
    rows = [["verdict", *(_verdict(choice.candidates[name]) for name in names)]]
    results = [choice.candidates[name] for name in names]
    units = {suite: each["unit"] for result in results for suite, each in result.capacity.items()}
    rows += (
        [joined(suite, unit), *(capacity_cell(result, suite) for result in results)]
        for suite, unit in units.items()
    )
    rows += (
        [joined(contest.label, metric_label(contest.metric)), *map(contest.cell, names)]
        for contest in choice.contests
        if contest.entries.keys() & names
    )
    return Table(["", *names], rows)


def _limits_table(choice: Choice, names: Sequence[str]) -> Table:
    texts: dict[tuple[str, str, float], str] = {}
    cells: dict[tuple[str, str, float], dict[str, str]] = {}
    for name in names:
        result = choice.candidates[name]
        for check in result.limits:
            mark = "" if check.holds else " (fails)"
            if result.objections():
                mark = " (invalid)"
            texts.setdefault(_rule(check), check.limit)
            cells.setdefault(_rule(check), {})[name] = check.measured + mark
    rows = [[texts[rule], *(cells[rule].get(n, "not set") for n in names)] for rule in cells]
    return Table(["limit", *names], rows)


def _notes(choice: Choice) -> Iterator[str]:
    yield (
        f"The best leads every other valid candidate by over {LEAST_LEAD:.0%}, and by more than "
        f"their runs' noise. Where the noise is unknown, it leads by over "
        f"{LEAD_IF_NOISE_UNKNOWN:.0%}, or twofold in a tail latency."
    )
    results = choice.candidates
    if imported := [name for name, result in results.items() if "imported" in result.details]:
        yield f"From another tool's report, with no evidence beyond its means: {listed(imported)}."
    for contest in choice.contests:
        # A qualification finds the depth that suits each candidate.
        fixed = [name for name in contest.entries if "qualified" not in results[name].details]
        depths = {contest.entries[name].job.options.depth for name in fixed}
        if len(depths) > 1:
            yield f"{contest.label} ran at different depths, from {min(depths)} to {max(depths)}."
    for name, result in results.items():
        for notice in outage_notices([result]):
            yield f"{name} had {notice.label} {notice.message}"
