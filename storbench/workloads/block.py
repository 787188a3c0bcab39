"""The block workload: its options, what follows from them, and the rules between them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from storbench.base.errors import Refused
from storbench.base.inputs import Input
from storbench.base.options import (
    Group,
    Option,
    Sizes,
    anchor,
    choice,
    flag,
    within,
)
from storbench.base.units import (
    parse_count,
    parse_duration,
    parse_number,
    parse_percent,
    parse_rate,
    parse_size,
)
from storbench.workloads.block_values import (
    CURSORS,
    DEFAULT_DEPTH,
    ENGINES,
    FILE_ORDERS,
    IO_PRIORITIES,
    MAX_BLOCK_SIZE,
    MAX_BUFFERS,
    MAX_DEPTH,
    MAX_FILES,
    NAMED_DATA,
    PATTERNS,
    SECTOR,
    Zones,
    parse_data,
    parse_file_size,
    parse_length,
    parse_nice,
    parse_offset,
    parse_paths,
    parse_sizes,
    parse_stride,
    parse_zones,
    percentage,
    shares,
)
from storbench.workloads.workload import LARGEST, MAX_THREADS, Rules, Workload, check_rules

_every = within(parse_count, 0, LARGEST)
_rate = within(parse_rate, 0.001, 1e9)


class Demand(NamedTuple):
    """What the choice of an engine rests on."""

    path: str
    direct: bool
    in_flight: int


@dataclass(frozen=True, repr=False)
class Block(Workload):
    """I/O on files or block devices.

    A directory gets a scratch file, removed afterwards. A missing file is created and kept.
    """

    kind: ClassVar[str] = "block"
    depth_options: ClassVar[tuple[str, ...]] = ("queue_depth", "threads")

    path: Option[str | tuple[str, ...]] = Option(
        MISSING,
        parse_paths,
        "PATH",
        "One or more files, block devices or directories.",
        identity=False,
    )
    _: KW_ONLY
    pattern: Option[str] = Option(
        "randread",
        choice(*PATTERNS),
        "NAME",
        f"One of {', '.join(PATTERNS)}. trimwrite trims each block and then writes it.",
        common=True,
    )
    read_percent: Option[float | None] = Option(
        None, percentage, "N", "The percentage of reads in rw and randrw. Default: 50.", common=True
    )
    block_size: Option[Sizes] = Option(
        4096,
        parse_sizes,
        "SIZE",
        "The size of each I/O, or weighted sizes such as 4k=70,64k=30.",
        common=True,
    )
    write_block_size: Option[Sizes | None] = Option(
        None, parse_sizes, "SIZE", "The size of each write, if it differs from that of reads."
    )
    queue_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "I/Os in flight per thread. Default: 32; 1 for trims, and on the sync and mmap engines.",
        common=True,
    )
    refill_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "Let the queue drain to this depth before refilling it. Default: keep it full.",
        Group.ENGINE,
    )
    batch: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "The most I/Os to submit in one call. Larger batches cost less CPU, but can lower the "
        "rate. Default: by the depth and the device's queue, and more while a thread is short of "
        "CPU; 1 for sequential I/O.",
        Group.ENGINE,
    )
    size: Option[int | None] = Option(
        None,
        parse_length,
        "SIZE",
        "The length of the range to use in each target. Default: the whole target, or 1G for a "
        "new file.",
        common=True,
    )
    direct: Option[bool] = Option(
        True, flag, "", "Bypass the page cache with O_DIRECT.", common=True
    )
    engine: Option[str] = Option(
        "auto",
        choice(*ENGINES),
        "NAME",
        f"One of {', '.join(ENGINES)}; null does no I/O.",
        Group.ENGINE,
    )
    polled: Option[bool] = Option(
        False,
        flag,
        "",
        "Poll for completions in place of waiting for interrupts, on the io_uring or sync engine.",
        Group.ENGINE,
    )
    destroy_data: Option[bool] = Option(
        False,
        flag,
        "",
        "Allow writes and trims to a device, or to a file that storbench did not create.",
        common=True,
        identity=False,
    )
    fsync: Option[int] = Option(
        0, _every, "N", "Call fsync after every N writes of each thread.", Group.CACHE
    )
    fdatasync: Option[int] = Option(
        0, _every, "N", "Call fdatasync after every N writes of each thread.", Group.CACHE
    )
    end_fsync: Option[bool] = Option(
        False, flag, "", "Call fsync at the end of the run, and count its time.", Group.CACHE
    )
    write_through: Option[str | None] = Option(
        None,
        choice("sync", "dsync"),
        "sync|dsync",
        "Open the target with O_SYNC or O_DSYNC.",
        Group.CACHE,
    )
    think_time: Option[float] = Option(
        0.0,
        within(parse_duration, 0.0, 86400.0),
        "TIME",
        "Pause each thread for this long after each burst of I/Os completes.",
        Group.RATE,
    )
    burst: Option[int] = Option(
        1, within(parse_count, 1, LARGEST), "N", "The number of I/Os between pauses.", Group.RATE
    )
    catch_up: Option[bool] = Option(
        True,
        flag,
        "",
        "Under max_rate, make up for each pause of think_time afterwards.",
        Group.RATE,
    )
    max_read_rate: Option[float | None] = Option(
        None,
        _rate,
        "N",
        "In a mix, write in place of any read that would exceed this many per second.",
        Group.RATE,
    )
    max_write_rate: Option[float | None] = Option(
        None,
        _rate,
        "N",
        "In a mix, read in place of any write that would exceed this many per second.",
        Group.RATE,
    )
    min_read_rate: Option[float | None] = Option(
        None,
        _rate,
        "N",
        "Fail as soon as the reads per second fall below this. Each thread must keep up its share, "
        "from 2s after the warm-up.",
        Group.CHECKS,
    )
    min_write_rate: Option[float | None] = Option(
        None, _rate, "N", "The same for writes and trims.", Group.CHECKS
    )
    min_rate_window: Option[float] = Option(
        1.0,
        within(parse_duration, 0.001, 86400.0),
        "TIME",
        "The time over which each minimum rate is judged.",
        Group.CHECKS,
    )
    offset: Option[int] = Option(
        0, parse_offset, "SIZE", "The byte offset at which the range starts.", Group.OFFSETS
    )
    offset_increment: Option[int] = Option(
        0,
        parse_offset,
        "SIZE",
        "Give each thread its own range, starting this far after the previous thread's.",
        Group.OFFSETS,
    )
    files: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_FILES),
        "N",
        "Spread the I/O over this many files: PATH.0, PATH.1 and so on, or scratch files in a "
        "directory.",
        Group.FILES,
    )
    file_per_thread: Option[bool] = Option(
        False,
        flag,
        "",
        "Give each thread its own files: one each, or an equal share if there are more.",
        Group.FILES,
    )
    file_order: Option[str] = Option(
        "turns",
        choice(*FILE_ORDERS),
        "NAME",
        "When a thread moves to its next file. turns: after each I/O. whole: after each pass. "
        "random: it picks a file for each I/O.",
        Group.FILES,
    )
    file_burst: Option[int] = Option(
        1,
        within(parse_count, 1, 2**31),
        "N",
        "In turns or in random order, issue this many I/Os to a file before moving on.",
        Group.FILES,
    )
    file_size: Option[int | str | None] = Option(
        None,
        parse_file_size,
        "SIZE",
        "Make each file at least this large, even if the range is smaller. A range such as 4k-64k "
        "gives each file a size of its own.",
        Group.FILES,
    )
    open_files: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_FILES),
        "N",
        "Open each file during the run and close it after each pass, with at most this many open "
        "in a thread. That lowers the rate, but is no part of the latency. Default: open all "
        "beforehand.",
        Group.FILES,
    )
    keep_open: Option[bool] = Option(
        False,
        flag,
        "",
        "With open_files, leave a file open after a pass. A timed job then never comes to the "
        "files beyond that number.",
        Group.FILES,
    )
    create_on_open: Option[bool] = Option(
        False,
        flag,
        "",
        "With open_files, create each missing file during the run too.",
        Group.FILES,
    )
    unlink_each_pass: Option[bool] = Option(
        False,
        flag,
        "",
        "With open_files, delete each file and create it anew for each later pass.",
        Group.FILES,
    )
    fsync_on_close: Option[bool] = Option(
        False, flag, "", "With open_files, call fsync before each close.", Group.FILES
    )
    cursor: Option[str | None] = Option(
        None,
        choice(*CURSORS),
        "NAME",
        "How threads divide the range. shared: all take offsets from one sequence. sliced: each "
        "gets its own part. independent: each covers the whole range. Default: shared for random "
        "I/O, otherwise sliced.",
        Group.OFFSETS,
    )
    start_increment: Option[int] = Option(
        0,
        parse_offset,
        "SIZE",
        "With independent cursors, start each thread this far after the previous one.",
        Group.OFFSETS,
    )
    stride: Option[int | None] = Option(
        None,
        parse_stride,
        "SIZE",
        "The distance between sequential offsets, which is negative to go backwards. Default: the "
        "block size.",
        Group.OFFSETS,
    )
    split_cursors: Option[bool] = Option(
        False, flag, "", "Keep separate sequential positions for reads and writes.", Group.OFFSETS
    )
    repeats: Option[bool] = Option(
        False,
        flag,
        "",
        "Let a random offset recur within a pass. Without this, each block is used once per pass.",
        Group.OFFSETS,
    )
    align: Option[int | None] = Option(
        None,
        parse_length,
        "SIZE",
        "Align random offsets to this size. Default: the smallest block size.",
        Group.OFFSETS,
    )
    random_percent: Option[float | None] = Option(
        None,
        percentage,
        "N",
        "The percentage of a random pattern's I/Os that seek. The others follow the previous I/O.",
        Group.OFFSETS,
    )
    write_random_percent: Option[float | None] = Option(
        None,
        percentage,
        "N",
        "The percentage of writes that seek, if it differs from that of reads.",
        Group.OFFSETS,
    )
    zipf: Option[float | None] = Option(
        None,
        within(parse_number, 0.01, 20.0),
        "N",
        "Draw random offsets from a Zipf distribution with this exponent.",
        Group.OFFSETS,
    )
    pareto: Option[float | None] = Option(
        None,
        within(parse_number, 0.001, 0.999),
        "N",
        "Draw random offsets from a Pareto distribution: 0.2 sends 80% of the I/O to 20% of the "
        "blocks.",
        Group.OFFSETS,
    )
    normal: Option[float | None] = Option(
        None,
        within(parse_percent, 0.001, 100.0),
        "N",
        "Draw random offsets from a normal distribution, whose standard deviation is this "
        "percentage of the blocks.",
        Group.OFFSETS,
    )
    zones: Option[Zones | None] = Option(
        None,
        parse_zones,
        "LIST",
        "Concentrate random I/O in zones. 90/10:5/20 sends 90% of the I/O to the first 10% of the "
        "range, 5% to the next 20%, and what remains to the remainder.",
        Group.OFFSETS,
    )
    data: Option[str | bytes] = Option(
        "random",
        parse_data,
        "KIND",
        "What to write: random, zeros, ramp (bytes 0-255), 0xHEX, or verifiable, which a later job "
        "can check with verify_only.",
        Group.DATA,
        choices=("random", "verifiable", *NAMED_DATA),
    )
    compress_percent: Option[float] = Option(
        0.0,
        percentage,
        "N",
        "Fill this percentage of each sector with zeros, so that random data compresses.",
        Group.DATA,
    )
    dedupe_percent: Option[float] = Option(
        0.0,
        percentage,
        "N",
        "The percentage of writes that repeat the data of the one before.",
        Group.DATA,
    )
    verify_interval: Option[int | None] = Option(
        None,
        within(parse_size, SECTOR, MAX_BLOCK_SIZE),
        "SIZE",
        "Write data in verifiable blocks of this size, so that smaller reads can check it. "
        "Default: the largest size that divides every block size.",
        Group.DATA,
    )
    verify_backlog: Option[int] = Option(
        0,
        _every,
        "N",
        "In a write-only job with verification, read the data back after every N writes, or after "
        "each pass if that is fewer. max_rate does not limit those reads.",
        Group.DATA,
    )
    verify_only: Option[bool] = Option(
        False,
        flag,
        "",
        "In a read-only job with verification, check the data that is already there instead of "
        "writing it first.",
        Group.DATA,
    )
    layout: Option[str] = Option(
        "write",
        choice("write", "allocate", "none"),
        "HOW",
        "How to prepare the file of a write-only job: write it in full, only allocate it, or none.",
        Group.FILES,
    )
    layout_only: Option[bool] = Option(
        False, flag, "", "Create the files and exit without measuring.", Group.FILES
    )
    unlink: Option[bool] = Option(
        False, flag, "", "Delete the files after the run.", Group.FILES, identity=False
    )
    make_folders: Option[bool] = Option(
        False,
        flag,
        "",
        "Create any missing parent directories of a new file.",
        Group.FILES,
        identity=False,
    )
    cache_hint: Option[str | None] = Option(
        None,
        choice("none", "random", "sequential"),
        "NAME",
        "The access pattern to declare to the page cache: none, random or sequential. Default: "
        "the job's own pattern.",
        Group.CACHE,
    )
    drop_cache: Option[bool] = Option(
        True,
        flag,
        "",
        "Drop the target's clean pages from the page cache before each run.",
        Group.CACHE,
    )
    drop_cache_each_pass: Option[bool] = Option(
        False,
        flag,
        "",
        "Drop them again each time that a thread has moved as much as its range holds.",
        Group.CACHE,
    )
    pre_read: Option[bool] = Option(
        False, flag, "", "Read the range into the page cache before each run.", Group.CACHE
    )
    nice: Option[int] = Option(
        0, parse_nice, "N", "Add this to the nice value of the worker threads.", Group.ENGINE
    )
    io_priority: Option[str | None] = Option(
        None,
        choice(*IO_PRIORITIES),
        "CLASS",
        "The I/O priority, as for ionice: idle, best-effort:N or realtime:N, with N from 0 "
        "(highest) to 7.",
        Group.ENGINE,
    )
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
