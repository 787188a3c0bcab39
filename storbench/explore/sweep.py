"""Run a workload over values of its options."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any

from storbench.errors import Refused, suggest
from storbench.explore.bench import STOPS, Bench, Runnable, runnable
from storbench.explore.series import Sweep
from storbench.plan import Work, as_plan, comparable
from storbench.site import Cluster, Elsewhere, look
from storbench.views.progress import Progress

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
    empty = Sweep(swept=tuple(options), workload=base.describe())
    bench = Bench(base, repeat, progress, cluster)
    try:
        with bench, bench.progress.task("sweep", len(settings), announce=False) as task:
            for done, (setting, shown) in enumerate(zip(settings, described, strict=True)):
                bench.measure(
                    methodcaller("replace", **setting), shown, f"{done + 1}/{len(settings)}"
                )
                task.update(done + 1)
    except STOPS as error:
        raise bench.stopped(empty, error) from None
    return replace(empty, points=tuple(bench.points))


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
            raise Refused(f"{type(workload).__name__} has no option {name}; {suggest(name, known)}")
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
        if cluster is None and not isinstance(workload.prepared, Elsewhere):
            look(workload, workload.check)
    described = jobs[0].describe()
    return {name: described[name] for name in setting}
