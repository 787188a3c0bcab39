"""The block workload's options, and the rules between them."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, cast

from storbench.base.errors import Refused
from storbench.base.options import Option, Sizes, anchor, choice, flag, parse_path, weights, within
from storbench.base.units import (
    parse_count,
    parse_duration,
    parse_number,
    parse_percent,
    parse_size,
)
from storbench.workloads.workload import LARGEST, Workload

NAMED_DATA = {"zeros": b"\0", "ramp": bytes(range(256))}
IO_PRIORITIES = {  # as ioprio_set takes them
    **{f"realtime:{level}": 1 << 13 | level for level in range(8)},
    **{f"best-effort:{level}": 2 << 13 | level for level in range(8)},
    "idle": 3 << 13,
}
MAX_BLOCK_SIZE = 2**30
MAX_FILES = 4096
SECTOR = 512

Zones: TypeAlias = tuple[tuple[float, float], ...]

percentage = within(parse_percent, 0.0, 100.0)


def parse_paths(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return parse_path(value)
    if not 1 <= len(value) <= MAX_FILES:
        raise Refused(f"{len(value):,} paths were given; give 1 to {MAX_FILES:,}")
    return tuple(map(parse_path, value)) if len(value) > 1 else parse_path(value[0])


def parse_sizes(value: object) -> Sizes:
    sizes = weights(value, within(parse_size, 1, MAX_BLOCK_SIZE))
    return sizes if len(sizes) > 1 else sizes[0][0]


def parse_data(value: object) -> str | bytes:
    if isinstance(value, bytes) and 0 < len(value) <= 2**20:
        return value
    if isinstance(value, str) and value.startswith("0x"):
        try:
            return parse_data(bytes.fromhex(value[2:]))
        except ValueError:
            raise Refused(f"{value!r} is not whole bytes in hex, such as 0xdeadbeef") from None
    return choice("random", *NAMED_DATA)(value)


def parse_nice(value: object) -> int:
    if str(value) not in map(str, range(-20, 21)):
        raise Refused(f"{value!r} is not a whole number from -20 to 20")
    return int(str(value))


def parse_zones(value: object) -> Zones:
    try:
        given = [zone.split("/") for zone in value.split(":")] if isinstance(value, str) else value
        pairs = [(share, part) for share, part in cast(Iterable[Any], given)]
    except (TypeError, ValueError):
        raise Refused(f"{value!r} is not pairs of percentages, such as 90/10:5/20") from None
    zones = tuple((percentage(share), percentage(part)) for share, part in pairs)
    io, space = (round(sum(zone[i] for zone in zones), 9) for i in (0, 1))
    if max(io, space) > 100 or space == 100 > io or not all(part for _, part in zones):
        raise Refused(
            f"{io:g}% of the I/O is put in {space:g}% of the space; give each zone some space, "
            "keep both sums to 100, and leave space for any I/O that is left"
        )
    return zones


def shares(sizes: Sizes) -> tuple[tuple[int, float], ...]:
    return ((sizes, 1.0),) if isinstance(sizes, int) else sizes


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

    A directory gets a scratch file, removed afterwards. A missing file is created and kept.
    """

    kind: ClassVar[str] = "block"

    path: Option[str | tuple[str, ...]] = Option(
        MISSING,
        parse_paths,
        "PATH",
        "One or more files, block devices or directories.",
        identity=False,
    )
    _: KW_ONLY
    pattern: Option[str] = Option(
        "randread", choice(*PATTERNS), "NAME", f"One of {', '.join(PATTERNS)}."
    )
    read_percent: Option[float | None] = Option(
        None, percentage, "N", "The percentage of reads in rw and randrw. Default: 50."
    )
    block_size: Option[Sizes] = Option(
        4096, parse_sizes, "SIZE", "The size of each I/O, or weighted sizes such as 4k=70,64k=30."
    )
    write_block_size: Option[Sizes | None] = Option(
        None, parse_sizes, "SIZE", "The size of each write, if it differs from that of reads."
    )
    queue_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "I/Os in flight per thread. Default: 32, or 1 on the sync engine.",
    )
    refill_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "Let the queue drain to this depth before refilling it. Default: keep it full.",
    )
    size: Option[int | None] = Option(
        None,
        _size,
        "SIZE",
        "The length of the range to use in each target. Default: the whole target, or 1G for a "
        "new file.",
    )
    direct: Option[bool] = Option(True, flag, "", "Bypass the page cache with O_DIRECT.")
    engine: Option[str] = Option(
        "auto", choice(*ENGINES), "NAME", f"One of {', '.join(ENGINES)}; null does no I/O."
    )
    destroy_data: Option[bool] = Option(
        False,
        flag,
        "",
        "Allow writes to a device, or to a file that storbench did not create.",
        identity=False,
    )
    fsync: Option[int] = Option(0, _every, "N", "Call fsync after every N writes of each thread.")
    fdatasync: Option[int] = Option(
        0, _every, "N", "Call fdatasync after every N writes of each thread."
    )
    end_fsync: Option[bool] = Option(
        False, flag, "", "Call fsync at the end of the run, and count its time."
    )
    write_through: Option[str | None] = Option(
        None, choice("sync", "dsync"), "sync|dsync", "Open the target with O_SYNC or O_DSYNC."
    )
    think_time: Option[float] = Option(
        0.0,
        within(parse_duration, 0.0, 86400.0),
        "TIME",
        "Pause each thread for this long after each burst of I/Os completes.",
    )
    burst: Option[int] = Option(
        1, within(parse_count, 1, LARGEST), "N", "The number of I/Os between pauses."
    )
    offset: Option[int] = Option(0, _offset, "SIZE", "The byte offset at which the range starts.")
    offset_increment: Option[int] = Option(
        0,
        _offset,
        "SIZE",
        "Give each thread its own range, starting this far after the previous thread's.",
    )
    files: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_FILES),
        "N",
        "Spread the I/O over this many files: PATH.0, PATH.1 and so on, or scratch files in a "
        "directory.",
    )
    file_per_thread: Option[bool] = Option(
        False,
        flag,
        "",
        "Give each thread its own files: one each, or an equal share if there are more.",
    )
    file_order: Option[str] = Option(
        "turns",
        choice(*FILE_ORDERS),
        "NAME",
        "When a thread moves to its next file. turns: after each I/O. whole: after each pass. "
        "random: it picks a file for each I/O.",
    )
    file_size: Option[int | None] = Option(
        None, _size, "SIZE", "Make each file at least this large, even if the range is smaller."
    )
    cursor: Option[str | None] = Option(
        None,
        choice(*CURSORS),
        "NAME",
        "How threads divide the range. shared: all take offsets from one sequence. sliced: each "
        "gets its own part. independent: each covers the whole range. Default: shared for random "
        "I/O, otherwise sliced.",
    )
    start_increment: Option[int] = Option(
        0,
        _offset,
        "SIZE",
        "With independent cursors, start each thread this far after the previous one.",
    )
    stride: Option[int | None] = Option(
        None, _size, "SIZE", "The distance between sequential offsets. Default: the block size."
    )
    split_cursors: Option[bool] = Option(
        False, flag, "", "Keep separate sequential positions for reads and writes."
    )
    repeats: Option[bool] = Option(
        False,
        flag,
        "",
        "Let a random offset recur within a pass. Without this, each block is used once per pass.",
    )
    align: Option[int | None] = Option(
        None, _size, "SIZE", "Align random offsets to this size. Default: the smallest block size."
    )
    random_percent: Option[float | None] = Option(
        None,
        percentage,
        "N",
        "The percentage of a random pattern's I/Os that seek. The others follow the previous I/O.",
    )
    write_random_percent: Option[float | None] = Option(
        None,
        percentage,
        "N",
        "The percentage of writes that seek, if it differs from that of reads.",
    )
    zipf: Option[float | None] = Option(
        None,
        within(parse_number, 0.01, 20.0),
        "N",
        "Draw random offsets from a Zipf distribution with this exponent.",
    )
    zones: Option[Zones | None] = Option(
        None,
        parse_zones,
        "LIST",
        "Concentrate random I/O in zones. 90/10:5/20 sends 90% of the I/O to the first 10% of the "
        "range, 5% to the next 20%, and what remains to the remainder.",
    )
    data: Option[str | bytes] = Option(
        "random", parse_data, "KIND", "What to write: random, zeros, ramp (bytes 0-255) or 0xHEX."
    )
    compress_percent: Option[float] = Option(
        0.0,
        percentage,
        "N",
        "Fill this percentage of each sector with zeros, so that random data compresses.",
    )
    verify_backlog: Option[int] = Option(
        0,
        _every,
        "N",
        "In a write-only job with verification, read the data back after every N writes.",
    )
    verify_only: Option[bool] = Option(
        False,
        flag,
        "",
        "In a read-only job with verification, check the data that is already there instead of "
        "writing it first.",
    )
    layout: Option[str] = Option(
        "write",
        choice("write", "allocate", "none"),
        "HOW",
        "How to prepare the file of a write-only job: write it in full, only allocate it, or none.",
    )
    layout_only: Option[bool] = Option(
        False, flag, "", "Create the files and exit without measuring."
    )
    unlink: Option[bool] = Option(
        False, flag, "", "Delete the files after the run.", identity=False
    )
    make_folders: Option[bool] = Option(
        False, flag, "", "Create any missing parent directories of a new file.", identity=False
    )
    cache_hint: Option[str | None] = Option(
        None,
        choice("none", "random", "sequential"),
        "NAME",
        "The access pattern to declare to the page cache: none, random or sequential. Default: "
        "the job's own pattern.",
    )
    drop_cache: Option[bool] = Option(
        True, flag, "", "Drop the target's clean pages from the page cache before each run."
    )
    nice: Option[int] = Option(
        0, parse_nice, "N", "Add this to the nice value of the worker threads."
    )
    io_priority: Option[str | None] = Option(
        None,
        choice(*IO_PRIORITIES),
        "CLASS",
        "The I/O priority, as for ionice: idle, best-effort:N or realtime:N, with N from 0 "
        "(highest) to 7.",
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
    def has_io_limit(self) -> bool:
        return self.layout_only or super().has_io_limit

    @property
    def is_random(self) -> bool:
        return self.pattern.startswith("rand")

    @property
    def mix(self) -> dict[str, float]:
        """Each operation's share of the I/Os, if it has any."""
        percent = 100 if self.pattern.endswith("read") else 0.0
        if self.pattern.endswith("rw"):
            percent = 50 if self.read_percent is None else self.read_percent
        shares = {"read": percent / 100, "write": 1 - percent / 100}
        return {op: share for op, share in shares.items() if share}

    @property
    def reads(self) -> bool:
        return "read" in self.mix

    @property
    def writes(self) -> bool:
        return "write" in self.mix

    @property
    def uses_storage(self) -> bool:
        return self.engine != "null"

    @property
    def changes_data(self) -> bool:
        """A job that only reads, but verifies, first writes what it will read."""
        return self.writes or (self.verify and not self.verify_only)

    @property
    def sizes(self) -> list[int]:
        """The block sizes in use, smallest first."""
        reads = shares(self.block_size) if self.reads else ()
        writes = shares(self.write_block_size or self.block_size) if self.writes else ()
        return sorted(size for size, _ in (*reads, *writes))

    @property
    def demand(self) -> Demand:
        in_flight = self.threads * (self.queue_depth or DEFAULT_DEPTH)
        return Demand(self.paths[0], self.direct, in_flight)

    def compared_with(self, others: Sequence[Self]) -> Self:
        return self.replace(compared=frozenset(job.demand for job in others))

    def anchored(self) -> Self:
        return super().anchored().replace(path=[anchor(path) for path in self.paths])


Rules: TypeAlias = list[tuple[object, str]]  # true if broken, and what to say then
_RANDOM_ONLY = ("repeats", "align", "zipf", "zones")


def check_rules(job: Block) -> None:
    for broken, message in (*_of_operations(job), *_of_offsets(job), *_of_verifying(job)):
        if broken:
            raise Refused(message)


def _is_partly_random(job: Block) -> bool:
    return (job.random_percent, job.write_random_percent) != (None, None)


def _of_operations(job: Block) -> Rules:
    return [
        (
            job.read_percent is not None and not job.pattern.endswith("rw"),
            f"read_percent needs a mixed pattern, not {job.pattern}; use rw or randrw",
        ),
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
        (job.fsync and job.fdatasync, "give `fsync` or `fdatasync`, not both"),
        (
            (job.fsync or job.fdatasync or job.end_fsync) and job.pattern.endswith("read"),
            f"syncs are issued after writes, and {job.pattern} has none; use a pattern that writes",
        ),
        (
            job.engine == "sync" and (job.queue_depth or 1) > 1,
            "the sync engine has one I/O in flight; use more `threads`, or another engine",
        ),
        (
            job.compress_percent and job.data != "random",
            "compress_percent applies only to random data; leave out `data`",
        ),
        (
            job.files and not isinstance(job.path, str),
            "`files` derives its names from one path; give it or several paths, not both",
        ),
    ]


def _of_offsets(job: Block) -> Rules:
    return [
        (
            not job.is_random
            and (_is_partly_random(job) or any(getattr(job, n) for n in _RANDOM_ONLY)),
            "`repeats`, `align`, `zipf`, `zones` and random_percent need a random pattern, not "
            f"{job.pattern}; use rand{job.pattern}",
        ),
        (
            job.is_random
            and not _is_partly_random(job)
            and (job.stride or job.start_increment or job.split_cursors),
            "`stride`, start_increment and split_cursors apply to sequential I/O, and "
            f"{job.pattern} has none; use {job.pattern[4:]}",
        ),
        (job.zipf and job.zones, "`zipf` and `zones` both skew the offsets; give only one"),
        (
            job.start_increment and job.cursor != "independent",
            "start_increment needs cursor='independent'",
        ),
    ]


def _of_verifying(job: Block) -> Rules:
    shaped = any(getattr(job, name) for name in (*_RANDOM_ONLY, "stride", "start_increment"))
    return [
        (
            job.verify and (shaped or _is_partly_random(job) or job.cursor not in (None, "sliced")),
            "`verify` covers each thread's blocks in a fixed order; leave out `cursor`, "
            "`repeats`, `align`, `zipf`, `zones`, `stride` and random_percent",
        ),
        (
            job.verify and (len(set(job.sizes)) > 1 or job.sizes[0] % SECTOR),
            f"`verify` needs one block size, a multiple of {SECTOR}",
        ),
        (
            job.verify and job.compress_percent,
            "`verify` writes its own data, or a pattern; leave out compress_percent",
        ),
        (
            job.verify_backlog and (not job.verify or job.reads or job.rate or job.max_rate),
            "verify_backlog needs `verify`, a pattern that only writes, and no `rate`",
        ),
        (
            job.verify_backlog and job.ops and (job.files or len(job.paths) > 1),
            "verify_backlog can't divide `ops` among files; give total_bytes",
        ),
        (
            job.verify_only and (not job.verify or job.writes or job.data == "random"),
            "verify_only needs `verify`, a pattern that only reads, and the `data` to expect; "
            "sb.verify checks what a run wrote without data",
        ),
        (
            job.verify and not job.uses_storage,
            "the null engine stores nothing to verify; use another engine",
        ),
    ]
