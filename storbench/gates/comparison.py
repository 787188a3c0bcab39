"""The outcome of a comparison, how its two sides differ, and which passes prove nothing."""

import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from storbench.base.options import Option
from storbench.gates.change import Change
from storbench.linux.mounts import saved_without_secrets
from storbench.results.display import Displayed
from storbench.results.measurement import AT_CAP, inputs_of
from storbench.results.metrics import Metric, job_label, jobs_of, parse_metric
from storbench.results.result import Result
from storbench.results.verdict import Outcome, Verdict
from storbench.workloads.registry import KINDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class _OptionValue(NamedTuple):
    value: Any = None
    option: Option[Any] | None = None  # that it is the value of


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], *, same_load: bool = False
) -> tuple[str, ...]:
    """A line for each setting that differs, such as `queue_depth 32 -> 64`.

    `same_load` says that both sides are known to have been given the same options.
    """
    before, after = (dict(_settings("", json.loads(json.dumps(side)))) for side in (old, new))
    lines = []
    for name, (value, option) in {**before, **after}.items():
        if option and (name in before) != (name in after):
            # One side's release lacked this option, which matters only if the other side set it.
            is_default = option.default == (() if value == [] else value)
            if same_load or is_default:
                continue
        then, now = (side.get(name, _OptionValue()).value for side in (before, after))
        if then != now and not (name == "environment.memory" and _is_same_memory(then, now)):
            lines.append(f"{name} {_shown(then)} -> {_shown(now)}")
    return tuple(lines)


def _is_same_memory(old: object, new: object) -> bool:
    """The kernel keeps a little more or less for itself at each boot."""
    return isinstance(old, int) and isinstance(new, int) and abs(old - new) * 100 <= old


def metadata(result: Result) -> dict[str, Any]:
    """What was run, and where."""
    hosts = {"hosts": len(result.hosts)} if result.hosts else {}
    # A copy's options say nothing of its files.
    copies = result.workload.get("kind") in ("upload", "download")
    copied = {"copied": {"files": result.ops, "bytes": result.bytes}} if copies else {}
    return {**result.workload, **hosts, **copied, "environment": result.environment}


def _settings(
    name: str, value: Any, option: Option[Any] | None = None
) -> Iterator[tuple[str, _OptionValue]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, start=1))
    if not isinstance(value, dict):
        yield name, _OptionValue(saved_without_secrets(name, value), option)
        return
    kind = KINDS.get(str(value.get("kind")))
    options = kind.workload.options() if kind else {}
    for key, item in value.items():
        # Each run has its own of these, but a job may be so named.
        if key not in ("seed", "op_log") or isinstance(item, dict):
            yield from _settings(f"{name}.{key}" if name else key, item, options.get(key))


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Displayed):
    """New runs against old ones. `comparison["p99"]` is the Change of one metric."""

    view = "comparison"

    changes: tuple[Change, ...]  # empty if there are objections
    tolerance: float
    paired: bool
    new: Result  # with each run in `runs`
    old: Result | None = None  # a baseline keeps only figures
    seed: int | None = None  # of the order within the pairs
    differences: tuple[str, ...] = ()  # of workload or environment
    objections: tuple[str, ...] = ()  # why a run can't be believed; any fails the gate
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Outcome:
        """A run that can't be believed fails it."""
        outcome = self.judge().outcome or "inconclusive"
        return "fail" if outcome == "invalid" else outcome

    def judge(self) -> Verdict:
        return Verdict(checks=self.changes, objections=self.objections)

    def require(self, strict: bool = False) -> Self:
        """Raise AssertionError on a fail. Inconclusive warns, or fails if `strict`."""
        __tracebackhide__ = True
        self.judge().enforce(strict, explanation=self)
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("a comparison has three verdicts; call .require(), or read .verdict")

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __getitem__(self, name: str) -> Change:
        changes = {change.metric: change for change in self.changes}
        metric = parse_metric(name)
        if (change := changes.get(metric, changes.get(metric.plain))) is None:
            raise KeyError(f"{name} was not compared; give it in metrics")
        return change

    def __repr__(self) -> str:
        changes = "".join(f", {change.metric} {change.change:+z.1%}" for change in self.changes)
        return f"<Comparison {self.verdict}{changes}>"

    def to_frame(self) -> "DataFrame":
        """A row a metric: its verdict, its old and new figures, and the change's interval."""
        return self._frame()

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each change with its interval or, given a `metric`, its value in every run."""
        return self._plot(metric, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the comparison and its results as JSON, atomically."""
        self._save(path, inputs_of(self.sides))

    @property
    def sides(self) -> list[Result]:
        return [side for side in (self.old, self.new) if side is not None]

    def headline(self) -> str:
        """The verdict's reason, and what it rests on."""
        if self.objections:
            return "a run is invalid, so nothing was compared"
        deciding = [change for change in self.changes if change.verdict == self.verdict]
        names = ", ".join(str(change.metric) for change in deciding)
        tolerance = f"{self.tolerance * 100:g}%"
        widest = max(abs(change.limit) for change in deciding)
        if not math.isclose(widest, self.tolerance):
            tolerance += f" ({widest * 100:g}% for a tail)"
        claim = {
            "pass": f"nothing is more than {tolerance} worse",
            "fail": f"more than {tolerance} worse in {names}",
            "inconclusive": f"can't tell whether it is more than {tolerance} worse in {names}",
        }[self.verdict]
        old, new = len(self.changes[0].old_values), len(self.changes[0].new_values)
        basis = f"{new} pairs" if self.paired else f"{old} old and {new} new runs, not paired"
        return f"{claim} ({basis})"

    def remarks(self) -> list[str]:
        """What belongs under the table."""
        return [*self.objections, *(f"differs: {d}" for d in self.differences), *self.notes]


def client_bound_jobs(result: Result) -> list[str]:
    """The jobs that were `client-bound` in at least half of their runs."""

    def is_bound(job: Result) -> bool:
        runs = job.runs or [job]
        bound = sum(1 for run in runs if run.find("client-bound"))
        return 2 * bound >= len(runs)

    return [name for name, job in jobs_of(result).items() if is_bound(job)]


def withhold_passes(
    changes: Sequence[Change],
    result: Result,
    client_bound: Collection[str],
    old_iops: Callable[[Metric], float],
    accept: Collection[str] = (),
) -> tuple[tuple[Change, ...], list[str]]:
    """The changes, with each pass that proves nothing made inconclusive, and the reasons.

    Where something other than the storage set the old value, that is only a lower bound on what
    the storage could do. Falling short of it still fails, but matching it proves nothing.

    `result` has the old side's jobs and options. `client_bound` and `old_iops` say how they ran
    then; the latter gives NaN for a rate that is not known, or not to be held against its cap.
    """
    bound, paced, by_clock = set(), set(), set()
    for name, job in jobs_of(result).items():
        if job.seconds / (len(job.runs) or 1) >= 0.99 * (job.options.duration or math.inf):
            by_clock.add(name)
        accepted = {*accept, *job.options.accept}
        if name in client_bound and "client-bound" not in accepted:
            bound.add(name)
        on_schedule = job.options.rate and "rate-missed" not in accepted
        label = job_label(result, name) if result.jobs else ""
        for op, cap in job.options.caps.items():
            iops = old_iops(Metric(f"{label}.{op}".strip("."), "iops"))
            if iops >= (0 if on_schedule else AT_CAP * cap * (len(job.hosts) or 1)):
                paced.add((name, op))
    made_of = {change.metric: change.metric.parts(result) for change in changes}
    # A paced job's slowdown shows in its latency, so comparing that too makes the gate whole.
    timed = {job for metric in made_of if metric.is_latency for job in made_of[metric]}
    paced = {(job, op) for job, op in paced if job not in timed}
    reasons = {}
    for metric in (change.metric for change in changes if change.verdict == "pass"):
        if made_of[metric].keys() & bound:
            reasons[metric] = (
                f"{metric} can't pass: the old runs were client-bound, so they measured the "
                "client and not the storage. Measure them again with more threads or cores, or "
                "accept client-bound to compare the client too."
            )
        elif metric.figure == "seconds" and all(job in by_clock for job in made_of[metric]):
            reasons[metric] = (
                f"{metric} can't pass: the workload's duration sets it, so slower storage would "
                "give the same value. Give it an amount of work instead, such as `passes=1`."
            )
        elif all(paced & {(job, ""), (job, op)} for job, op in _operations(made_of[metric])):
            reasons[metric] = (
                f"{metric} can't pass: the workload's own rate, cap or think time sets it, so "
                "slower storage would give the same value. Compare a latency too, such as p50."
            )
    judged = (replace(c, verdict="inconclusive") if c.metric in reasons else c for c in changes)
    return tuple(judged), list(reasons.values())


def _operations(parts: Mapping[str, str]) -> list[tuple[str, str]]:
    """Syncs follow writes, so whatever caps those caps them too."""
    return [(job, "write" if series == "sync" else series) for job, series in parts.items()]
