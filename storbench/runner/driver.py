"""What a kind of workload must provide, and the steps and checks that are taken through it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import product
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from storbench.base.errors import Refused, refusing_os_errors
from storbench.results.limits import parse_limit
from storbench.results.metrics import Metric, job_label
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.engine import EngineHandle
from storbench.runner.timeouts import call_with_timeout
from storbench.workloads.plan import Work, as_plan
from storbench.workloads.registry import KINDS
from storbench.workloads.workload import Host, Prepared, Workload

T = TypeVar("T")
W = TypeVar("W", bound=Workload)


class Job:
    """One run of one workload. A kind overrides the steps that it needs."""

    expected_bytes: int | None = None  # for the progress bar, if bound by an amount
    expected_ops: int | None = None
    is_copy = False  # judged by when the command ends, so other work had better overlap with it

    def __init__(self, workload: Workload, load: EngineHandle) -> None:
        self.workload = workload  # resolved: what really runs
        self.load = load

    def begin(self) -> None:
        """Called just before the threads are released."""

    def poll(self) -> None:
        """Called every slice while the load runs."""

    def so_far(self, result: Result) -> Result:
        """Add what can be known while the load runs."""
        return result

    def shares_storage_with(self, path: str) -> bool:
        """Whether writes to this file would load the storage that the job measures."""
        return False

    def finish(self, result: Result) -> Result:
        """Add what the engine's counters lack. Called for partial results too."""
        return result


class Driver(ABC, Generic[W]):
    """Takes one kind of workload through its steps: check, prepare and start. It has no state."""

    def check(self, workload: W) -> None:
        """Raise Refused if it can't or mustn't run here. Changes nothing."""
        allowed = sorted(os.sched_getaffinity(0))
        if denied := [cpu for cpu in workload.cpus if cpu not in allowed]:
            choices = ",".join(map(str, allowed))
            raise Refused(f"cpus: this process may not use CPU {denied[0]}; choose among {choices}")

    def check_plan(self, workloads: Sequence[W]) -> None:
        """The same for all the jobs of this kind in a plan, each of which has passed alone."""

    def check_stage(self, jobs: Mapping[str, W]) -> None:
        """The same for those that run at the same time."""

    def hold(self, workload: W, context: RunContext) -> Prepared | None:
        """Keep to the storage that its paths lead to now, until `context` closes."""
        return workload.prepared

    def prepare(self, workload: W, context: RunContext) -> Prepared | None:
        """Make the data that is missing. What is not to be kept goes when `context` closes."""
        return None

    @abstractmethod
    def start(self, workload: W, context: RunContext) -> Job:
        """One run of the prepared workload, with its threads setting up."""

    @abstractmethod
    def series(self, workload: W) -> list[str]:
        """The series that its result can have, so that a wrong metric is refused before the run."""

    def for_host(self, workload: W, host: Host) -> W:
        """This host's part, which no other host overwrites. Called there; changes nothing."""
        seed = None if workload.seed is None else (workload.seed + host.number) % 2**64
        return workload.replace(host=host, seed=seed).with_own_log(f"host{host.number}")

    def smoke_options(self, workload: W) -> dict[str, Any]:
        """Options that shrink the data that a smoke test has to make."""
        return {}

    def hanging_path(self, workload: W) -> str | None:
        """What to name if a step hangs in the kernel. None if all its calls have timeouts."""
        return None


def driver_for(workload: W) -> Driver[W]:
    return _driver(workload.kind)


@cache
def _driver(kind: str) -> Driver[Any]:
    driver: Driver[Any] = resolve_name(KINDS[kind].driver)()
    return driver


def take_step(
    workload: Workload,
    step: Callable[[RunContext], T],
    context: RunContext,
    read_only: bool = False,
) -> T:
    """Take one of a driver's steps, with Ctrl-C and the workload's timeout in force."""
    path = driver_for(workload).hanging_path(workload)
    if not path:
        return step(context)
    return call_with_timeout(step, context, workload.timeout, path, read_only)


def probe(workload: Workload, step: Callable[[], T], context: RunContext | None = None) -> T:
    """Take a step that changes nothing."""
    with refusing_os_errors():
        return take_step(workload, lambda _: step(), context or RunContext(), read_only=True)


def check_workload(workload: Workload, context: RunContext | None = None) -> None:
    probe(workload, lambda: driver_for(workload).check(workload), context)


def hold_workload(workload: W, context: RunContext) -> W:
    """A copy whose runs stay on the volume where it is now, or fail."""
    step = partial(driver_for(workload).hold, workload)
    return workload.replace(prepared=take_step(workload, step, context, read_only=True))


def prepare_workload(workload: W, context: RunContext) -> W:
    prepared = take_step(
        workload, lambda inner: driver_for(workload).prepare(workload, inner), context
    )
    return workload.replace(prepared=prepared)


def check_limits(texts: Iterable[str], *works: Work) -> None:
    """Refuse a limit that is malformed, or whose metric none of `works` can give."""
    limits = [parse_limit(text) for text in texts]
    check_metrics([limit.metric for limit in limits], *works)
    for limit, work in product(limits, works):
        limit.check_stages(as_plan(work).describe(), _operations_of(work))


def check_metrics(metrics: Iterable[Metric], *works: Work) -> None:
    """Refuse a metric that none of `works` can give."""
    for metric in metrics:
        if not metric.plain.series:
            continue
        known = {name: series for work in works for name, series in _expected(work).items()}
        series = known.get(metric.series, known.get(metric.plain.series))
        if series is None:
            names = ", ".join(filter(None, known))
            raise Refused(f"{metric}: this workload has no {metric.series}; it has {names}")
        metric.check_applies_to(series)


def _operations_of(work: Work) -> set[str]:
    """The series that its jobs can have."""
    jobs = [work] if isinstance(work, Workload) else as_plan(work).jobs.values()
    return {name for job in jobs for name in driver_for(job).series(job)}


def _expected(work: Work) -> dict[str, str]:
    """The names that `series_of` can give for the result, each with the series that it reads."""
    if isinstance(work, Workload):
        return {name: name for name in ("", *driver_for(work).series(work))}
    jobs = {name: _expected(job) for name, job in as_plan(work).jobs.items()}
    totals = {name: name for job in jobs.values() for name in job}
    found = dict(totals)
    for name, job in jobs.items():
        label = job_label(totals, name)
        found |= {f"{label}.{series}" if series else label: series for series in job}
    return found
