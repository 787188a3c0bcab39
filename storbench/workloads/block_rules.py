"""The rules between a block workload's options."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from storbench.base.errors import Refused

if TYPE_CHECKING:
    from storbench.workloads.block import Block

Rules: TypeAlias = list[tuple[object, str]]  # true if broken, and what to say then
_SKEWS = ("zipf", "pareto", "normal", "zones")


def check_rules(job: Block) -> None:
    for rules in (_of_operations, _of_rates, _of_offsets, _of_opening, _of_data, _of_verifying):
        for broken, message in rules(job):
            if broken:
                raise Refused(message)


def _of_operations(job: Block) -> Rules:
    return [
        (
            job.read_percent is not None and not job.pattern.endswith("rw"),
            f"read_percent needs a mixed pattern, not {job.pattern}; use rw or randrw",
        ),
        (job.fsync and job.fdatasync, "give `fsync` or `fdatasync`, not both"),
        (
            (job.fsync or job.fdatasync or job.end_fsync or job.fsync_on_close)
            and job.pattern.endswith("read"),
            f"syncs are issued after writes, and {job.pattern} has none; use a pattern that writes",
        ),
        (
            job.engine in ("sync", "mmap") and (job.queue_depth or 1) > 1,
            f"the {job.engine} engine has one I/O in flight; use more `threads`, or another engine",
        ),
        (
            job.engine == "mmap" and job.layout == "none" and not job.reads,
            "the mmap engine can't extend a file; use `layout=allocate`",
        ),
        (
            job.polled and job.engine in ("libaio", "mmap"),
            f"the {job.engine} engine can't poll; use io_uring or sync",
        ),
        (
            job.polled
            and job.engine in ("auto", "io_uring")
            and (not job.direct or job.fsync or job.fdatasync),
            "io_uring polls only for direct reads and writes; use direct I/O with no syncs",
        ),
        (
            job.pre_read and (job.is_direct or (job.open_files and job.drop_cache)),
            "pre_read fills the page cache, which this job would bypass or drop; use --no-direct "
            "(direct=False), and with open_files --no-drop-cache (drop_cache=False)",
        ),
        (
            job.files and not isinstance(job.path, str),
            "`files` derives its names from one path; give it or several paths, not both",
        ),
    ]


def _of_rates(job: Block) -> Rules:
    one_way = job.max_read_rate or job.max_write_rate
    return [
        (
            job.burst > 1 and not job.think_time,
            "`burst` needs think_time, the pause between bursts",
        ),
        (
            job.think_time and job.rate,
            "`rate` fixes the schedule, so it can't be combined with think_time; use max_rate",
        ),
        (
            job.refill_depth and (job.rate or job.max_rate),
            "refill_depth can't be combined with `rate`, which does not keep the queue full",
        ),
        (
            one_way and not (job.reads and job.writes),
            "max_read_rate and max_write_rate need a mix of reads and writes; use max_rate",
        ),
        (
            one_way and (job.rate or job.max_rate or (job.max_read_rate and job.max_write_rate)),
            "only one direction can have a rate of its own; to limit both, use max_rate and "
            "read_percent",
        ),
        (
            (job.min_read_rate and not job.reads)
            or (job.min_write_rate and job.mix.keys() == {"read"}),
            f"{job.pattern} has no I/O of the kind whose minimum rate is given; leave that out",
        ),
    ]


def _of_opening(job: Block) -> Rules:
    creates = job.create_on_open or job.unlink_each_pass
    return [
        (
            (creates or job.fsync_on_close or job.keep_open) and not job.open_files,
            "create_on_open, unlink_each_pass, fsync_on_close and keep_open need open_files; give "
            "that too",
        ),
        (job.keep_open and job.unlink_each_pass, "give keep_open or unlink_each_pass, not both"),
        (
            creates and (job.mix.keys() != {"write"} or job.engine == "mmap"),
            "a file that is created during the run is empty, so the job can only write, and not "
            "with the mmap engine",
        ),
        (
            job.unlink_each_pass
            and job.verify
            and (not job.passes or job.duration or job.ops or job.total_bytes),
            "a pass that is cut short leaves a new file incomplete; to `verify` with "
            "unlink_each_pass, limit the job by `passes` alone",
        ),
        (
            creates and job.threads > 1 and not job.file_per_thread,
            "threads can't share a file that is created during the run; use file_per_thread",
        ),
        (
            job.open_files and not job.uses_storage,
            "the null engine opens no file; leave out open_files",
        ),
    ]


def _of_data(job: Block) -> Rules:
    return [
        (
            (job.compress_percent or job.dedupe_percent) and job.data != "random",
            "compress_percent and dedupe_percent apply only to random data; leave out `data`",
        ),
        (
            (job.compress_percent or job.dedupe_percent) and job.verify,
            "`verify` writes its own data, or a pattern; leave out compress_percent and "
            "dedupe_percent",
        ),
        (
            (job.verify or job.data == "verifiable")
            and (job.verify_unit % 512 or any(size % job.verify_unit for size in job.sizes)),
            "verifiable data needs block sizes that are multiples of 512, and of any "
            "verify_interval",
        ),
    ]


def _of_offsets(job: Block) -> Rules:
    return [
        (
            not job.is_random
            and (
                job.is_partly_random or any(getattr(job, n) for n in ("repeats", "align", *_SKEWS))
            ),
            "`repeats`, `align`, a distribution, `zones` and random_percent need a random pattern, "
            f"not {job.pattern}; use rand{job.pattern}",
        ),
        (
            job.is_random
            and not job.is_partly_random
            and (job.stride is not None or job.start_increment or job.split_cursors),
            "`stride`, start_increment and split_cursors apply to sequential I/O, and "
            f"{job.pattern} has none; use {job.pattern[4:]}",
        ),
        (
            sum(bool(getattr(job, name)) for name in _SKEWS) > 1,
            "`zipf`, `pareto`, `normal` and `zones` each skew the offsets; give only one",
        ),
        (
            job.file_burst > 1 and job.file_order == "whole",
            "file_burst has no meaning with `file_order=whole`; use turns or random",
        ),
        (
            job.start_increment and job.cursor != "independent",
            "start_increment needs cursor='independent'",
        ),
    ]


def _of_verifying(job: Block) -> Rules:
    return [
        (
            job.verify and (not job.is_in_fixed_order or job.cursor not in (None, "sliced")),
            "`verify` covers each thread's blocks in a fixed order; leave out `cursor`, "
            "`repeats`, `align`, any distribution, `zones`, `stride` and random_percent",
        ),
        (
            job.verify
            and job.reads
            and job.writes
            and job.write_block_size not in (None, job.block_size),
            "`verify` reads each block as it was written; leave out write_block_size",
        ),
        (job.verify and job.trims, "what a trimmed block holds is not defined; leave out `verify`"),
        (
            job.verify_backlog and (not job.verify or job.reads or job.rate),
            "verify_backlog needs `verify`, a pattern that only writes, and no `rate`",
        ),
        (
            job.verify_backlog and job.ops and (job.files or len(job.paths) > 1),
            "verify_backlog can't divide `ops` among files; give total_bytes",
        ),
        (
            job.verify_only and (not job.verify or job.writes),
            "verify_only needs `verify`, and a pattern that only reads",
        ),
        (
            job.verify and not job.uses_storage,
            "the null engine stores nothing to verify; use another engine",
        ),
    ]
