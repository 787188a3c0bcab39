"""Different jobs, at once or in sequence."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Self, TypeAlias

from storbench.base.errors import Refused
from storbench.base.inputs import Input
from storbench.workloads.workload import Workload

Stage: TypeAlias = Workload | Mapping[str, Workload]


class Plan:
    """Stages that run one after another; the jobs of a stage start together.

    A stage is a mapping of names to workloads, or one workload, which is named by its place.
    """

    def __init__(self, *stages: Stage | Iterable[Stage]) -> None:
        flat: list[object] = []
        for given in stages:
            flat += given if isinstance(given, list | tuple) else [given]
        self.stages = tuple(_named(stage, place) for place, stage in enumerate(flat, start=1))
        if not self.stages:
            raise Refused("a plan needs at least one workload")
        seen: set[str] = set()
        for name in (name for stage in self.stages for name in stage):
            if name in seen:
                raise Refused(f"two jobs of the plan are called {name!r}; give each its own name")
            seen.add(name)

    def __repr__(self) -> str:
        return f"Plan({', '.join(map(repr, self.stages))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self.stages == other.stages

    @property
    def jobs(self) -> dict[str, Workload]:
        return {name: workload for stage in self.stages for name, workload in stage.items()}

    @property
    def inputs(self) -> set[Input]:
        return {each for workload in self.jobs.values() for each in workload.inputs}

    def map(self, change: Callable[[Workload], Workload]) -> Self:
        """A copy with `change` applied to each workload, in order."""
        changed = copy.copy(self)
        changed.stages = tuple(
            {name: change(workload) for name, workload in stage.items()} for stage in self.stages
        )
        return changed

    def replace(self, **options: Any) -> Self:
        """A copy with these options set in every job."""
        return self.map(lambda workload: workload.replace(**options))

    def describe(self) -> dict[str, Any]:
        stages = [{name: job.describe() for name, job in stage.items()} for stage in self.stages]
        return {"kind": "plan", "stages": stages}


Work: TypeAlias = Stage | Plan


def _named(stage: object, place: int) -> dict[str, Workload]:
    if isinstance(stage, Workload):
        return {f"job{place}": stage}
    if isinstance(stage, Mapping) and stage:
        jobs = {str(name): job for name, job in stage.items() if isinstance(job, Workload)}
        if len(jobs) == len(stage):
            return jobs
    raise Refused(
        f"can't run this {type(stage).__name__}; give a workload such as sb.Block(path), "
        "a dict of names to workloads, or an sb.Plan"
    )


def as_plan(work: Work) -> Plan:
    return work if isinstance(work, Plan) else Plan(work)


def map_work(work: Work, change: Callable[[Workload], Workload]) -> Work:
    """The same shape of work, with `change` applied to each workload, in order."""
    if isinstance(work, Workload):
        return change(work)
    changed = as_plan(work).map(change)
    return changed if isinstance(work, Plan) else changed.jobs


def comparable(work: Work, variants: Sequence[Work]) -> Work:
    """`work` with each job `compared_with` the jobs at its position in `variants`."""
    positions = zip_longest(*(as_plan(variant).jobs.values() for variant in variants))

    def compared(job: Workload) -> Workload:
        return job.compared_with([other for other in next(positions) if type(other) is type(job)])

    return map_work(work, compared)
