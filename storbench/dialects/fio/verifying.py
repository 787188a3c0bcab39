"""fio's verification as storbench's, and whether a reader has anything to verify."""

import os
from collections.abc import Iterator

from storbench.base.errors import Refused
from storbench.dialects.fio.section import Section
from storbench.workloads.block import Block


def is_verified(job: Section) -> bool:
    return bool(job["verify"] and job["do_verify"])


def with_verification(job: Section, block: Block) -> Block:
    pattern, only_reads = job["verify_pattern"], not block.writes
    if job["verify_only"] and not (is_verified(job) and pattern and only_reads):
        raise Refused(
            "verify_only needs a verify_pattern, and a job that is not a mix; or use sb.verify "
            "on a saved result"
        )
    if not is_verified(job):
        return block
    if job["verify"] == "pattern" and not pattern:
        raise Refused("verify=pattern needs a verify_pattern; or use verify=crc32c")
    if pattern and job["verify"] != "pattern":
        job.warn("blocks hold verify_pattern without fio's header, as under verify=pattern")
    if job["norandommap"] and block.is_random:
        job.warn("norandommap is off under verify, which visits each block once a pass")
    backlog = job["verify_backlog"] or 0
    if backlog and block.writes > 0:
        job.warn("verify_backlog adds no reads to a mix, whose own reads are checked")
    return block.replace(
        verify=True,
        data=pattern or "random",
        verify_only=bool(pattern and only_reads),
        verify_backlog=0 if block.mix.get("read", 0) else backlog,
        repeats=False,
        cursor=None,
        split_cursors=False,
    )


def _ranges(block: Block) -> Iterator[tuple[str, int, int]]:
    last = block.offset + (block.threads - 1) * block.offset_increment
    for path in block.paths:
        yield os.path.realpath(path), block.offset, last + (block.size or 2**63)


def check_verified(stages: list[dict[str, Block]]) -> None:
    """Without a pattern a reader writes its blocks first, so they must be a writer's too."""
    if not any(block.verify for stage in stages for block in stage.values()):
        return
    written: list[tuple[str, int, int]] = []
    for stage in stages:
        for name, block in stage.items():
            if block.verify and not block.writes and not _has_data(block, written):
                raise Refused(
                    f"job {name}: verify in a job that only reads needs an earlier job that "
                    "writes the same blocks, or a verify_pattern that they hold already; "
                    "use verify=0, or sb.verify on a saved result"
                )
        written += (s for block in stage.values() if block.changes_data for s in _ranges(block))


def _has_data(reader: Block, written: list[tuple[str, int, int]]) -> bool:
    return all(
        (reader.verify_only and os.path.exists(path))
        or any(p == path and s <= start and end <= e for p, s, e in written)
        for path, start, end in _ranges(reader)
    )
