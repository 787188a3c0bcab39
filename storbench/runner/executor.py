"""Where the runner's steps are taken: on this host, unless a cluster is given."""

from collections.abc import Mapping
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeAlias

from storbench.base.inputs import check_reserved
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import (
    check_workload,
    driver_for,
    hold_workload,
    prepare_workload,
    probe,
)
from storbench.runner.live import IntervalStream
from storbench.runner.op_log import check_logs
from storbench.runner.stage import run_stage
from storbench.runner.steady import check_windows
from storbench.workloads.plan import Plan
from storbench.workloads.registry import CLUSTER_EXECUTOR
from storbench.workloads.workload import Prepared, Workload

if TYPE_CHECKING:
    from distributed import Client


Cluster: TypeAlias = "Client | str | None"


class Executor:
    """Takes the runner's steps on this host. A cluster's coordinator takes them on its workers."""

    def check(self, plan: Plan, context: RunContext) -> None:
        """Raise Refused if any job can't or mustn't run. Changes nothing."""
        check_here(plan, context)

    def prepare(self, plan: Plan, context: RunContext) -> Plan:
        # All are held first, since making one job's data may take long.
        held = plan.map(lambda workload: hold_workload(workload, context))
        return held.map(lambda workload: prepare_workload(workload, context))

    def run_stage(
        self, stage: Mapping[str, Workload], context: RunContext, stream: IntervalStream
    ) -> dict[str, Result]:
        return run_stage(stage, context, stream)


def check_here(plan: Plan, context: RunContext | None = None) -> None:
    for workload in plan.jobs.values():
        check_workload(workload, context)
        probe(workload, partial(check_reserved, workload.inputs), context)
    for jobs in _groups_of_a_kind(plan.jobs):
        first, *others = jobs.values()
        probe(first, partial(driver_for(first).check_plan, [first, *others]), context)
    logged = [job for job in plan.jobs.values() if job.op_log]
    if logged:
        probe(logged[0], partial(check_logs, plan.jobs.values()), context)
    check_stages(plan, context)


def check_stages(plan: Plan, context: RunContext | None = None) -> None:
    for stage in plan.stages:
        check_windows(stage)
        for jobs in _groups_of_a_kind(stage):
            first = next(iter(jobs.values()))
            probe(first, partial(driver_for(first).check_stage, jobs), context)


def _groups_of_a_kind(jobs: Mapping[str, Workload]) -> list[dict[str, Workload]]:
    """Only those of two jobs or more."""
    groups: dict[str, dict[str, Workload]] = {}
    for name, job in jobs.items():
        groups.setdefault(job.kind, {})[name] = job
    return [group for group in groups.values() if len(group) > 1]


class HeldRemotely(Prepared):
    """Data that a cluster's workers hold, so the workload runs on them."""


def executor_for(plan: Plan, cluster: Cluster) -> Executor:
    is_held_remotely = any(isinstance(job.prepared, HeldRemotely) for job in plan.jobs.values())
    if cluster is None and not is_held_remotely:
        return Executor()
    coordinator: Executor = resolve_name(CLUSTER_EXECUTOR)(cluster)
    return coordinator
