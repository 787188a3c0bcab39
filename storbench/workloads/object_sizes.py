"""The sizes of a load's objects, and the bands in which their metrics are reported."""

import math
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from storbench.base.errors import Refused
from storbench.base.options import Sizes, weights, within
from storbench.base.units import parse_size

MAX_OBJECT_SIZE = 10_000 * 5 * 2**30
SIZE_CYCLE = 1000
MOST_EXACT_BANDS = 8
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however many are taken
_EDGES = [0, *(4**power for power in range(5, 24))]  # 1 KiB, 4 KiB and so on

ObjectSizes: TypeAlias = Sizes | str  # the text is a range in bytes, as LEAST-MOST

_parse_one = within(parse_size, 0, MAX_OBJECT_SIZE)


def parse_object_sizes(value: object) -> ObjectSizes:
    ends = isinstance(value, str) and re.fullmatch(r"([^,=-]*[^,=eE-])-([^,=-]+)", value)
    if not ends:
        sizes = weights(value, _parse_one)
        return sizes if len(sizes) > 1 else sizes[0][0]
    least, most = map(_parse_one, ends.groups())
    if not 1 <= least <= most:
        raise Refused(f"{value!r} is not a range from 1 byte or more upwards, such as 1k-10M")
    return f"{least}-{most}" if least < most else least


@lru_cache(maxsize=32)
def size_cycle(sizes: ObjectSizes) -> tuple[int, ...]:
    """Sizes in turn, so that any number of objects comes as close to the mix as it can."""
    if isinstance(sizes, int):
        return (sizes,)
    if not isinstance(sizes, str):
        return _weighted_cycle(dict(sizes))
    least, most = map(int, sizes.split("-"))
    # Each multiple of the golden ratio falls into one of the widest gaps that the others left.
    places = ((0.5 + turn * GOLDEN) % 1 for turn in range(SIZE_CYCLE))
    return tuple(round(least * (most / least) ** place) for place in places)


@lru_cache(maxsize=32)
def spread_over_prefixes(cycle: tuple[int, ...], prefixes: int) -> tuple[int, ...]:
    """Objects go to the prefixes in turn. Rotate each round, so that each gets every size."""
    rotated: list[int] = []
    for number, first in enumerate(range(0, len(cycle), prefixes)):
        sizes = cycle[first : first + prefixes]
        cut = int(number * GOLDEN % 1 * len(sizes))
        rotated += sizes[cut:] + sizes[:cut]
    return tuple(rotated)


def _weighted_cycle(shares: Mapping[int, float]) -> tuple[int, ...]:
    """A smooth weighted round-robin: each turn goes to the size that is furthest behind."""
    total = sum(shares.values())
    owed = dict.fromkeys(shares, 0.0)
    cycle = []
    for _ in range(SIZE_CYCLE):
        owed = {size: debt + shares[size] for size, debt in owed.items()}
        chosen = max(owed, key=lambda size: owed[size])
        owed[chosen] -= total
        cycle.append(chosen)
    return tuple(cycle)


def _name(size: int) -> str:
    """Exact, and without the dot or space that a metric's name can't hold."""
    for power, unit in reversed(list(enumerate(("KiB", "MiB", "GiB", "TiB"), start=1))):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{unit}"
    return f"{size}B"


def exact_bands(sizes: Collection[int]) -> dict[int, str]:
    """Each band's least size and its name."""
    return {size: _name(size) for size in sorted(sizes)} if len(sizes) > 1 else {}


def spanning_bands(least: int, most: int) -> dict[int, str]:
    """Bands that cover this range. Each ends just below four times its least size."""
    bands = {a: f"{_name(a)}-{_name(b)}" for a, b in pairwise(_EDGES) if least < b and a <= most}
    return bands if len(bands) > 1 else {}
