"""The options of the block workload, the values that they may have, and their parsers."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, TypeAlias, cast

from storbench.base.errors import Refused
from storbench.base.options import (
    Group,
    Option,
    Sizes,
    choice,
    flag,
    parse_path,
    weights,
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
from storbench.workloads.object_sizes import GOLDEN
from storbench.workloads.workload import LARGEST, Workload

PATTERNS = (
    *("randread", "randwrite", "randrw", "read", "write", "rw"),
    *("trim", "randtrim", "trimwrite", "randtrimwrite"),
)
ENGINES = ("auto", "io_uring", "libaio", "sync", "mmap", "null")
CURSORS = ("shared", "sliced", "independent")
FILE_ORDERS = ("turns", "whole", "random")  # enum sb_file_order
DEFAULT_DEPTH = 32
MAX_DEPTH = 4096
MAX_BUFFERS = 2**30  # bytes in flight, where storbench chooses the depth
NAMED_DATA = {"zeros": b"\0", "ramp": bytes(range(256))}
IO_PRIORITIES = {  # as ioprio_set takes them
    **{f"realtime:{level}": 1 << 13 | level for level in range(8)},
    **{f"best-effort:{level}": 2 << 13 | level for level in range(8)},
    "idle": 3 << 13,
}
MAX_BLOCK_SIZE = 2**30
MAX_FILES = 2**16
SECTOR = 512

Zones: TypeAlias = tuple[tuple[float, float], ...]

parse_length = within(parse_size, 1, LARGEST)
parse_offset = within(parse_size, 0, LARGEST)
percentage = within(parse_percent, 0.0, 100.0)

_every = within(parse_count, 0, LARGEST)
_rate = within(parse_rate, 0.001, 1e9)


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
    return choice("random", "verifiable", *NAMED_DATA)(value)


def parse_stride(value: object) -> int:
    if str(value).startswith("-"):
        return -parse_length(str(value)[1:])
    return parse_offset(value)


def parse_file_size(value: object) -> int | str:
    """A range is kept as text, in bytes."""
    # A hyphen may also be a sign, or that of an exponent.
    if not (isinstance(value, str) and "-" in value[1:] and "e-" not in value.lower()):
        return parse_length(value)
    least, most = map(parse_length, value.split("-", 1))
    if least > most:
        raise Refused(f"{value!r} runs backwards; write it as 4k-64k")
    return f"{least}-{most}" if least < most else least


def size_of_file(file_size: int | str | None, index: int, unit: int) -> int:
    """Sizes from a range are spread evenly over the files, in whole units. None gives 0."""
    if not isinstance(file_size, str):
        return file_size or 0
    least, most = map(int, file_size.split("-"))
    first = max(1, math.ceil(least / unit))
    choices = max(0, most // unit - first + 1)
    place = (0.5 + index * GOLDEN) % 1
    return unit * (first + int(place * choices))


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
    io = round(sum(share for share, _ in zones), 9)
    space = round(sum(part for _, part in zones), 9)
    leaves_io_no_space = space == 100 and io < 100
    if max(io, space) > 100 or leaves_io_no_space or not all(part for _, part in zones):
        raise Refused(
            f"{io:g}% of the I/O is put in {space:g}% of the space; give each zone some space, "
            "keep both sums to 100, and leave space for any I/O that is left"
        )
    return zones


def shares(sizes: Sizes) -> tuple[tuple[int, float], ...]:
    return ((sizes, 1.0),) if isinstance(sizes, int) else sizes


@dataclass(frozen=True, repr=False, eq=False, init=False)
class BlockOptions(Workload):
    """`Block` adds what follows from them, and the rules between them."""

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
