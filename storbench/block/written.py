"""What verifying jobs left on the storage, and how much of it should still be there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from storbench.block.clashes import Span, covers, overlap
from storbench.block.regions import Region
from storbench.block.workload import Block
from storbench.errors import Refused
from storbench.results.result import Result


@dataclass(frozen=True)
class Written:
    """All that it takes to know every byte that a run left behind."""

    key: int
    paths: list[str]
    regions: list[Region]

    def to_json(self) -> dict[str, Any]:
        # The seed of the order goes as text, since it may not fit a double.
        regions = [
            {
                name: getattr(region, name)
                for name in ("thread", "file", "start", "length", "written")
            }
            | {"order": str(region.order)}
            for region in self.regions
        ]
        return {"key": self.key, "paths": self.paths, "regions": regions}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        regions = [Region(**{name: int(n) for name, n in r.items()}) for r in data["regions"]]
        return cls(data["key"], data["paths"], regions)


def jobs_to_verify(run: Result) -> dict[str, Result]:
    """Each verifying job, unless later ones, which are checked in its place, rewrote all of it."""
    jobs = run.jobs or {"": run}
    stages = {name: i for i, stage in enumerate(run.workload.get("stages", ())) for name in stage}
    wanted, names = {}, list(jobs)
    for place, name in enumerate(names):
        if "written" not in jobs[name].details:
            continue
        own, later = _stretches(jobs[name]), {n: jobs[n] for n in names[place + 1 :]}
        clashing = [
            (other, path)
            for other, job in later.items()
            if stages.get(other) != stages.get(name)
            for path, start, end in job.details.get("changed", ())
            if overlap(own.get(path, ()), [Span(start, end)])
        ]
        if not clashing:
            wanted[name] = jobs[name]
        elif not _is_rewritten(own, later.values()):
            raise Refused(
                f"{clashing[0][0]} wrote over what {name} had written to {clashing[0][1]}, so that "
                "can't be verified any more; verify the other jobs singly, as result.jobs[name]"
            )
    return wanted


def _is_rewritten(own: Mapping[str, list[Span]], later: Iterable[Result]) -> bool:
    anew = [_stretches(job, only_full=True) for job in later if "written" in job.details]
    return all(
        covers((span for job in anew for span in job.get(path, ())), whole)
        for path, spans in own.items()
        for whole in spans
    )


def _stretches(job: Result, only_full: bool = False) -> dict[str, list[Span]]:
    """The whole blocks of the regions that a verifying job wrote in, by file."""
    block, found = as_run(job, "any").sizes[0], defaultdict(list)
    for region in Written.from_json(job.details["written"]).regions:
        blocks = region.length // block
        if region.written >= (blocks if only_full else 1):
            path = job.details["changed"][region.file][0]
            found[path].append(Span(region.start, region.start + blocks * block))
    return found


def as_run(job: Result, paths: str | list[str]) -> Block:
    """As much of the job's workload as decides what it wrote."""
    names = ("pattern", "block_size", "write_block_size", "data", "threads", "direct", "timeout")
    workload = Block(paths, **{name: job.workload[name] for name in names})
    if workload.sizes[-1] > 2**20:  # the default depth might not fit in memory
        workload = workload.replace(queue_depth=job.workload["queue_depth"])
    if job.workload["pattern"].endswith("read") or job.workload["read_percent"] == 100:
        return workload.replace(write_block_size=None)
    return workload
