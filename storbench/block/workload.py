"""The block workload's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from storbench.block.rules import check_rules
from storbench.block.values import (
    IO_PRIORITIES,
    MAX_FILES,
    Zones,
    parse_data,
    parse_nice,
    parse_paths,
    parse_sizes,
    parse_zones,
    percentage,
    shares,
)
from storbench.options import Option, Sizes, anchor, choice, flag, within
from storbench.units import parse_count, parse_duration, parse_number, parse_size
from storbench.workload import LARGEST, Host, T, Workload

if TYPE_CHECKING:
    from storbench.job import Job, Scope

PATTERNS = ("randread", "randwrite", "randrw", "read", "write", "rw")
ENGINES = ("auto", "io_uring", "libaio", "sync", "null")
CURSORS = ("shared", "sliced", "independent")
FILE_ORDERS = ("turns", "whole", "random")  # enum sb_file_order
DEFAULT_DEPTH, MAX_DEPTH = 32, 4096

_size = within(parse_size, 1, LARGEST)
_offset = within(parse_size, 0, LARGEST)
_every = within(parse_count, 0, LARGEST)


class Demand(NamedTuple):
    """What the choice of an engine rests on."""

    path: str
    direct: bool
    in_flight: int


@dataclass(frozen=True, repr=False)
class Block(Workload):
    """I/O on files or block devices.

    A folder as `path` gets a scratch file, removed afterwards. A missing file is created and kept.
    """

    kind: ClassVar[str] = "block"

    path: Option[str | tuple[str, ...]] = Option(
        MISSING, parse_paths, "PATH", "A file, device or folder, or several.", identity=False
    )
    _: KW_ONLY
    pattern: Option[str] = Option(
        "randread", choice(*PATTERNS), "NAME", f"One of {', '.join(PATTERNS)}."
    )
    read_percent: Option[float | None] = Option(
        None, percentage, "N", "The share of reads in rw and randrw. Default: 50."
    )
    block_size: Option[Sizes] = Option(
        4096, parse_sizes, "SIZE", "The size of an I/O, or weighted sizes such as 4k=70,64k=30."
    )
    write_block_size: Option[Sizes | None] = Option(
        None, parse_sizes, "SIZE", "The same for writes, if theirs differs."
    )
    queue_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "I/Os in flight for each thread. Default: 32, or 1 on the sync engine.",
    )
    refill_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "Let the queue drain to this depth before filling it again. Default: keep it full.",
    )
    size: Option[int | None] = Option(
        None, _size, "SIZE", "The stretch of each target to use. Default: all, or 1G of a new file."
    )
    direct: Option[bool] = Option(True, flag, "", "Bypass the page cache, with O_DIRECT.")
    engine: Option[str] = Option(
        "auto", choice(*ENGINES), "NAME", f"One of {', '.join(ENGINES)}; null does no I/O."
    )
    destroy_data: Option[bool] = Option(
        False,
        flag,
        "",
        "Allow changes to a device, or to a file that storbench did not create.",
        identity=False,
    )
    fsync: Option[int] = Option(0, _every, "N", "Call fsync after every N writes of a thread.")
    fdatasync: Option[int] = Option(0, _every, "N", "The same with fdatasync.")
    end_fsync: Option[bool] = Option(
        False, flag, "", "End with an fsync, which counts in the time."
    )
    write_through: Option[str | None] = Option(
        None, choice("sync", "dsync"), "sync|dsync", "Open with O_SYNC or O_DSYNC."
    )
    think_time: Option[float] = Option(
        0.0,
        within(parse_duration, 0.0, 86400.0),
        "TIME",
        "Let a thread idle this long once each burst of its I/Os has completed.",
    )
    burst: Option[int] = Option(
        1, within(parse_count, 1, LARGEST), "N", "The I/Os between think times."
    )
    offset: Option[int] = Option(0, _offset, "SIZE", "Where the stretch starts.")
    offset_increment: Option[int] = Option(
        0, _offset, "SIZE", "Give each thread its own stretch, this much further than the last."
    )
    files: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_FILES),
        "N",
        "Use this many files in turn: PATH.0, PATH.1 and so on, or scratch files in a folder.",
    )
    file_per_thread: Option[bool] = Option(
        False, flag, "", "Deal the files out among the threads; by default, one each."
    )
    file_order: Option[str] = Option(
        "turns",
        choice(*FILE_ORDERS),
        "NAME",
        "How a thread visits its files: an I/O each (turns), a pass each (whole), or random.",
    )
    file_size: Option[int | None] = Option(
        None, _size, "SIZE", "Make each file at least this large, whatever stretch is used."
    )
    cursor: Option[str | None] = Option(
        None,
        choice(*CURSORS),
        "NAME",
        "How threads share a stretch: one walk for all (shared, the default when random), "
        "a slice each (sliced, the default otherwise) or each all of it (independent).",
    )
    start_increment: Option[int] = Option(
        0, _offset, "SIZE", "Start each independent cursor this much further than the last."
    )
    stride: Option[int | None] = Option(
        None, _size, "SIZE", "The step between sequential offsets. Default: the block size."
    )
    split_cursors: Option[bool] = Option(
        False, flag, "", "Give sequential reads and writes a cursor each."
    )
    repeats: Option[bool] = Option(
        False, flag, "", "Draw random offsets with replacement, not each block once a pass."
    )
    align: Option[int | None] = Option(
        None, _size, "SIZE", "Of random offsets. Default: the smallest block size."
    )
    random_percent: Option[float | None] = Option(
        None,
        percentage,
        "N",
        "The share of a random pattern that jumps; the rest goes straight on.",
    )
    write_random_percent: Option[float | None] = Option(
        None, percentage, "N", "The same for writes, if theirs differs."
    )
    zipf: Option[float | None] = Option(
        None, within(parse_number, 0.01, 20.0), "N", "Skew random offsets, with this exponent."
    )
    zones: Option[Zones | None] = Option(
        None,
        parse_zones,
        "LIST",
        "Skew random offsets by place: 90/10:5/20 puts 90% in the first 10%, 5% in the next 20%, "
        "and the rest in the rest.",
    )
    data: Option[str | bytes] = Option(
        "random", parse_data, "KIND", "What to write: random, zeros, ramp (bytes 0-255) or 0xHEX."
    )
    compress_percent: Option[float] = Option(
        0.0, percentage, "N", "Make this share of each sector of random data zeros."
    )
    verify_backlog: Option[int] = Option(
        0, _every, "N", "In a verifying job that only writes: read each N writes back at once."
    )
    verify_only: Option[bool] = Option(
        False, flag, "", "In a verifying job that only reads: expect data to be there already."
    )
    layout: Option[str] = Option(
        "write",
        choice("write", "allocate", "none"),
        "HOW",
        "Before a job that only writes: write the file in full, only allocate it, or none.",
    )
    layout_only: Option[bool] = Option(False, flag, "", "Make the files, and measure nothing.")
    unlink: Option[bool] = Option(
        False, flag, "", "Remove the files afterwards, as if they were scratch.", identity=False
    )
    make_folders: Option[bool] = Option(
        False, flag, "", "Create the missing folders of a new file.", identity=False
    )
    cache_hint: Option[str | None] = Option(
        None,
        choice("none", "random", "sequential"),
        "NAME",
        "What the page cache is told to expect: none, random or sequential. Default: the pattern.",
    )
    drop_cache: Option[bool] = Option(
        True, flag, "", "Drop the target's clean pages from the page cache before each run."
    )
    nice: Option[int] = Option(0, parse_nice, "N", "Add this to the threads' niceness.")
    io_priority: Option[str | None] = Option(
        None,
        choice(*IO_PRIORITIES),
        "CLASS",
        "As for ionice: idle, best-effort:N or realtime:N, with N from 0 (first) to 7.",
    )
    # Of the workloads that this one is compared with, so that `auto` is one engine for all.
    compared: frozenset[Demand] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rules(self)

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def has_amount(self) -> bool:
        return self.layout_only or super().has_amount

    @property
    def is_random(self) -> bool:
        return self.pattern.startswith("rand")

    @property
    def read_share(self) -> float:
        if self.pattern.endswith("rw"):
            return 0.5 if self.read_percent is None else self.read_percent / 100
        return float(self.pattern.endswith("read"))

    @property
    def changes_data(self) -> bool:
        """A job that only reads, but verifies, first writes what it will read."""
        return self.read_share < 1 or (self.verify and not self.verify_only)

    @property
    def sizes(self) -> list[int]:
        """The block sizes in use, smallest first."""
        reads = shares(self.block_size) if self.read_share > 0 else ()
        writes = shares(self.write_block_size or self.block_size) if self.read_share < 1 else ()
        return sorted(size for size, _ in (*reads, *writes))

    @property
    def demand(self) -> Demand:
        in_flight = self.threads * (self.queue_depth or DEFAULT_DEPTH)
        return Demand(self.paths[0], self.direct, in_flight)

    def compared_with(self, others: Sequence[Self]) -> Self:
        return self.replace(compared=frozenset(job.demand for job in others))

    def anchored(self) -> Self:
        return self.replace(path=[anchor(path) for path in self.paths])

    def for_host(self, host: Host) -> Self:
        from storbench.block.hosts import own_options

        return super().for_host(host).replace(**own_options(self, host))

    def watched(self, step: Callable[["Scope"], T], scope: "Scope", only_looks: bool = False) -> T:
        from storbench.watch import watch

        where = self.paths[0] + (" or another target" if self.paths[1:] else "")
        return watch(step, scope, self.timeout, where, only_looks)

    def check(self) -> None:
        from storbench.block.preflight import check

        super().check()
        check(self)

    @classmethod
    def check_together(cls, workloads: Sequence[Self]) -> None:
        from storbench.block.preflight import check_together

        check_together(workloads)

    @classmethod
    def check_at_once(cls, jobs: Mapping[str, Self]) -> None:
        from storbench.block.clashes import check_at_once

        check_at_once(jobs)

    def prepare(self, scope: "Scope") -> Self:
        from storbench.block.layout import prepare

        return self.replace(prepared=prepare(self, scope))

    def job(self, scope: "Scope") -> "Job":
        from storbench.block.job import BlockJob

        return BlockJob(self, scope)
