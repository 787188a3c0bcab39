"""Reading back what a verifying block run wrote, at its end or at any later time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from storbench.block import marks
from storbench.block.clashes import claim_for_verifying
from storbench.block.engines import with_engine
from storbench.block.load import expected_bytes, start_load
from storbench.block.regions import Region
from storbench.block.resources import lift_descriptor_limit
from storbench.block.target import open_target
from storbench.block.workload import Block
from storbench.block.written import Written, as_run, jobs_to_verify
from storbench.errors import PreparationFailed, Refused, RunFailed, refusing_os_errors
from storbench.forks import owned
from storbench.job import Control, Scope, run_chore
from storbench.results.checks import judge
from storbench.results.combine import join_jobs
from storbench.results.file import to_json
from storbench.results.read_back import with_read_back
from storbench.results.result import Result
from storbench.views.progress import Progress, progress_for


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
    if (
        path is not None
        and len({p for j in jobs.values() for p in j.details["written"]["paths"]}) > 1
    ):
        raise Refused("this run had several targets; put them back and leave out path")
    with Scope(progress_for(progress), Control()) as scope:
        checked = {name: _verify_job(job, path, scope) for name, job in jobs.items()}
    whole = join_jobs([{name: job} for name, job in checked.items()]) if last.jobs else checked[""]
    if whole.status != "complete":
        raise RunFailed(whole.reason, whole)
    return whole


def _verify_job(job: Result, path: str | os.PathLike[str] | None, scope: Scope) -> Result:
    written = Written.from_json(job.details["written"])
    if path is not None:
        written = replace(written, paths=[os.fspath(path)])
    workload = as_run(job, written.paths)
    try:
        with refusing_os_errors():
            check = workload.watched(partial(_read_later, workload, written), scope)
    except PreparationFailed as error:
        return Result(workload=workload.describe(), status="failed", reason=str(error))
    check = judge(replace(check, workload={**check.workload, "max_error_rate": 0.0}))
    if check.status == "failed" and (rewritten := check.details["written_by_another_job"]):
        cause = f"another storbench job was the last to write to {rewritten[0]}"
        return replace(check, reason=f"{cause}: {check.reason}")
    return check


def _read_later(workload: Block, written: Written, scope: Scope) -> Result:
    for missing in (name for name in written.paths if not os.path.exists(name)):
        raise Refused(f"{missing} is gone; to verify later, run on a named file, not a folder")
    lift_descriptor_limit()
    ranges = defaultdict(list)
    for region in written.regions:
        ranges[region.file].append(range(region.start, region.start + region.length))
    rewritten = []
    with ExitStack() as stack:
        for number, path in enumerate(written.paths):
            file = stack.enter_context(owned(open_target(path, os.O_RDONLY)))
            claim_for_verifying(file, path, ranges[number])
            if (mark := marks.load(file)) and mark.writer not in (0, marks.writer_id(written.key)):
                rewritten.append(path)
        check = _read(workload, written, scope)
    return replace(check, details={**check.details, "written_by_another_job": rewritten})


def _companion(workload: Block, op: str) -> Block:
    """A pass over the same blocks, in the same order and at the same depth."""
    size = workload.write_block_size if workload.read_share < 1 else None
    return with_engine(
        Block(
            workload.path,
            pattern=f"rand{op}" if workload.is_random else op,
            block_size=size or workload.block_size,
            data=workload.data,
            threads=workload.threads,
            engine=workload.engine,
            queue_depth=workload.queue_depth,
            direct=workload.direct,
            timeout=workload.timeout,
            end_fsync=op == "write",
            max_error_rate=float(op == "read"),  # count every bad block
        )
    )


def fill_for_reader(
    workload: Block, files: Sequence[tuple[str, int]], regions: list[Region], key: int, scope: Scope
) -> list[Region]:
    """Give a job that only reads something to verify, unless that is there already."""
    block = workload.sizes[0]
    if not workload.verify_only:
        once = [region._replace(byte_limit=region.length // block * block) for region in regions]
        load = start_load(_companion(workload, "write"), files, once, key)
        run_chore(load, scope, "writing the data to verify", expected_bytes(once) or 0)
        for _, file in files:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    return [region._replace(written=region.length // block) for region in regions]


def _read(workload: Block, written: Written, scope: Scope) -> Result:
    reader = _companion(workload, "read")
    block = reader.sizes[0]
    regions = [
        region._replace(byte_limit=min(region.written, region.length // block) * block)
        for region in written.regions
    ]
    with ExitStack() as stack:
        files = []
        for path in written.paths:
            file = open_target(path, os.O_RDONLY | (os.O_DIRECT if reader.direct else 0))
            stack.callback(os.close, file)
            # What is checked must come from the storage, not from the page cache.
            os.fsync(file)
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            files.append((path, file))
        load = start_load(reader, files, regions, written.key)
        return run_chore(load, scope, "reading back", expected_bytes(regions) or 0)


def read_back(result: Result, workload: Block, written: Written, scope: Scope) -> Result:
    """The run's result, with what a reading of its writes found. That has figures of its own."""
    details = {}

    def read() -> Result:
        details["read_back"] = to_json(check := _read(workload, written, scope))
        return check

    result = with_read_back(result, read, "blocks_read_back")
    return replace(result, details={**result.details, **details})
