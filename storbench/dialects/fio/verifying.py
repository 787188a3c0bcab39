"""fio's verification as storbench's, and which of a command's jobs can be verified together."""

import os
from collections.abc import Iterator
from itertools import combinations

from storbench.block.workload import Block
from storbench.dialects.fio.section import Section
from storbench.errors import Refused


def is_verified(job: Section) -> bool:
    return bool(job["verify"] and job["do_verify"])


def with_verification(job: Section, block: Block) -> Block:
    pattern, only_reads = job["verify_pattern"], block.read_share == 1
    if job["verify_only"] and not (is_verified(job) and pattern and only_reads):
        raise Refused(
            "verify_only needs a verify_pattern, and a job that is no mix; "
            "or use sb.verify on a saved result"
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
    if backlog and 0 < block.read_share < 1:
        job.warn("verify_backlog adds no reads to a mix, whose own reads are checked")
    return block.replace(
        verify=True,
        data=pattern or "random",
        verify_only=bool(pattern and only_reads),
        verify_backlog=0 if block.read_share else backlog,
        repeats=False,
        cursor=None,
        split_cursors=False,
    )


def _stretches(block: Block) -> Iterator[tuple[str, int, int]]:
    last = block.offset + (block.threads - 1) * block.offset_increment
    for path in block.paths:
        yield os.path.realpath(path), block.offset, last + (block.size or 2**63)


def check_verified(stages: list[dict[str, Block]]) -> None:
    """A verifying workload owns its blocks, and one that only reads first writes them."""
    if not any(block.verify for stage in stages for block in stage.values()):
        return
    written: list[tuple[str, int, int]] = []
    for stage in stages:
        used = {name: list(_stretches(block)) for name, block in stage.items()}
        for name in (n for n, block in stage.items() if block.verify and block.read_share == 1):
            for path, start, end in used[name]:
                if stage[name].verify_only and os.path.exists(path):
                    continue
                if not any(p == path and s <= start and end <= e for p, s, e in written):
                    raise Refused(
                        f"job {name}: verify in a job that only reads needs an earlier job that "
                        "writes the same blocks, or a verify_pattern that they hold already; "
                        "use verify=0, or sb.verify on a saved result"
                    )
        writers = [name for name, block in stage.items() if block.changes_data]
        for one, other in combinations(writers, 2):
            if (stage[one].verify or stage[other].verify) and _overlap(used[one], used[other]):
                raise Refused(
                    f"jobs {one} and {other} write the same blocks at once, so they can't be "
                    "verified; part them with offset_increment or stonewall"
                )
        written += (stretch for name in writers for stretch in used[name])


def _overlap(one: list[tuple[str, int, int]], other: list[tuple[str, int, int]]) -> bool:
    spans = {path: (start, end) for path, start, end in one}
    return any(p in spans and spans[p][0] < end and start < spans[p][1] for p, start, end in other)
