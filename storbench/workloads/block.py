"""The block workload: what follows from its options, and the rules between them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from storbench.base.errors import Refused
from storbench.base.inputs import Input
from storbench.base.options import (
    anchor,
)
from storbench.workloads.block_options import (
    DEFAULT_DEPTH,
    MAX_BUFFERS,
    MAX_DEPTH,
    SECTOR,
    BlockOptions,
    shares,
)
from storbench.workloads.workload import MAX_THREADS, Rules, check_rules


class Demand(NamedTuple):
    """What the choice of an engine rests on."""

    path: str
    direct: bool
    in_flight: int


@dataclass(frozen=True, repr=False, eq=False)
class Block(BlockOptions):
    """I/O on files or block devices.

    A directory gets a scratch file, removed afterwards. A missing file is created and kept.
    """

    kind: ClassVar[str] = "block"
    depth_options: ClassVar[tuple[str, ...]] = ("queue_depth", "threads")

    _: KW_ONLY
    # The demands of the workloads that it is compared with, so that `auto` gives all one engine.
    compared: frozenset[Demand] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for rules in (_of_operations, _of_rates, _of_offsets, _of_opening, _of_data, _of_verifying):
            check_rules(rules(self))

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def has_io_limit(self) -> bool:
        return self.layout_only or super().has_io_limit

    @property
    def is_paced(self) -> bool:
        return super().is_paced or bool(self.max_read_rate or self.max_write_rate)

    @property
    def caps(self) -> dict[str, float]:
        caps = super().caps
        if self.think_time:
            caps[""] = min(caps.get("", math.inf), self.threads * self.burst / self.think_time)
        one_way = {"read": self.max_read_rate, "write": self.max_write_rate}
        return caps | {op: most for op, most in one_way.items() if most}

    @property
    def is_synchronous(self) -> bool:
        """Whether a thread has one I/O in flight at a time."""
        return self.engine in ("sync", "mmap") or self.trims

    @property
    def depth(self) -> int:
        each: int = self.queue_depth or (1 if self.is_synchronous else DEFAULT_DEPTH)
        threads: int = self.threads
        return threads * each

    @property
    def max_depth(self) -> int:
        most = MAX_THREADS if self.is_synchronous else 4 * MAX_DEPTH
        return max(1, min(most, MAX_BUFFERS // self.sizes[-1]))

    def with_depth(self, depth: int, threads: int) -> Self:
        threads = depth if self.is_synchronous else max(threads, math.ceil(depth / MAX_DEPTH))
        return self.replace(threads=threads, queue_depth=depth // threads)

    @property
    def keeps_queue_full(self) -> bool:
        return not ("" in self.caps or self.refill_depth or self.open_files)

    @property
    def waits_for_syncs(self) -> bool:
        return bool(self.fsync or self.fdatasync)

    @property
    def writes_through(self) -> bool:
        return self.writes and bool(self.write_through)

    @property
    def is_random(self) -> bool:
        return self.pattern.startswith("rand")

    @cached_property
    def mix(self) -> dict[str, float]:
        """Each operation's share of the I/Os, if it has any."""
        if "trim" in self.pattern:
            return {"trim": 0.5, "write": 0.5} if self.pattern.endswith("write") else {"trim": 1.0}
        percent = 100 if self.pattern.endswith("read") else 0.0
        if self.pattern.endswith("rw"):
            percent = 50 if self.read_percent is None else self.read_percent
        shares = {"read": percent / 100, "write": 1 - percent / 100}
        return {op: share for op, share in shares.items() if share}

    @cached_property
    def reads(self) -> bool:
        return "read" in self.mix

    @cached_property
    def writes(self) -> bool:
        return "write" in self.mix

    @cached_property
    def trims(self) -> bool:
        return "trim" in self.mix

    @property
    def is_direct(self) -> bool:
        """Mapped memory is the page cache."""
        return self.direct and self.engine != "mmap"

    @property
    def is_partly_random(self) -> bool:
        return (self.random_percent, self.write_random_percent) != (None, None)

    @property
    def is_in_fixed_order(self) -> bool:
        """Whether each pass visits every block once."""
        shapes = (self.repeats, self.align, self.zipf, self.pareto, self.normal, self.zones)
        if any(shapes) or self.start_increment or self.is_partly_random:
            return False
        return self.stride is None

    @property
    def verify_unit(self) -> int:
        return self.verify_interval or math.gcd(*self.sizes)

    @property
    def measures(self) -> bool:
        return not self.layout_only

    @property
    def advice_on_slow_submits(self) -> list[str]:
        return [] if self.direct else ["Use `direct` I/O."]

    @property
    def uses_storage(self) -> bool:
        return self.engine != "null"

    @cached_property
    def changes_data(self) -> bool:
        """A job that only reads, but verifies, first writes what it will read."""
        return self.writes or self.trims or (self.verify and not self.verify_only)

    @cached_property
    def sizes(self) -> list[int]:
        """The block sizes in use, smallest first."""
        reads = shares(self.block_size) if self.reads else ()
        write_size = self.write_block_size or self.block_size
        writes = shares(write_size) if self.writes or self.trims else ()
        return sorted(size for size, _ in (*reads, *writes))

    @property
    def demand(self) -> Demand:
        in_flight = self.threads * (self.queue_depth or DEFAULT_DEPTH)
        return Demand(self.paths[0], self.direct, in_flight)

    @property
    def fixed_timing(self) -> tuple[float, float | None]:
        """The warm-up and the duration, for a tool that can't wait for a steady state.

        It measures the last window of the longest run that `steady` allows.
        """
        timed = self.with_timing()
        warmup = timed.warmup or 0.0
        if timed.steady_window and timed.duration:
            return warmup + timed.duration - timed.steady_window, timed.steady_window
        return warmup, timed.duration

    def limited_to(self, translated: Collection[str], tool: str) -> "Block":
        """A checked copy with no target, if it sets only options that the tool can be given."""
        described = self.describe()
        load = {name: described[name] for name, known in self.options().items() if known.identity}
        if self.path and len(self.paths) > 1:
            raise Refused(f"a {tool} command is written for one file, and this job has several")
        if not self.size:
            raise Refused("its size is not known")
        job = Block("unnamed", **load)
        for name in load:
            if name not in translated and getattr(job, name) != job.options()[name].default:
                raise Refused(f"its option {name} has no translation to {tool}")
        return job

    def compared_with(self, others: Sequence[Self]) -> Self:
        return self.replace(compared=frozenset(job.demand for job in others))

    @classmethod
    def inputs_of(cls, options: Mapping[str, Any]) -> Iterator[Input]:
        yield from super().inputs_of(options)
        paths = options.get("path") or ()
        is_numbered = options.get("files") or options.get("file_per_thread")
        for path in [paths] if isinstance(paths, str) else paths:
            yield Input(path, "numbered" if is_numbered else "file")

    def anchored(self) -> Self:
        return super().anchored().replace(path=[anchor(path) for path in self.paths])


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
            and (job.verify_unit % SECTOR or any(size % job.verify_unit for size in job.sizes)),
            "verifiable data needs block sizes that are multiples of 512, and of any "
            "verify_interval",
        ),
    ]


def _of_offsets(job: Block) -> Rules:
    skews = [skew for skew in (job.zipf, job.pareto, job.normal, job.zones) if skew]
    return [
        (
            not job.is_random and (job.is_partly_random or job.repeats or job.align or skews),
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
            len(skews) > 1,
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
