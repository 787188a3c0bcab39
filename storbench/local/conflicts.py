"""Jobs that write over blocks which another job verifies, in one plan or in separate runs."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from storbench.base.errors import Refused
from storbench.linux.locks import Zone
from storbench.linux.storage import Identity, identity
from storbench.local.target import Target, find_targets
from storbench.workloads.block import Block


class Span(NamedTuple):
    start: int
    end: float


def overlap(ones: Iterable[Span], others: Iterable[Span]) -> bool:
    reach = [0.0, 0.0]
    for span, side in sorted([*((s, 0) for s in ones), *((s, 1) for s in others)]):
        if span.start < reach[1 - side]:
            return True
        reach[side] = max(reach[side], span.end)
    return False


def covers(spans: Iterable[Span], whole: Span) -> bool:
    reach: float = whole.start
    for span in sorted(spans):
        if span.start <= reach:
            reach = max(reach, span.end)
    return reach >= whole.end


def file_of(target: Target) -> Identity | str:
    """The same under any name."""
    return os.path.realpath(target.route) if target.is_new else identity(os.stat(target.route))


def check_at_once(jobs: Mapping[str, Block]) -> None:
    """Sound storage would be called corrupt."""
    if not any(job.verify for job in jobs.values()):
        return
    writers: dict[Identity | str, list[tuple[str, list[Span]]]] = {}
    for name, job in jobs.items():
        for target in find_targets(job) if job.changes_data else ():
            if not target.is_named:
                continue
            file = file_of(target)
            spans = _spans(job, target)
            for other, theirs in writers.setdefault(file, []):
                if (job.verify or jobs[other].verify) and overlap(spans, theirs):
                    raise Refused(
                        f"{other} and {name} would write the same blocks of {target.path} at once, "
                        "so verify can't know what they hold; give each job its own file, its own "
                        "offset and size, or its own stage"
                    )
            writers[file].append((name, spans))


def _spans(job: Block, target: Target) -> list[Span]:
    if not (job.size or job.file_size):
        return [Span(target.start, math.inf)]  # another job may make the file longer first
    return [Span(used.start, used.stop) for used in ranges_of(job, target)]


def ranges_of(job: Block, target: Target) -> list[range]:
    """The parts of the target that the job's threads use."""
    if job.offset_increment <= target.length:
        return [range(target.start, target.end)]
    starts = range(target.start, target.end, job.offset_increment)
    return [range(start, start + target.length) for start in starts]


def claim_for_writing(file: int, path: str, ranges: Sequence[range]) -> None:
    """Until `file` is closed. Claims made through one descriptor never clash."""
    Zone.WRITER_PIDS.publish_pid(file)
    if not _claim(file, ranges, Zone.WRITTEN, against=Zone.VERIFIED):
        raise Refused(
            f"{Zone.VERIFIER_PIDS.name_run(file)} is verifying the blocks of {path} that this job "
            "would write; wait for it to end, or use another file"
        )


def claim_for_verifying(file: int, path: str, ranges: Sequence[range]) -> None:
    Zone.VERIFIER_PIDS.publish_pid(file)
    if not _claim(file, ranges, Zone.VERIFIED, against=Zone.WRITTEN):
        raise Refused(
            f"{Zone.WRITER_PIDS.name_run(file)} is writing to the blocks of {path} that this job "
            "would verify; wait for it to end, or use another file"
        )


def _claim(file: int, ranges: Sequence[range], zone: Zone, against: Zone) -> bool:
    # Published before looking, so that of two runs that start together at least one sees the other.
    for offsets in ranges:
        zone.publish(file, offsets)
    return all(against.find(file, offsets) is None for offsets in ranges)
