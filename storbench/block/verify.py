"""What verifying jobs wrote, and reading it back at the end of the run or at any later time."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from storbench.base.errors import PreparationFailed, Refused, RunFailed, refusing_os_errors
from storbench.base.forks import owned
from storbench.base.progress import Progress
from storbench.local import marks
from storbench.local.block_engine import NO_DESCRIPTOR, expected_bytes, start_load, with_engine
from storbench.local.held import Held, holding, plain_names
from storbench.local.preflight import MOST_HELD
from storbench.local.regions import (
    UNLIMITED,
    Region,
    Span,
    claim_for_verifying,
    count_extents,
    covers,
    extent_ends,
    overlap,
)
from storbench.local.target import open_target
from storbench.results.checks import with_read_back, with_run_findings
from storbench.results.measurement import Details
from storbench.results.result import Result, join_jobs
from storbench.runner.context import RunContext
from storbench.runner.driver import take_step
from storbench.runner.engine import run_setup
from storbench.runner.progress import progress_for
from storbench.workloads.block import Block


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
        own, later = _ranges(jobs[name]), {n: jobs[n] for n in names[place + 1 :]}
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
    anew = [_ranges(job, only_full=True) for job in later if "written" in job.details]
    return all(
        covers((span for job in anew for span in job.get(path, ())), whole)
        for path, spans in own.items()
        for whole in spans
    )


def _ranges(job: Result, only_full: bool = False) -> dict[str, list[Span]]:
    """The whole blocks of the regions that a verifying job wrote in, by file."""
    workload, found = as_run(job, "any"), defaultdict(list)
    block, ends = workload.sizes[0], extent_ends(workload)
    for region in Written.from_json(job.details["written"]).regions:
        if region.written >= (count_extents(ends, region.length, block) if only_full else 1):
            path = job.details["changed"][region.file][0]
            found[path].append(Span(region.start, region.start + region.length // block * block))
    return found


def as_run(job: Result, paths: str | list[str]) -> Block:
    """As much of the job's workload as decides what it wrote."""
    names = ("pattern", "block_size", "write_block_size", "data", "threads", "direct", "timeout")
    workload = Block(paths, **{name: job.workload[name] for name in names})
    newer = {name: job.workload.get(name) for name in ("verify_interval", "open_files")}
    workload = workload.replace(**newer)
    if workload.sizes[-1] > 2**20:  # the default depth might not fit in memory
        workload = workload.replace(queue_depth=job.workload["queue_depth"])
    if job.workload["pattern"].endswith("read") or job.workload["read_percent"] == 100:
        return workload.replace(write_block_size=None)
    return workload


def verify(
    result: Result,
    path: str | os.PathLike[str] | None = None,
    *,
    progress: Progress | bool | None = None,
) -> Result:
    """Check that the storage still holds what a block run with `verify` wrote. It only reads.

    `path` is where the run's one target is now, if it has moved. Returns the result of the reading,
    and raises RunFailed, naming the first bad offset, if any block is wrong.
    """
    if not isinstance(result, Result):
        raise Refused(f"can't verify this {type(result).__name__}; give a result, or sb.load(file)")
    last = result.runs[-1] if result.runs else result
    if last.hosts:
        raise Refused("each host wrote its own blocks; verify result.hosts[NAME] on that host")
    jobs = jobs_to_verify(last)
    if not jobs:
        raise Refused("this result records no verified writes; run a block job with verify=True")
    targets = {name for job in jobs.values() for name in job.details["written"]["paths"]}
    if path is not None and len(targets) > 1:
        raise Refused("this run had several targets; put them back and leave out path")
    with RunContext(progress_for(progress)) as context:
        checked = {name: _verify_job(job, path, context) for name, job in jobs.items()}
    whole = join_jobs([{name: job} for name, job in checked.items()]) if last.jobs else checked[""]
    if whole.status != "complete":
        raise RunFailed(whole.reason, whole)
    return whole


def _verify_job(job: Result, path: str | os.PathLike[str] | None, context: RunContext) -> Result:
    written = Written.from_json(job.details["written"])
    if path is not None:
        written = replace(written, paths=[os.fspath(path)])
    workload = as_run(job, written.paths)
    try:
        with refusing_os_errors():
            check = take_step(workload, partial(_read_later, workload, written), context)
    except PreparationFailed as error:
        return Result(workload=workload.describe(), status="failed", reason=str(error))
    check = with_run_findings(replace(check, workload={**check.workload, "max_error_rate": 0.0}))
    if check.status == "failed" and (rewritten := check.details["written_by_another_job"]):
        cause = f"another storbench job was the last to write to {rewritten[0]}"
        return replace(check, reason=f"{cause}: {check.reason}")
    return check


@plain_names()
def _read_later(workload: Block, written: Written, context: RunContext) -> Result:
    paths = {number: written.paths[number] for number in _files_to_read(workload, written)}
    if missing := [name for name in paths.values() if not os.path.exists(name)]:
        raise Refused(
            f"{missing[0]} is gone; to verify later, run on a named file, not a directory"
        )
    held = holding(None, written.paths, context)
    workload = workload.replace(prepared=held)
    ranges = defaultdict(list)
    for region in written.regions:
        ranges[region.file].append(range(region.start, region.start + region.length))
    rewritten = []
    with ExitStack() as stack:
        for number, path in paths.items():
            if workload.open_files and len(paths) > MOST_HELD:
                stack.close()
            file = stack.enter_context(owned(open_target(held.locate(path).route, os.O_RDONLY)))
            claim_for_verifying(file, path, ranges[number])
            if (mark := marks.load(file)) and mark.writer not in (0, marks.writer_id(written.key)):
                rewritten.append(path)
        check = _read(workload, written, context)
    return replace(check, details={**check.details, "written_by_another_job": rewritten})


def _files_to_read(workload: Block, written: Written) -> list[int]:
    """Under open_files, one that got no write may never have been created."""
    if workload.open_files:
        return sorted({region.file for region in written.regions if region.written})
    return list(range(len(written.paths)))


def _companion(workload: Block, op: str) -> Block:
    """A pass over the same blocks, in the same order and at the same depth."""
    size = workload.write_block_size if workload.writes else None
    return with_engine(
        Block(
            workload.path,
            pattern=f"rand{op}" if workload.is_random else op,
            block_size=size or workload.block_size,
            data=workload.data,
            verify_interval=workload.verify_interval,
            threads=workload.threads,
            engine=workload.engine,
            queue_depth=workload.queue_depth,
            direct=workload.direct,
            timeout=workload.timeout,
            open_files=workload.open_files,
            end_fsync=op == "write",
            max_error_rate=float(op == "read"),  # count every bad block
            prepared=workload.prepared,
        )
    )


def fill_for_reader(
    workload: Block,
    files: Sequence[tuple[str, int]],
    inodes: Sequence[int],
    regions: list[Region],
    key: int,
    context: RunContext,
) -> list[Region]:
    """Give a job that only reads something to verify, unless that is there already."""
    block, unit = workload.sizes[0], workload.verify_unit
    if not workload.verify_only:
        once = [region._replace(byte_limit=region.length // unit * unit) for region in regions]
        load = start_load(_companion(workload, "write"), files, once, key, inodes=inodes)
        run_setup(load, context, "writing the data to verify", expected_bytes(once) or 0)
        for file in (file for _, file in files if file != NO_DESCRIPTOR):
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    ends = extent_ends(workload)
    return [r._replace(written=count_extents(ends, r.length, block)) for r in regions]


@plain_names()
def _read(workload: Block, written: Written, context: RunContext) -> Result:
    reader, held = _companion(workload, "read"), Held.of(workload.prepared)
    regions = [r._replace(byte_limit=UNLIMITED if r.written else 0) for r in written.regions]
    ends = extent_ends(reader)
    total = sum(min(region.written * ends[-1] // len(ends), region.length) for region in regions)
    with ExitStack() as stack:
        files = [(path, NO_DESCRIPTOR) for path in written.paths]
        inodes = [0] * len(files)
        for number in _files_to_read(reader, written):
            path = written.paths[number]
            with ExitStack() as briefly:
                flags = os.O_RDONLY | (os.O_DIRECT if reader.direct else 0)
                file = open_target(held.locate(path).route, flags)
                (briefly if reader.open_files else stack).callback(os.close, file)
                # What is checked must come from the storage, not from the page cache.
                os.fsync(file)
                os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
                files[number] = path, NO_DESCRIPTOR if reader.open_files else file
                inodes[number] = os.fstat(file).st_ino
        load = start_load(reader, files, regions, written.key, inodes=inodes, reads_once=True)
        return run_setup(load, context, "reading back", total)


def read_back(result: Result, workload: Block, written: Written, context: RunContext) -> Result:
    """The run's result, with what a reading of its writes found. That has figures of its own."""
    details: Details = {}

    def read() -> Result:
        from storbench.results.file import to_json  # which loads msgspec

        details["read_back"] = to_json(check := _read(workload, written, context))
        return check

    result = with_read_back(result, read, "blocks_read_back")
    return replace(result, details={**result.details, **details})
