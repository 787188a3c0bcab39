"""The block workload's options, and the rules between them that need no look at the target."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, cast

from storbench.errors import Refused
from storbench.options import Option, choice, flag, text, weights, within
from storbench.units import parse_count, parse_duration, parse_number, parse_percent, parse_size
from storbench.workload import LARGEST, Host, Workload

if TYPE_CHECKING:
    from storbench.job import Job, Scope

PATTERNS = ("randread", "randwrite", "randrw", "read", "write", "rw")
ENGINES = ("auto", "io_uring", "libaio", "sync", "null")
CURSORS = ("shared", "sliced", "independent")
FILE_ORDERS = ("turns", "whole", "random")  # enum sb_file_order
NAMED_DATA = {"zeros": b"\0", "ramp": bytes(range(256))}
MAX_DEPTH = 4096
MAX_BLOCK_SIZE = 2**30
MAX_FILES = 4096
SECTOR = 512

Sizes: TypeAlias = int | tuple[tuple[int, float], ...]
Zones: TypeAlias = tuple[tuple[float, float], ...]

_size = within(parse_size, 1, LARGEST)
_offset = within(parse_size, 0, LARGEST)
_percent = within(parse_percent, 0.0, 100.0)
_every = within(parse_count, 0, LARGEST)


def _path(value: object) -> str:
    return text(os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else value)


def _paths(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return _path(value)
    if not 1 <= len(value) <= MAX_FILES:
        raise Refused(f"{len(value):,} paths were given; give 1 to {MAX_FILES:,}")
    return tuple(map(_path, value)) if len(value) > 1 else _path(value[0])


def _sizes(value: object) -> Sizes:
    sizes = weights(value, within(parse_size, 1, MAX_BLOCK_SIZE))
    return sizes if len(sizes) > 1 else sizes[0][0]


def _data(value: object) -> str | bytes:
    if isinstance(value, bytes) and 0 < len(value) <= 2**20:
        return value
    if isinstance(value, str) and value.startswith("0x"):
        try:
            return _data(bytes.fromhex(value[2:]))
        except ValueError:
            raise Refused(f"{value!r} is not whole bytes in hex, such as 0xdeadbeef") from None
    return choice("random", *NAMED_DATA)(value)


def _zones(value: object) -> Zones:
    try:
        given = [zone.split("/") for zone in value.split(":")] if isinstance(value, str) else value
        pairs = [(share, part) for share, part in cast(Iterable[Any], given)]
    except (TypeError, ValueError):
        raise Refused(f"{value!r} is not pairs of percentages, such as 90/10:5/20") from None
    zones = tuple((_percent(share), _percent(part)) for share, part in pairs)
    io, space = (round(sum(zone[i] for zone in zones), 9) for i in (0, 1))
    if max(io, space) > 100 or space == 100 > io or not all(part for _, part in zones):
        raise Refused(
            f"{io:g}% of the I/O is put in {space:g}% of the space; give each zone some space, "
            "keep both sums to 100, and leave space for any I/O that is left"
        )
    return zones


def shares(sizes: Sizes) -> tuple[tuple[int, float], ...]:
    return ((sizes, 1.0),) if isinstance(sizes, int) else sizes


@dataclass(frozen=True, repr=False)
class Block(Workload):
    """I/O on files or block devices.

    A folder as `path` gets a scratch file, removed afterwards. A missing file is created and kept.
    """

    kind: ClassVar[str] = "block"

    path: Option[str | tuple[str, ...]] = Option(
        MISSING, _paths, "PATH", "A file, device or folder, or several.", identity=False
    )
    _: KW_ONLY
    pattern: Option[str] = Option(
        "randread", choice(*PATTERNS), "NAME", f"One of {', '.join(PATTERNS)}."
    )
    read_percent: Option[float | None] = Option(
        None, _percent, "N", "The share of reads in rw and randrw. Default: 50."
    )
    block_size: Option[Sizes] = Option(
        4096, _sizes, "SIZE", "The size of an I/O, or weighted sizes such as 4k=70,64k=30."
    )
    write_block_size: Option[Sizes | None] = Option(
        None, _sizes, "SIZE", "The same for writes, if theirs differs."
    )
    queue_depth: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_DEPTH),
        "N",
        "I/Os in flight for each thread. Default: 32, or 1 on the sync engine.",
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
        None, _percent, "N", "The share of a random pattern that jumps; the rest goes straight on."
    )
    write_random_percent: Option[float | None] = Option(
        None, _percent, "N", "The same for writes, if theirs differs."
    )
    zipf: Option[float | None] = Option(
        None, within(parse_number, 0.01, 20.0), "N", "Skew random offsets, with this exponent."
    )
    zones: Option[Zones | None] = Option(
        None,
        _zones,
        "LIST",
        "Skew random offsets by place: 90/10:5/20 puts 90% in the first 10%, 5% in the next 20%, "
        "and the rest in the rest.",
    )
    data: Option[str | bytes] = Option(
        "random", _data, "KIND", "What to write: random, zeros, ramp (bytes 0-255) or 0xHEX."
    )
    compress_percent: Option[float] = Option(
        0.0, _percent, "N", "Make this share of each sector of random data zeros."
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
    drop_cache: Option[bool] = Option(
        True, flag, "", "Drop the target's clean pages from the page cache before each run."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for broken, message in self._rules():
            if broken:
                raise Refused(message)

    def _rules(self) -> list[tuple[object, str]]:
        random_only = ("repeats", "align", "zipf", "zones")
        partly_random = (self.random_percent, self.write_random_percent) != (None, None)
        shaped = any(getattr(self, name) for name in (*random_only, "stride", "start_increment"))
        return [
            (
                self.read_percent is not None and not self.pattern.endswith("rw"),
                f"read_percent needs a mixed pattern, not {self.pattern}; use rw or randrw",
            ),
            (
                not self.is_random
                and (partly_random or any(getattr(self, n) for n in random_only)),
                "repeats, align, zipf, zones and random_percent need a random pattern, "
                f"not {self.pattern}; use rand{self.pattern}",
            ),
            (
                self.is_random
                and not partly_random
                and (self.stride or self.start_increment or self.split_cursors),
                "stride, start_increment and split_cursors shape sequential I/O, and "
                f"{self.pattern} has none; use {self.pattern[4:]}",
            ),
            (self.zipf and self.zones, "zipf and zones both skew the offsets; give only one"),
            (
                self.burst > 1 and not self.think_time,
                "burst needs a pause to end it; give think_time",
            ),
            (
                self.think_time and self.rate,
                "rate is a schedule, which has no think_time; use max_rate",
            ),
            (self.fsync and self.fdatasync, "give fsync or fdatasync, not both"),
            (
                (self.fsync or self.fdatasync or self.end_fsync) and self.pattern.endswith("read"),
                f"syncs follow writes, and {self.pattern} has none; use a pattern that writes",
            ),
            (
                self.engine == "sync" and (self.queue_depth or 1) > 1,
                "the sync engine has one I/O in flight; use more threads, or another engine",
            ),
            (
                self.compress_percent and self.data != "random",
                "compress_percent thins out random data; leave data as it is",
            ),
            (
                self.start_increment and self.cursor != "independent",
                "start_increment needs cursor='independent'",
            ),
            (
                self.files and not isinstance(self.path, str),
                "files numbers one path; give files or several paths, not both",
            ),
            (
                self.verify and (shaped or partly_random or self.cursor not in (None, "sliced")),
                "verify walks each thread's own blocks whole; leave out cursor, repeats, align, "
                "zipf, zones, stride and random_percent",
            ),
            (
                self.verify and (len(set(self.sizes)) > 1 or self.sizes[0] % SECTOR),
                f"verify needs one block size, a multiple of {SECTOR}",
            ),
            (
                self.verify and (self.data != "random" or self.compress_percent),
                "verify writes its own data; leave out data and compress_percent",
            ),
            (
                self.verify and self.engine == "null",
                "the null engine stores nothing to verify; use another engine",
            ),
        ]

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
        return self.read_share < 1 or bool(self.verify)

    @property
    def sizes(self) -> list[int]:
        """The block sizes in use, smallest first."""
        reads = shares(self.block_size) if self.read_share > 0 else ()
        writes = shares(self.write_block_size or self.block_size) if self.read_share < 1 else ()
        return sorted(size for size, _ in (*reads, *writes))

    def for_host(self, host: Host) -> Self:
        from storbench.block.hosts import own_options

        return super().for_host(host).replace(**own_options(self, host))

    def check(self) -> None:
        from storbench.block.admission import check

        super().check()
        check(self)

    @classmethod
    def check_together(cls, workloads: Sequence[Self]) -> None:
        from storbench.block.admission import check_together

        check_together(workloads)

    def prepare(self, scope: "Scope") -> Self:
        from storbench.block.layout import prepare

        return self.replace(prepared=prepare(self, scope))

    def job(self, scope: "Scope") -> "Job":
        from storbench.block.job import BlockJob

        return BlockJob(self, scope)
