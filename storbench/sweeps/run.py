"""Running a sweep, or a search for the highest rate, on data that is made once."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

from storbench.base.errors import (
    Interrupted,
    PreparationFailed,
    Refused,
    RunFailed,
)
from storbench.base.progress import Labelled, Progress
from storbench.base.units import parse_share, plural
from storbench.results.limits import Limit
from storbench.results.result import Result
from storbench.runner.context import ended_by, exception_for
from storbench.runner.driver import check_limits, check_workload
from storbench.runner.progress import progress_for
from storbench.runner.run import Cluster, HeldRemotely, check_repeat, prepare, run
from storbench.sweeps.search import Bisection, LimitSearch, Trial, rounded
from storbench.sweeps.sweep import LOAD_OPTIONS, Point, Sweep, label_of, parse_limits
from storbench.workloads.plan import Plan, Work, as_plan, comparable, map_work
from storbench.workloads.workload import Workload

S = TypeVar("S", bound=Sweep)
Runnable = Workload | Plan
Variation = Callable[[Runnable], Runnable]
# The last two come from removing the data, which happens outside any run.
STOPS = (RunFailed, Refused, KeyboardInterrupt, PreparationFailed, OSError)


def runnable(work: Work) -> Runnable:
    return work if isinstance(work, Workload) else as_plan(work)


class SweepRunner(ExitStack):
    """Holds the data that its runs have needed until it closes."""

    def __init__(
        self,
        empty: Sweep,
        work: Runnable,
        repeat: int,
        progress: Progress | bool | None,
        cluster: Cluster,
    ) -> None:
        check_repeat(repeat)
        super().__init__()
        self.progress = progress_for(progress)
        self.points: list[Point] = []
        self._empty = empty
        self._work = work
        self._repeat = repeat
        self._cluster = cluster
        self._ready: dict[str, Runnable] = {}

    def _ready_for(self, options: Mapping[str, Any], change: Variation) -> Runnable:
        """A heavier load needs no new data. Any other option may, so each value gets prepared."""
        shape = label_of({name: v for name, v in options.items() if name not in LOAD_OPTIONS})
        if shape not in self._ready:
            latest = next(reversed(self._ready.values()), self._work)
            preparing = prepare(change(latest), cluster=self._cluster, progress=self.progress)
            self._ready[shape] = self.enter_context(preparing)
        return change(self._ready[shape])

    def measure(self, change: Variation, options: Mapping[str, Any], place: str) -> Result:
        """Run what `change` makes of the work, and keep it as the point with these options."""
        suffix = f"run{len(self.points) + 1}"
        work = map_work(self._ready_for(options, change), lambda job: job.with_own_log(suffix))
        labelled = Labelled(self.progress, f"{place}: {label_of(options)}")
        progress = labelled.wrapping(partial(self._so_far, options))
        try:
            result = run(work, repeat=self._repeat, progress=progress)
        except (RunFailed, Interrupted) as error:
            result = error.result
            if not only_overloaded(result):
                if result.timeline.series:
                    self.points.append(Point(options, result))
                raise
        self.points.append(Point(options, result))
        return result

    def _so_far(self, options: Mapping[str, Any], result: Result) -> Sweep:
        points = (*self.points, Point(options, result))
        return replace(self._empty, points=points, status=result.status, reason=result.reason)

    def stopped(self, sweep: S, error: BaseException) -> BaseException:
        """The exception to raise for `error`, with the runs so far as its `result`."""
        if isinstance(error, Refused) and not self.points:
            return error
        ended = ended_by(error, replace(sweep, points=tuple(self.points)))
        done = sum(point.result.status == "complete" for point in self.points)
        after = f"after {plural(done, 'whole run')}"
        if ended.status == "interrupted":
            ended = replace(ended, reason=f"interrupted {after}")
        else:
            ended = replace(ended, reason=f"stopped {after}: {ended.reason}")
        stop = exception_for(ended)
        stop.add_note(
            "This error's .result has the runs so far: sys.last_value.result at a prompt."
        )
        return stop


def only_overloaded(result: Result) -> bool:
    """Errors under one load say where the storage bends; a lighter load may still work."""
    codes = {finding.code for finding in result.findings}
    return result.status == "failed" and bool(result.ops) and "errors" in codes


MAX_POINTS = 1000


def sweep(
    work: Work,
    /,
    *,
    repeat: int = 1,
    progress: Progress | bool | None = None,
    cluster: Cluster = None,
    **options: Iterable[Any],
) -> Sweep:
    """Run every combination of the options' values, the last option changing fastest.

    All are checked before the first runs, and data is made once. `repeat`, `progress` and `cluster`
    are as for `run`. Interrupted and RunFailed carry the sweep so far as their `result`.
    """
    base = runnable(work)
    settings = _combinations(base, options)
    base = runnable(comparable(base, [base.replace(**setting) for setting in settings]))
    described = [_checked(base, setting, cluster) for setting in settings]
    _check_labels(base, settings, described)
    empty = Sweep(swept=tuple(options), workload=base.describe())
    runner = SweepRunner(empty, base, repeat, progress, cluster)
    try:
        with runner, runner.progress.task("sweep", len(settings), announce=False) as task:
            for done, (setting, shown) in enumerate(zip(settings, described, strict=True)):
                runner.measure(
                    methodcaller("replace", **setting), shown, f"{done + 1}/{len(settings)}"
                )
                task.update(done + 1)
    except STOPS as error:
        raise runner.stopped(empty, error) from None
    return replace(empty, points=tuple(runner.points))


def swept_work(base: Runnable, options: Mapping[str, Iterable[Any]]) -> list[Runnable]:
    """The work of each run that a sweep would make."""
    return [base.replace(**setting) for setting in _combinations(base, options)]


def _combinations(base: Runnable, options: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not options:
        raise Refused("name an option to sweep, as in sweep(workload, queue_depth=[1, 4, 16])")
    values = [_values(base, name, given) for name, given in options.items()]
    if math.prod(map(len, values)) > MAX_POINTS:
        raise Refused(f"that is more than {MAX_POINTS:,} runs; sweep fewer values")
    return [dict(zip(options, chosen, strict=True)) for chosen in itertools.product(*values)]


def _values(base: Runnable, name: str, given: object) -> list[Any]:
    for workload in as_plan(base).jobs.values():
        known = workload.options()
        if name not in known:
            raise workload.refusal_of(name)
        if known[name].secret:
            raise Refused(f"{name} is secret, so it can't label a run; sweep profile instead")
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise Refused(
            f"{name}: give a list of values to sweep, or set one with replace({name}=...)"
        )
    values = list(itertools.islice(given, MAX_POINTS + 1))
    if not values:
        raise Refused(f"{name}: the list is empty; give at least one value")
    return values


def _checked(base: Runnable, setting: Mapping[str, Any], cluster: Cluster) -> dict[str, Any]:
    """The setting as its workload understood it. A cluster's hosts check their own storage."""
    jobs = list(as_plan(base.replace(**setting)).jobs.values())
    for workload in jobs:
        if cluster is None and not isinstance(workload.prepared, HeldRemotely):
            check_workload(workload)
    described = jobs[0].describe()
    return {name: described[name] for name in setting}


def _check_labels(
    base: Runnable, settings: list[dict[str, Any]], described: list[dict[str, Any]]
) -> None:
    """Results omit a header's value, so runs that differ only in that would pass for one."""
    headers: dict[str, object] = {}
    for setting, shown in zip(settings, described, strict=True):
        job = next(iter(as_plan(base.replace(**setting)).jobs.values()))
        own = getattr(job, "headers", None)
        if headers.setdefault(label_of(shown), own) != own:
            raise Refused(
                "headers: results omit their values, so these runs could not be told apart; run "
                "each by itself, or sweep `sse` or storage_class"
            )


MAX_TRIALS = 30
HALVINGS = 6  # before giving up on a limit that no rate has met


def find_limit(
    work: Work,
    /,
    *limits: str,
    precision: float | str = 0.05,
    repeat: int = 1,
    progress: Progress | bool | None = None,
    cluster: Cluster = None,
) -> LimitSearch:
    """Search, open-loop, for the highest rate that meets every limit, such as "p99 <= 2ms".

    Each trial lasts the workload's `duration`, and its `max_rate` bounds the search. It ends when
    the rates that met and missed are within `precision`. The rest is as for `sweep`.
    """
    base, share = runnable(work), _precision(precision)
    texts = tuple(limit.text for limit in _ceilings(limits))
    _check_searchable(as_plan(base))
    check_limits(texts, _closed_loop(base))
    search = LimitSearch(swept=("rate",), workload=base.describe(), limits=texts)
    runner = SweepRunner(search, base, repeat, progress, cluster)
    try:
        with runner:
            _search(runner, search, as_plan(base).jobs, share)
    except STOPS as error:
        if isinstance(error, Refused) and len(runner.points) <= 1:
            raise
        raise runner.stopped(search, error) from None
    return replace(search, points=tuple(runner.points))


def _search(
    runner: SweepRunner, search: LimitSearch, declared: dict[str, Workload], precision: float
) -> None:
    closed = runner.measure(_closed_loop, {"rate": None}, "run 1")
    # A limit on an operation that did not run is an error here, before the long part.
    search.misses(runner.points[-1])
    if not closed.ops or (closed.status == "complete" and closed.objections()):
        return
    total = sum(job.iops for job in closed.jobs.values())
    hosts = len(closed.hosts) or 1
    shares = {
        name: (closed.jobs[name].iops / total if closed.jobs else 1) / hosts for name in declared
    }
    bisection = _bisection(closed, list(declared.values()), precision)
    trials: list[Trial] = []
    while len(trials) < MAX_TRIALS and (rate := bisection.next_rate(trials)):
        paced = partial(_paced, declared=declared, rate=rate, shares=shares)
        runner.measure(paced, {"rate": rate}, f"run {len(trials) + 2}")
        trials.append((rate, not search.misses(runner.points[-1])))


def _closed_loop(work: Runnable) -> Runnable:
    return work.replace(rate=None, arrivals="even")


def _bisection(closed: Result, jobs: Sequence[Workload], precision: float) -> Bisection:
    hosts = len(closed.hosts) or 1
    highest = hosts * sum(job.max_rate or float("inf") for job in jobs)
    start = min(rounded(closed.iops), highest)
    lowest = min(rounded(max(start / 2**HALVINGS, 2 * hosts / closed.seconds)), start)
    return Bisection(start, lowest, highest, precision)


def _paced(
    ready: Runnable, declared: dict[str, Workload], rate: float, shares: dict[str, float]
) -> Runnable:
    """`shares` has the part of the whole rate that each job takes on one host."""
    jobs = {
        name: job.replace(rate=rate * shares[name], max_rate=None, arrivals=declared[name].arrivals)
        for name, job in as_plan(ready).jobs.items()
    }
    return Plan(jobs) if isinstance(ready, Plan) else next(iter(jobs.values()))


def _precision(value: object) -> float:
    share = parse_share(value)
    if not 0.01 <= share <= 0.5:
        raise Refused(f"precision: {value!r} is out of range; use 1% to 50%")
    return share


def _ceilings(texts: Sequence[str]) -> list[Limit]:
    limits = parse_limits(texts)
    if not limits:
        raise Refused("give a limit to search against, such as 'p99 <= 2ms'")
    for limit in limits:
        if not limit.is_ceiling:
            raise Refused(
                f"{limit.text!r} is not an upper limit on latency or errors; search against one "
                "such as 'p99 <= 2ms', and check the answer with require"
            )
    return limits


def _check_searchable(plan: Plan) -> None:
    if len(plan.stages) > 1:
        raise Refused("a plan of several stages has no one rate; search each stage by itself")
    for job in plan.jobs.values():
        if "rate" not in job.options():
            raise Refused(f"{type(job).__name__} can't run at a set rate; use Block, Files or S3")
        if job.has_io_limit and not job.duration:
            raise Refused(
                "at a low rate, a run limited by bytes, operations or passes could take hours; "
                "give `duration`"
            )
