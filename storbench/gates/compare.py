"""The regression gate: two workloads in shuffled pairs, or two results that were repeated."""

import itertools
import math
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from storbench.base.errors import Refused
from storbench.base.findings import parse_codes
from storbench.base.progress import Progress
from storbench.gates.change import Change, assess_changes, parse_tolerance
from storbench.gates.comparison import (
    Comparison,
    client_bound_jobs,
    differences,
    metadata,
    withhold_passes,
)
from storbench.results.metrics import (
    Metric,
    headline_latency,
    job_label,
    jobs_of,
    parse_compared,
    series_of,
)
from storbench.results.result import Result, pool_runs
from storbench.results.verdict import referee
from storbench.runner.driver import check_metrics, check_workload
from storbench.runner.run import MAX_REPEAT, Cluster, prepare, run
from storbench.workloads.plan import Work, as_plan, comparable, map_work
from storbench.workloads.workload import Workload

Measure: TypeAlias = Callable[[], Result]
Side: TypeAlias = Work | Measure | Result
Names: TypeAlias = str | Iterable[str] | None

DEFAULT_PAIRS = 10
DEFAULT_TOLERANCE = 0.1


def compare(
    old: Side,
    new: Side,
    *,
    metrics: Names = None,
    tolerance: float | str = DEFAULT_TOLERANCE,
    repeat: int | None = None,
    accept: str | Iterable[str] = (),
    seed: int | None = None,
    cluster: Cluster = None,
    progress: Progress | bool | None = None,
) -> Comparison:
    """Is `new` worse than `old` by more than `tolerance`?

    Workloads, or callables that return a Result, are run in `repeat` shuffled pairs (10), in an
    order that `seed` repeats. Two results made with `repeat` are compared as they are, which is
    weaker. `metrics` defaults to throughput, or to median latency for a paced workload.
    """
    chosen = parse_compared(metrics)
    share = parse_tolerance(tolerance)
    codes = parse_codes(accept)
    if isinstance(old, Result) and isinstance(new, Result):
        if repeat is not None:
            raise Refused("results have been run already; give repeat to sb.run, not to compare")
        return _build_comparison(old, new, chosen, share, codes, paired=False)
    if isinstance(old, Result) or isinstance(new, Result):
        raise Refused("can't pair a result with a workload; give two results or two workloads")
    pairs = parse_repeat(DEFAULT_PAIRS if repeat is None else repeat)
    for work in (old, new):
        if not callable(work):
            check_metrics(chosen, work)
    seed = int.from_bytes(os.urandom(6)) if seed is None else seed
    runs: tuple[list[Result], list[Result]] = [], []
    with _measures(old, new, cluster, progress) as measures:
        for side in pair_order(pairs, seed):
            runs[side].append(_measure(measures[side], chosen, codes, runs[side]))
            if all(runs) and any(done[-1].objections(codes) for done in runs):
                break
    old, new = map(pool_runs, runs)
    return replace(_build_comparison(old, new, chosen, share, codes, paired=True), seed=seed)


def parse_repeat(repeat: object) -> int:
    if not isinstance(repeat, int) or not 2 <= repeat <= MAX_REPEAT:
        raise Refused(
            f"repeat: a comparison needs 2 to {MAX_REPEAT:,} runs per side, not {repeat!r}"
        )
    return repeat


def default_metrics(result: Result) -> list[Metric]:
    """What a slowdown would show in. At a set rate, throughput stays the same."""
    if len(result.jobs) > 1:
        return [
            Metric(f"{job_label(result, name)}.{metric.series}".rstrip("."), metric.figure)
            for name, job in result.jobs.items()
            for metric in default_metrics(job)
        ]
    options = next(iter(result.jobs.values()), result).options
    speed = Metric("", "throughput" if result.bytes else "iops")
    medians = list(dict.fromkeys([headline_latency(result, "p50"), Metric("", "p50")]))
    if options.rate:
        return medians
    return [speed, *medians] if options.caps else [speed]


def _common_defaults(old: Result, new: Result) -> list[Metric]:
    """Whether to sync may be the very thing that is compared."""
    before, after = default_metrics(old), default_metrics(new)
    one_sided = set(before) ^ set(after)
    return [
        metric
        for metric in dict.fromkeys(before + after)
        if not (metric in one_sided and metric.series.rpartition(".")[2] == "sync")
    ]


def pair_order(pairs: int, seed: int) -> list[int]:
    """0 for old and 1 for new. Each goes first once in every two pairs, so that drift cancels."""
    chance = random.Random(seed)
    blocks = (chance.choice([(0, 1, 1, 0), (1, 0, 0, 1)]) for _ in range(0, pairs, 2))
    return [side for block in blocks for side in block][: 2 * pairs]


def values_of(metric: Metric, result: Result) -> list[float]:
    return [metric.of(run) for run in result.runs or [result]]


def advice(changes: Sequence[Change], new: Result) -> tuple[str, ...]:
    """What may explain a comparison that did not pass, or settle it."""
    doubts = (change.metric.doubt(_first_run(new)) for change in changes)
    notes = [f"{doubt.code}: in each run, {doubt.message}" for doubt in doubts if doubt]
    if all(change.verdict == "pass" for change in changes):
        return tuple(notes)
    notes += (f"new: {finding.code}: {finding.message}" for finding in new.findings)
    notes += (
        f"{change.metric} fails on its estimate, which is far past the tolerance."
        for change in changes
        if change.fails_on_estimate
    )
    if min(len(changes[0].old_values), len(changes[0].new_values)) < 2:
        notes.append("A single run can't show the noise between runs. Repeat each side 10 times.")
    elif all(change.verdict != "fail" for change in changes):
        notes.append("More or longer runs narrow the interval; so does a quieter machine.")
    return tuple(notes)


def _build_comparison(
    old: Result,
    new: Result,
    metrics: Sequence[Metric],
    tolerance: float,
    accept: Sequence[str],
    paired: bool,
) -> Comparison:
    sides = {"old": old, "new": new}
    objections = [f"{name}: {why}" for name in sides for why in sides[name].objections(accept)]
    metrics = metrics or _common_defaults(old, new)
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    if not objections:
        values = {metric: (values_of(metric, old), values_of(metric, new)) for metric in metrics}
        measured = assess_changes(values, tolerance, paired)
        old_iops = partial(_paced_iops, old, new)
        changes, reasons = withhold_passes(measured, old, client_bound_jobs(old), old_iops, accept)
        notes = (*reasons, *advice(measured, new))
    return Comparison(
        changes=changes,
        tolerance=tolerance,
        paired=paired,
        old=old,
        new=new,
        differences=_differences(_first_run(old), _first_run(new)),
        objections=tuple(objections),
        notes=notes,
    )


def _first_run(result: Result) -> Result:
    return result.runs[0] if result.runs else result


def _paced_iops(old: Result, new: Result, metric: Metric) -> float:
    """Against a side that is not paced, the pacing is the very thing being compared."""
    figures = series_of(old).get(metric.series)
    both_paced = any(job.options.caps for job in jobs_of(new).values())
    return figures.iops if figures and both_paced else math.nan


def _differences(old: Result, new: Result) -> tuple[str, ...]:
    if "imported" not in {**old.details, **new.details}:
        return differences(metadata(old), metadata(new))
    # Another tool's report has only a few options, and names even a single job.
    before, after = _job_options(old), _job_options(new)
    shared = before.keys() & after.keys()
    return differences(
        {name: value for name, value in before.items() if name in shared},
        {name: value for name, value in after.items() if name in shared},
    )


def _job_options(result: Result) -> dict[str, object]:
    """Each option as JOB.NAME, or as NAME where there is only one job."""
    options: dict[str, object] = {}
    for name, job in jobs_of(result).items():
        prefix = f"{name}." if len(result.jobs) > 1 else ""
        options |= {prefix + option: value for option, value in job.workload.items()}
    return options


def _measure(
    measure: Measure, metrics: Sequence[Metric], accept: Sequence[str], earlier: Sequence[Result]
) -> Result:
    result = measure()
    if not isinstance(result, Result):
        raise Refused(f"a callable gave a {type(result).__name__}; have it return sb.run(...)")
    if result in earlier:  # it would count as many runs with no noise between them
        raise Refused("a callable gave the same result twice; have it call sb.run(...) each time")
    if not result.objections(accept) or not referee.get().enforces:
        for metric in metrics:
            metric.of(result)  # a wrong name need not wait for the last pair
    return result


@contextmanager
def _measures(
    old: Work | Measure, new: Work | Measure, cluster: Cluster, progress: Progress | bool | None
) -> Iterator[list[Measure]]:
    works = [side for side in (old, new) if not callable(side)]
    old, new = (side if callable(side) else comparable(side, works) for side in (old, new))
    for workload in (*_jobs(old), *_jobs(new)):
        if cluster is None and workload.prepared is None:
            check_workload(workload)  # or the first side's data would be made for nothing
    numbers = itertools.count(1)

    def run_next(work: Work) -> Result:
        suffix = f"run{next(numbers)}"
        return run(map_work(work, lambda job: job.with_own_log(suffix)), progress=progress)

    with ExitStack() as stack:
        measures: list[Measure] = []
        ready: list[Workload] = []
        for side in (old, new):
            if not callable(side):
                work = _sharing(side, ready)
                work = stack.enter_context(prepare(work, cluster=cluster, progress=progress))
                ready += _jobs(work)
                side = partial(run_next, work)
            measures.append(side)
        yield measures


def _jobs(side: Work | Measure) -> list[Workload]:
    return [] if callable(side) else list(as_plan(side).jobs.values())


def _sharing(work: Work, ready: Sequence[Workload]) -> Work:
    """Each job on the data of the other side's, if it runs in the same place.

    Two files can differ in speed for good, and no number of pairs would average that out.
    """
    others = iter(ready)

    def share(workload: Workload) -> Workload:
        other = next(others, None)
        if other is None or workload.prepared is not None or _place(other) != _place(workload):
            return workload
        return workload.replace(prepared=other.prepared)

    return map_work(work, share)


def _place(workload: Workload) -> list[object]:
    common = Workload.options()
    own = (n for n, option in workload.options().items() if not option.identity and n not in common)
    return [workload.kind, *(getattr(workload, name) for name in own)]
