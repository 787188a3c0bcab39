"""Which metrics a workload can give, so that a wrong name is refused before the run."""

from collections.abc import Iterable
from itertools import product

from storbench.base.errors import Refused
from storbench.results.limits import parse_limit
from storbench.results.metrics import Metric, job_label
from storbench.runner.driver import driver_for
from storbench.workloads.plan import Work, as_plan
from storbench.workloads.workload import Workload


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
