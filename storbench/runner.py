"""The one way through: check everything, prepare, run the stages, clean up."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

from storbench import ending
from storbench.errors import Interrupted, PreparationFailed, Refused, RunFailed, describe_os_error
from storbench.job import Control, Scope
from storbench.plan import Plan, Work, as_plan
from storbench.results.combine import join_jobs, pool_runs
from storbench.results.result import Result, Status
from storbench.site import Cluster, Site, site_for
from storbench.views.progress import Progress, progress_for
from storbench.workload import Workload

W = TypeVar("W", bound=Work)
MAX_REPEAT = 1000


def run(
    work: Work, *, repeat: int = 1, cluster: Cluster = None, progress: Progress | bool | None = None
) -> Result:
    """Run a workload, a dict of workloads at once, or a plan.

    `repeat` runs it several times on the same data, pools the runs and keeps each in
    `result.runs`. `progress` shows bars; by default only on a terminal or in a notebook.
    `cluster`, a Dask client or its scheduler's address, runs the work on every worker at once and
    keeps each one's figures in `result.hosts`. Raises Refused, RunFailed or Interrupted.
    """
    return execute(work, Scope(progress_for(progress), Control()), repeat, cluster)


@contextmanager
def prepare(
    work: W, *, cluster: Cluster = None, progress: Progress | bool | None = None
) -> Iterator[W]:
    """Make the data once, and give the same work back, ready for many runs and `replace`.

    Scratch files and objects are removed on leaving. Work prepared on a `cluster` runs there.
    """
    plan = _plan(work)
    site = site_for(plan, cluster)
    scope = Scope(progress_for(progress), Control())
    with ending.holding(scope.close), scope:
        try:
            with ending.working(scope.control.interrupt):
                scope.check_interrupt()
                site.check(plan, scope)
                ready = site.prepare(plan, scope)
        except (PreparationFailed, OSError, KeyboardInterrupt) as error:
            _raise_unless_complete(_ended_by(error, work, []))
        if isinstance(work, Workload):
            yield cast(W, next(iter(ready.jobs.values())))
        else:
            yield cast(W, ready if isinstance(work, Plan) else ready.jobs)
        try:
            scope.close()
        except (PreparationFailed, OSError) as error:
            _raise_unless_complete(_ended_by(error, work, []))


def execute(work: Work, scope: Scope, repeat: int = 1, cluster: Cluster = None) -> Result:
    """`run`, within a scope that the caller can steer. Closes the scope."""
    check_repeat(repeat)
    plan = _plan(work)
    site = site_for(plan, cluster)
    runs: list[list[dict[str, Result]]] = []
    try:
        with ending.working(scope.control.interrupt), scope:
            scope.check_interrupt()
            site.check(plan, scope)
            _run_all(site.prepare(plan, scope), site, scope, repeat, runs)
        result = _unless_stages_remain(_pooled(work, runs), plan, runs[-1])
    except (PreparationFailed, OSError, KeyboardInterrupt) as error:
        result = _ended_by(error, work, runs)
    except Refused as error:
        if not any(runs):
            raise
        result = _ended_by(error, work, runs)
    return _raise_unless_complete(result)


def check_repeat(repeat: object) -> None:
    if not isinstance(repeat, int) or not 1 <= repeat <= MAX_REPEAT:
        raise Refused(f"repeat: {repeat!r} is out of range; use 1 to {MAX_REPEAT:,}")


def _plan(work: Work) -> Plan:
    return Plan({work.kind: work}) if isinstance(work, Workload) else as_plan(work)


def _run_all(
    plan: Plan, site: Site, scope: Scope, repeat: int, runs: list[list[dict[str, Result]]]
) -> None:
    """Fills `runs` as it goes, so that an exception loses nothing that was measured."""
    for _ in range(repeat):
        runs.append([])
        for stage in plan.stages:
            runs[-1].append(results := site.run_stage(stage, scope))
            if scope.control.stop.is_set() or any(r.status != "complete" for r in results.values()):
                return


def _pooled(work: Work, runs: list[list[dict[str, Result]]]) -> Result:
    results = [
        next(iter(stages[0].values())) if isinstance(work, Workload) else join_jobs(stages)
        for stages in runs
        if stages
    ]
    if not results:
        return Result(workload=_describe(work))
    return pool_runs(results) if len(runs) > 1 else results[0]


def _unless_stages_remain(result: Result, plan: Plan, ran: list[dict[str, Result]]) -> Result:
    """A stop ends the whole plan, however well the stage that it was in ended."""
    left = [name for stage in plan.stages[len(ran) :] for name in stage]
    if not left or result.status != "complete":
        return result
    return replace(result, status="interrupted", reason=f"stopped before {', '.join(left)} ran")


def _describe(work: Work) -> dict[str, Any]:
    return (work if isinstance(work, Workload) else as_plan(work)).describe()


def _ended_by(error: BaseException, work: Work, runs: list[list[dict[str, Result]]]) -> Result:
    result = _pooled(work, runs)
    status: Status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    reason = describe_os_error(error) if isinstance(error, OSError) else str(error)
    if status == "interrupted":
        return replace(result, status=status, reason=status)
    if result.status != "complete":
        return replace(result, reason=f"{result.reason}; then {reason}")
    return replace(result, status=status, reason=reason)


def _raise_unless_complete(result: Result) -> Result:
    if result.status == "interrupted":
        interrupted = Interrupted(result.reason, result)
        if number := ending.requested():
            interrupted.add_note(f"The process got signal {number} ({signal.strsignal(number)}).")
        raise interrupted from None
    if result.status == "failed":
        raise RunFailed(result.reason, result) from None
    return result
