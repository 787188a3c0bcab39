"""What a sweep gives: its runs, and the questions that they answer."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from storbench.errors import Refused, suggest
from storbench.explore.points import Point, curves, knee_of, load_option
from storbench.gates.limits import Limit, parse_limit
from storbench.gates.metrics import Metric, parse_metric
from storbench.inputs import check_results
from storbench.results.combine import summed
from storbench.results.file import SAVED_RESULT
from storbench.results.findings import Finding, parse_codes
from storbench.results.result import Result, Status
from storbench.results.timeline import Timeline
from storbench.saving import write_atomically
from storbench.views.options import option_text, quantity_of
from storbench.views.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """One workload, run with each combination of some options. Iterating gives the results."""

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
        notes = [self.status] * (self.status != "complete") + [f.code for f in self.findings]
        shown = f" ({', '.join(dict.fromkeys(notes))})" if notes else ""
        return f"<{type(self).__name__} of {len(self)} runs over {', '.join(self.swept)}{shown}>"

    def __str__(self) -> str:
        from storbench.views.sweeps import sweep_text

        return sweep_text(self)

    def _repr_html_(self) -> str:
        from storbench.views.html import notebook_html

        return notebook_html(self)

    @property
    def results(self) -> list[Result]:
        return [point.result for point in self.points]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each code once, with the first run that has it."""
        runs: dict[str, Result] = {}
        for number, point in enumerate(self.points, start=1):
            runs[point.label + f" (run {number})" * (point.label in runs)] = point.result
        return summed(runs, Timeline()).findings if runs else ()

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

    def require(self, *limits: str, accept: str | Iterable[str] = ()) -> Self:
        """Raise AssertionError unless the sweep is whole, and every run valid and within limits."""
        __tracebackhide__ = True
        breaches = [printable(self.reason)] if self.status != "complete" else []
        for point in self.points:
            try:
                point.result.require(*limits, accept=accept)
            except AssertionError as breach:
                breaches.append(f"{printable(point.label)}: {breach}")
        if breaches:
            raise AssertionError("\n".join(breaches))
        return self

    def to_frame(self) -> "DataFrame":
        """A row a run: its options, validity and findings, then its figures."""
        from storbench.views.frames import frame, sweep_records

        return frame(sweep_records(self))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the same rows, with names that no spreadsheet takes for formulas."""
        from storbench.views.frames import save_csv, sweep_records

        save_csv(sweep_records(self), path, [self])

    def plot(
        self, kind: str | None = None, *, metric: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `knee` (latency against throughput), `lines` or `grid`.

        `metric` is the latency of a knee plot, and what the others show.
        """
        from storbench.views.plots import plot_sweep

        return plot_sweep(self, kind, metric, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sweep as JSON, atomically, for `sb.load`."""
        from storbench.explore.file import dumps

        check_results(path, [self])
        write_atomically(path, dumps(self), updates=SAVED_RESULT)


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
    if "too-short" in (*parse_codes(accept), *run.workload.get("accept", ())):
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
