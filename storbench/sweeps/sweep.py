"""A sweep's runs, the curves that they form, and their knees."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from storbench.base.errors import Refused, suggest
from storbench.base.findings import Finding, merged, parse_codes, too_short
from storbench.base.text import printable
from storbench.results.display import Displayed
from storbench.results.limits import Limit, parse_limit
from storbench.results.measurement import Status, inputs_of
from storbench.results.metrics import Metric, headline_latency, parse_metric
from storbench.results.result import Result
from storbench.results.verdict import Judged, Verdict
from storbench.workloads.labels import option_text, quantity_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


# The options that press harder as they grow, and so trace a curve of latency against throughput.
LOAD_OPTIONS = ("rate", "max_rate", "queue_depth", "concurrency", "threads")
MOST_RUNS_QUOTED = 3  # in a finding


@dataclass(frozen=True)
class Point:
    options: Mapping[str, Any]  # the swept ones, as JSON values
    result: Result

    @property
    def label(self) -> str:
        return label_of(self.options)


def label_of(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={option_text(name, value)}" for name, value in options.items())


def load_option(names: Sequence[str]) -> str | None:
    return next((name for name in LOAD_OPTIONS if name in names), None)


def curves(points: Sequence[Point], along: str) -> dict[str, list[Point]]:
    """Points that differ only in `along`, in its order, by the label of what they share."""
    grouped: dict[str, list[Point]] = {}
    for point in points:
        others = {name: value for name, value in point.options.items() if name != along}
        grouped.setdefault(label_of(others), []).append(point)
    if along in LOAD_OPTIONS:
        for curve in grouped.values():  # no rate at all is the heaviest load
            curve.sort(key=lambda point: point.options[along] or float("inf"))
    return grouped


def knee_of(curve: Sequence[Point]) -> Point | None:
    """The lightest valid load that gets nine tenths of the best rate: more only adds latency.

    None if the curve has not bent: the heaviest load is needed for that, or still has the most
    throughput for its latency. A heavier run that is invalid shows a bend only if the storage could
    not keep up with it.
    """
    valid = [point for point in curve if is_sound(point.result)]
    if len(valid) < 3:
        return None
    best = max(point.result.iops for point in valid)
    knee = next(point for point in valid if point.result.iops >= 0.9 * best)
    most_efficient = max(valid, key=lambda point: _rate_per_latency(point.result))
    heaviest = [p for p in curve if is_sound(p.result) or _overloaded(p.result)][-1]
    return None if heaviest is knee or heaviest is most_efficient else knee


def _rate_per_latency(run: Result) -> float:
    return run.iops / headline_latency(run, "mean").of(run)


def is_sound(run: Result) -> bool:
    """Whether it can be on a curve: the knee rests on its rate and on its typical latency."""
    return run.valid and not too_short(run.ops, 50)


def _overloaded(run: Result) -> bool:
    codes = {finding.code for finding in run.invalidating()}
    return run.status != "interrupted" and bool(codes & {"errors", "rate-missed"})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Displayed, Judged):
    """One workload, run with each combination of some options. Iterating gives the results."""

    view = "sweep"

    swept: tuple[str, ...]  # the options' names
    points: tuple[Point, ...] = ()  # in the order in which they ran
    workload: Mapping[str, Any] = field(default_factory=dict)  # as declared
    status: Status = "complete"
    reason: str = ""  # why it is not complete

    def __len__(self) -> int:
        return len(self.points)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, index: int) -> Result:
        return self.results[index]

    def __repr__(self) -> str:
        notes: list[str] = [] if self.status == "complete" else [self.status]
        notes += (finding.code for finding in self.findings)
        shown = f" ({', '.join(dict.fromkeys(notes))})" if notes else ""
        return f"<{type(self).__name__} of {len(self)} runs over {', '.join(self.swept)}{shown}>"

    @property
    def is_empty(self) -> bool:
        return not self.points

    @property
    def results(self) -> list[Result]:
        return [point.result for point in self.points]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each code once, with the first runs that have it."""
        runs: dict[str, Result] = {}
        for number, point in enumerate(self.points, start=1):
            label = f"{point.label} (run {number})" if point.label in runs else point.label
            runs[label] = point.result
        found = merged({label: run.findings for label, run in runs.items()}, MOST_RUNS_QUOTED)
        return tuple(sorted(found, key=lambda finding: not finding.invalidates))

    @property
    def knees(self) -> list[Point]:
        """The knee of each curve that has one."""
        along = load_option(self.swept)
        lines = curves(self.points, along).values() if along else ()
        return [knee for knee in map(knee_of, lines) if knee]

    @property
    def knee(self) -> Result | None:
        """The run past which more load adds little but latency; None if the curve has none."""
        along = load_option(self.swept)
        if along and len(lines := curves(self.points, along)) > 1:
            raise Refused(
                f"this sweep has {len(lines)} curves; use knees, or choose one curve with select()"
            )
        return next((knee.result for knee in self.knees), None)

    def select(self, **options: Any) -> Self:
        """The runs with these values, as in `select(block_size="4k")`."""
        points = self.points
        for name, value in options.items():
            if name not in self.swept:
                raise Refused(f"{name} was not swept; {suggest(name, self.swept)}")
            kept = tuple(point for point in points if _is(name, point.options[name], value))
            if not kept:
                values = dict.fromkeys(option_text(name, p.options[name]) for p in points)
                raise Refused(f"no run has {name}={value!r}; use one of {', '.join(values)}")
            points = kept
        return replace(self, points=points)

    def best(
        self,
        metric: str = "iops",
        where: str | Iterable[str] | None = None,
        accept: str | Iterable[str] = (),
    ) -> Result:
        """The valid run with the best `metric` among those that meet the limits in `where`.

        A run with too few operations for a percentile that these name is passed over, unless
        `too-short` is accepted. Raises AssertionError if there is none.
        """
        __tracebackhide__ = True
        wanted, limits = parse_metric(metric), parse_limits(where)
        accept = parse_codes(accept)
        runs = [run for run in self.results if not run.objections(accept) and run.ops]
        metrics = [wanted, *(limit.metric for limit in limits)]
        for needed in metrics:
            runs = having(needed, runs)
        runs = [run for run in runs if all(limit.holds(run) for limit in limits)]
        if sure := [run for run in runs if not doubts(metrics, run, accept)]:
            return (max if wanted.more_is_better else min)(sure, key=wanted.of)
        goal = " and meets " + ", ".join(limit.text for limit in limits) if limits else ""
        why = f"no run of the sweep is valid{goal}"
        if runs:
            short = doubts(metrics, max(runs, key=lambda run: run.ops), accept)[0]
            why = f"each run that is valid{goal} is too-short; at best, {short.message}"
        raise AssertionError(f"{printable(why)}\n{self}")

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        """Every run is held to the limits."""
        parts = [
            (point.label, point.result.judge(*limits, accept=accept, is_gate=is_gate))
            for point in self.points
        ]
        invalid = sum(part.outcome == "invalid" for _, part in parts)
        return Verdict(
            parts=tuple(parts),
            objections=() if self.status == "complete" else (self.reason,),
            summary=self.reason or f"{invalid} of {len(self)} runs are invalid",
        )

    def to_frame(self) -> "DataFrame":
        """A row a run: its options, validity and findings, then its figures."""
        return self._frame()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the same rows, with names that no spreadsheet takes for formulas."""
        self._csv(path)

    def plot(
        self, kind: str | None = None, *, metric: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `knee` (latency against throughput), `lines` or `grid`.

        `metric` is the latency of a knee plot, and what the others show.
        """
        return self._plot(kind, metric, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sweep as JSON, atomically, for `sb.load`."""
        self._save(path, inputs_of([self]))


def parse_limits(texts: str | Iterable[str] | None) -> list[Limit]:
    if isinstance(texts, Iterable) and not isinstance(texts, str):
        return [parse_limit(text) for text in texts]
    return [] if texts is None else [parse_limit(texts)]


def value_of(metric: Metric, result: Result) -> float:
    """NaN where the run has no such figure, as a run of writes has no `read.p99`."""
    try:
        return metric.of(result)
    except Refused:
        return math.nan


def having(metric: Metric, runs: list[Result]) -> list[Result]:
    """The runs with this figure. That none has it is an error."""
    found = [run for run in runs if not math.isnan(value_of(metric, run))]
    if runs and not found:
        metric.of(runs[0])
    return found


def doubts(
    metrics: Iterable[Metric], run: Result, accept: str | Iterable[str] = ()
) -> list[Finding]:
    """The `too-short` findings of a run for these metrics, unless that is accepted."""
    if "too-short" in (*parse_codes(accept), *run.options.accept):
        return []
    return [doubt for metric in metrics if (doubt := metric.doubt(run))]


def _is(name: str, value: Any, given: Any) -> bool:
    """Whether `given`, as it would be written in the sweep, is this value of the option."""
    if not isinstance(given, str):
        return bool(value == given)
    if given in (value, option_text(name, value)):
        return True
    try:
        return bool(value == quantity_of(name).parse(given))
    except Refused:
        return False
