"""Running a sweep: every combination of some options, on data that is made once."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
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
from storbench.base.units import plural
from storbench.results.result import Result
from storbench.runner.context import ended_by, exception_for
from storbench.runner.driver import check_workload
from storbench.runner.executor import Cluster, HeldRemotely
from storbench.runner.progress import progress_for
from storbench.runner.run import check_repeat, prepare, run
from storbench.sweeps.sweep import LOAD_OPTIONS, Point, Sweep, label_of
from storbench.workloads.plan import Plan, Work, as_plan, comparable, map_work
from storbench.workloads.workload import Workload

S = TypeVar("S", bound=Sweep)
Runnable = Workload | Plan
Change = Callable[[Runnable], Runnable]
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

    def _ready_for(self, options: Mapping[str, Any], change: Change) -> Runnable:
        """A heavier load needs no new data. Any other option may, so each value gets prepared."""
        shape = label_of({name: v for name, v in options.items() if name not in LOAD_OPTIONS})
        if shape not in self._ready:
            latest = next(reversed(self._ready.values()), self._work)
            preparing = prepare(change(latest), cluster=self._cluster, progress=self.progress)
            self._ready[shape] = self.enter_context(preparing)
        return change(self._ready[shape])

    def measure(self, change: Change, options: Mapping[str, Any], place: str) -> Result:
        """Run what `change` makes of the work, and keep it as the point with these options."""
        suffix = f"run{len(self.points) + 1}"
        work = map_work(self._ready_for(options, change), lambda job: job.with_own_log(suffix))
        labelled = Labelled(self.progress, f"{place}: {label_of(options)}")
        progress = labelled.wrapping(partial(self._so_far, options))
        try:
            result = run(work, repeat=self._repeat, progress=progress)
        except (RunFailed, Interrupted) as error:
            result = error.result
            if not _only_overloaded(result):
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


def _only_overloaded(result: Result) -> bool:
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
