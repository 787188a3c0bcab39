"""The values that a block workload's options may have, and their parsers."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, cast

from storbench.base.errors import Refused
from storbench.base.options import (
    Sizes,
    choice,
    parse_path,
    weights,
    within,
)
from storbench.base.units import (
    parse_percent,
    parse_size,
)
from storbench.workloads.object_sizes import GOLDEN
from storbench.workloads.workload import LARGEST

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
