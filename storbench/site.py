"""Where the runner's steps are taken: on this host, unless a cluster is given."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from storbench.errors import refusing_os_errors
from storbench.inputs import check_reserved
from storbench.job import Control, Scope
from storbench.plan import Plan
from storbench.results.result import Result
from storbench.stage import run_stage
from storbench.views.progress import Progress
from storbench.workload import Workload

if TYPE_CHECKING:
    from distributed import Client

Cluster: TypeAlias = "Client | str | None"
T = TypeVar("T")


class Site:
    def check(self, plan: Plan, scope: Scope) -> None:
        """Raise Refused if any job can't or mustn't run. Changes nothing."""
        check_here(plan, scope)

    def prepare(self, plan: Plan, scope: Scope) -> Plan:
        return plan.map(lambda workload: workload.watched(workload.prepare, scope))

    def run_stage(self, stage: Mapping[str, Workload], scope: Scope) -> dict[str, Result]:
        return run_stage(stage, scope)


def check_here(plan: Plan, scope: Scope | None = None) -> None:
    for workload in plan.jobs.values():
        look(workload, workload.check, scope)
        look(workload, partial(check_reserved, workload.describe()), scope)
    for kind in {type(workload) for workload in plan.jobs.values()}:
        if len(alike := [job for job in plan.jobs.values() if type(job) is kind]) > 1:
            look(alike[0], partial(kind.check_together, alike), scope)
    check_stages(plan, scope)


def check_stages(plan: Plan, scope: Scope | None = None) -> None:
    for stage in plan.stages:
        for kind in {type(workload) for workload in stage.values()}:
            if len(jobs := {name: job for name, job in stage.items() if type(job) is kind}) > 1:
                look(next(iter(jobs.values())), partial(kind.check_at_once, jobs), scope)


def look(workload: Workload, step: Callable[[], T], scope: Scope | None = None) -> T:
    """Take a step that changes nothing, on storage that may hang."""
    scope = scope or Scope(Progress(), Control())
    with refusing_os_errors():
        return workload.watched(lambda _: step(), scope, only_looks=True)


class Elsewhere:
    """As a workload's `prepared`: its data is held by a cluster's workers, so it runs on them."""


def site_for(plan: Plan, cluster: Cluster) -> Site:
    if cluster is None and not any(isinstance(w.prepared, Elsewhere) for w in plan.jobs.values()):
        return Site()
    from storbench.cluster.coordinator import Coordinator

    return Coordinator(cluster)
