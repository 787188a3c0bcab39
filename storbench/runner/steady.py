"""Watching a stage for its steady state, and making a result of the window in which it held."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.base.units import format_duration
from storbench.results.downtime import pause_details
from storbench.results.interval import Cell, Interval, timeline_of
from storbench.results.result import Result
from storbench.results.series import Ints, np
from storbench.results.timeline import COLUMNS, MAX, MAX_INTERVALS, TICK, Samples, is_counted
from storbench.workloads.workload import SteadyRule, Workload

_STEPS_IN_A_WINDOW = 20  # at least
_HOLDING = 0.5  # seconds; a throttle gives out its operations in bursts that are closer
_SPARE = 60.0  # seconds beyond a window that are kept, while a cluster's decision is on its way


def step_for(rule: SteadyRule) -> float:
    """Whole ticks that divide the window, so that it can be cut out exactly."""
    if rule.interval:
        return math.gcd(round(rule.interval / TICK), round(rule.ramp / TICK)) * TICK
    ticks = round(rule.window / TICK)
    fits = (n for n in (8, 4, 2) if ticks % n == 0 and ticks >= n * _STEPS_IN_A_WINDOW)
    return next(fits, 1) * TICK


def check_windows(stage: Mapping[str, Workload]) -> None:
    """Each job reports its own window, so a stage has a total only if those are one period."""
    first = next((name for name, job in stage.items() if job.steady), None)
    if first is None:
        return
    for name, job in stage.items():
        if _timing(job) != _timing(stage[first]):
            raise Refused(
                f"{first} reports only its steady window, and {name} would cover another period, "
                "so they would have no total; give every job of the stage `steady`, with the same "
                "`steady_window`, `duration`, `warmup` and `delay`"
            )


def _timing(job: Workload) -> tuple[float | None, ...]:
    rule = job.rule_for_steady if job.steady else None
    return rule.window if rule else None, job.duration, job.warmup, job.delay


class _Judge:
    """Of one job, or of a group's sum."""

    def __init__(self, rule: SteadyRule, jobs: Sequence[str]) -> None:
        self.rule, self.jobs = rule, jobs
        self.held_since: float | None = None  # the end of the first window in a row that passed
        self.end = 0.0  # of the last window that was tested
        self.values: dict[str, list[float]] = {}
        self._next = rule.ramp + (rule.interval or rule.window)
        self._totals = deque([np.zeros(4)])  # the time, and ops, bytes and latency until then

    def take(self, interval: Interval) -> None:
        jobs = [name for name in self.jobs if name in interval.cells]
        if not jobs:
            return
        totals = self._totals[-1].copy()
        totals[0] = max(totals[0] + 1e-9, *(interval.job_ends[name] for name in jobs))
        for name in jobs:
            for series, (ops, moved, _, waited, _, _), _, _ in interval.cells[name]:
                if is_counted(series):
                    totals[1:] += (ops, moved, waited / 1e9)
        self._totals.append(totals)
        while self._totals[1][0] < totals[0] - self.rule.window:
            self._totals.popleft()
        if totals[0] >= self._next - 1e-6:
            self._test(float(totals[0]))

    def _test(self, end: float) -> None:
        rule, totals = self.rule, np.array(self._totals).T
        length = rule.window / rule.rounds
        rounds = min(rule.rounds, int((end - rule.ramp) / length + 1e-6))
        edges = end - length * np.arange(rounds, -1, -1)
        ops, moved, waited = (np.diff(np.interp(edges, totals[0], row)) for row in totals[1:])
        self.values = {
            "iops": (ops / length).tolist(),
            "throughput": (moved / length).tolist(),
            "latency": (waited / np.maximum(ops, 1)).tolist(),
        }
        holds = rounds == rule.rounds and rule.holds(self.values[rule.metric])
        if not holds:
            self.held_since = None
        elif not self.held_since:
            self.held_since = end
        self.end = end
        self._next = end + (rule.interval or 0)


class SteadyWatch:
    """Says, in `ends`, where the window of each job that may stop has ended."""

    def __init__(self, workloads: Mapping[str, Workload]) -> None:
        self.ends: dict[str, float] = {}
        groups: dict[tuple[str, SteadyRule], list[str]] = {}
        for name, workload in workloads.items():
            if rule := workload.rule_for_steady:
                groups.setdefault((rule.group or name, rule), []).append(name)
        self._judges = [_Judge(rule, names) for (_, rule), names in groups.items()]
        self.steps = [step_for(judge.rule) for judge in self._judges]

    def take(self, interval: Interval) -> None:
        waiting = [judge for judge in self._judges if judge.jobs[0] not in self.ends]
        if not interval.is_warmup:
            for judge in waiting:
                judge.take(interval)
        together = [judge for judge in waiting if judge.rule.is_measurement]
        done = [judge for judge in waiting if judge.held_since and judge not in together]
        # The first window to pass may still hold the tail of a higher rate, so wait a little.
        least = 0 if interval.is_last else _HOLDING - 1e-6
        if all(judge.held_since and judge.end - judge.held_since >= least for judge in together):
            done += together
        self.ends |= {name: judge.end for judge in done for name in judge.jobs}

    def noted(self, name: str, result: Result) -> Result:
        """The job's result with `details["steady"]`, and a finding if it never got there."""
        judge = next((judge for judge in self._judges if name in judge.jobs), None)
        if judge is None:
            return result
        steady = {
            "reached": name in self.ends,
            "start": max(0.0, judge.end - judge.rule.window),
            "end": judge.end,
            "rounds": judge.values,
        }
        result = replace(result, details={**result.details, "steady": steady})
        if steady["reached"] or not judge.rule.is_measurement or result.status != "complete":
            return result
        return result.with_findings([finding("not-steady", _why_not(judge))])


def _why_not(judge: _Judge) -> str:
    rule, window = judge.rule, format_duration(judge.rule.window)
    if not judge.values:
        return f"The run ended before its first window of {window}. Let it run for longer."
    if judge.held_since:
        return "Another job of the stage never became steady, so this one's load was not either."
    spread, drift = rule.shares(judge.values[rule.metric])
    return (
        f"The rate never became steady. In the last {window} its range was {spread:.0%} of its "
        f"mean and its slope {drift:.0%}, where {2 * rule.limit:.0%} and {rule.limit:.0%} are "
        "allowed. Use a longer `duration`. Or use a longer `steady_window`."
    )


class WindowKeeper:
    """Holds one job's recent counts, since the timeline of a long run is too coarse to cut."""

    def __init__(self, rule: SteadyRule) -> None:
        self._window, self._step = rule.window, step_for(rule)
        self._steps: deque[tuple[float, Sequence[Cell]]] = deque()  # each with its end

    def take(self, end: float, cells: Sequence[Cell]) -> None:
        if end > 0:
            self._steps.append((end, cells))
            while self._steps[0][0] < end - self._window - _SPARE:
                self._steps.popleft()

    def cut(self, whole: Result, end: float | None) -> Result:
        """The window that ended then, or else the last. A run shorter than one stays whole."""
        edges = [0.0, *(edge for edge, _ in self._steps)]
        end = end or edges[-1]
        if end < self._window - 1e-6:
            return whole
        # Each host of a cluster has its own edges.
        start, end = _nearest(edges, end - self._window), _nearest(edges, end)
        if end <= start:
            return whole
        width = self._step * math.ceil((end - start) / self._step / MAX_INTERVALS)
        cells = [
            (edge - start - 1e-6, cell)
            for edge, step in self._steps
            if start < edge <= end
            for cell in step
        ]
        timeline = timeline_of([(int(at / width), cell) for at, cell in cells], width, end - start)
        details = pause_details(whole)
        if "op_log" in whole.details:
            details["op_log"] = whole.details["op_log"]
        return replace(
            whole,
            timeline=timeline,
            samples=_seconds_of(cells),
            error_kinds=_kinds_of(int(timeline.errors.sum()), whole),
            started=whole.started + timedelta(seconds=start),
            cpu_seconds=math.nan,
            approach=replace(whole, details=details, findings=()),
        )


def _nearest(edges: Sequence[float], time: float) -> float:
    return min(edges, key=lambda edge: abs(edge - time))


def _seconds_of(cells: Sequence[tuple[float, Cell]]) -> Samples:
    """Counted from the window's start, which the whole run's seconds need not share."""
    count = int(max((at for at, _ in cells), default=0)) + 1
    series: dict[str, Ints] = {}
    for at, (name, (ops, moved, errors, waited, _, most), _, _) in cells:
        if name.isidentifier():
            if name not in series:
                series[name] = np.zeros((count, len(COLUMNS)), np.int64)
            row = series[name][int(at)]
            row[:MAX] += ops, moved, errors, waited
            row[MAX] = max(row[MAX], most)
    return Samples(1.0, series)


def _kinds_of(errors: int, whole: Result) -> Mapping[str, int]:
    """Kinds are counted over the whole run, so a part's are known only in the plain cases."""
    if errors == whole.errors:
        return whole.error_kinds
    if errors and len(whole.error_kinds) == 1:
        return dict.fromkeys(whole.error_kinds, errors)
    return {}
