"""The block options whose values have a syntax of their own."""

from collections.abc import Iterable
from typing import Any, TypeAlias, cast

from storbench.errors import Refused
from storbench.options import Sizes, choice, parse_path, weights, within
from storbench.units import parse_percent, parse_size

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
