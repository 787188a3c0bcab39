"""Searching for the highest rate that meets some limits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from storbench.base.errors import Refused
from storbench.base.progress import Progress
from storbench.base.units import parse_share
from storbench.results.limits import Limit
from storbench.results.result import Result
from storbench.runner.driver import check_limits
from storbench.runner.executor import Cluster
from storbench.sweeps.run import STOPS, Runnable, SweepRunner, runnable
from storbench.sweeps.search import Bisection, LimitSearch, Trial, rounded
from storbench.sweeps.sweep import parse_limits
from storbench.workloads.plan import Plan, Work, as_plan
from storbench.workloads.workload import Workload

MAX_TRIALS = 30
_HALVINGS = 6  # before giving up on a limit that no rate has met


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
    lowest = min(rounded(max(start / 2**_HALVINGS, 2 * hosts / closed.seconds)), start)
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
        none = limit.comparison == "==" and not limit.bound  # errors == 0
        if limit.metric.more_is_better or not (limit.comparison[0] == "<" or none):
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
