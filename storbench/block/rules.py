"""The rules between block options that need no look at the target."""

from typing import TYPE_CHECKING, TypeAlias

from storbench.block.values import SECTOR
from storbench.errors import Refused

if TYPE_CHECKING:
    from storbench.block.workload import Block

Rules: TypeAlias = list[tuple[object, str]]  # true if broken, and what to say then
_RANDOM_ONLY = ("repeats", "align", "zipf", "zones")


def check_rules(job: "Block") -> None:
    for broken, message in (*_of_operations(job), *_of_offsets(job), *_of_verifying(job)):
        if broken:
            raise Refused(message)


def _is_partly_random(job: "Block") -> bool:
    return (job.random_percent, job.write_random_percent) != (None, None)


def _of_operations(job: "Block") -> Rules:
    return [
        (
            job.read_percent is not None and not job.pattern.endswith("rw"),
            f"read_percent needs a mixed pattern, not {job.pattern}; use rw or randrw",
        ),
        (
            job.burst > 1 and not job.think_time,
            "burst needs a pause to end it; give think_time",
        ),
        (
            job.think_time and job.rate,
            "rate is a schedule, which has no think_time; use max_rate",
        ),
        (
            job.refill_depth and (job.rate or job.max_rate),
            "refill_depth drains a full queue, and a rate does not fill it; give only one",
        ),
        (job.fsync and job.fdatasync, "give fsync or fdatasync, not both"),
        (
            (job.fsync or job.fdatasync or job.end_fsync) and job.pattern.endswith("read"),
            f"syncs follow writes, and {job.pattern} has none; use a pattern that writes",
        ),
        (
            job.engine == "sync" and (job.queue_depth or 1) > 1,
            "the sync engine has one I/O in flight; use more threads, or another engine",
        ),
        (
            job.compress_percent and job.data != "random",
            "compress_percent thins out random data; leave data as it is",
        ),
        (
            job.files and not isinstance(job.path, str),
            "files numbers one path; give files or several paths, not both",
        ),
    ]


def _of_offsets(job: "Block") -> Rules:
    return [
        (
            not job.is_random
            and (_is_partly_random(job) or any(getattr(job, n) for n in _RANDOM_ONLY)),
            "repeats, align, zipf, zones and random_percent need a random pattern, "
            f"not {job.pattern}; use rand{job.pattern}",
        ),
        (
            job.is_random
            and not _is_partly_random(job)
            and (job.stride or job.start_increment or job.split_cursors),
            "stride, start_increment and split_cursors shape sequential I/O, and "
            f"{job.pattern} has none; use {job.pattern[4:]}",
        ),
        (job.zipf and job.zones, "zipf and zones both skew the offsets; give only one"),
        (
            job.start_increment and job.cursor != "independent",
            "start_increment needs cursor='independent'",
        ),
    ]


def _of_verifying(job: "Block") -> Rules:
    shaped = any(getattr(job, name) for name in (*_RANDOM_ONLY, "stride", "start_increment"))
    return [
        (
            job.verify and (shaped or _is_partly_random(job) or job.cursor not in (None, "sliced")),
            "verify walks each thread's own blocks whole; leave out cursor, repeats, align, "
            "zipf, zones, stride and random_percent",
        ),
        (
            job.verify and (len(set(job.sizes)) > 1 or job.sizes[0] % SECTOR),
            f"verify needs one block size, a multiple of {SECTOR}",
        ),
        (
            job.verify and job.compress_percent,
            "verify writes its own data, or a pattern; leave out compress_percent",
        ),
        (
            job.verify_backlog and (not job.verify or job.read_share or job.rate or job.max_rate),
            "verify_backlog needs verify, a pattern that only writes, and no rate",
        ),
        (
            job.verify_backlog and job.ops and (job.files or len(job.paths) > 1),
            "verify_backlog can't share ops among files; give total_bytes",
        ),
        (
            job.verify_only and (not job.verify or job.read_share < 1 or job.data == "random"),
            "verify_only needs verify, a pattern that only reads, and the data to expect; "
            "sb.verify checks what a run wrote without data",
        ),
        (
            job.verify and job.engine == "null",
            "the null engine stores nothing to verify; use another engine",
        ),
    ]
