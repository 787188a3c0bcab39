"""Sizes, times and hosts as warp writes them."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path

from storbench.base.errors import Refused
from storbench.base.inputs import read_limited
from storbench.base.options import items
from storbench.base.units import parse_count, parse_duration
from storbench.workloads.address import MAX_ENDPOINTS

_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TIME = _NUMBER + "(?:ns|us|\N{MICRO SIGN}s|ms|s|m|h)"
_DOUBLINGS = 8  # that random sizes span, below the largest
_SMALLEST_RANDOM = 128
_SIZES_PER_BUCKET = 16


def size(text: str) -> int:
    """KiB and Ki are binary; KB and K are decimal."""
    match = re.fullmatch(rf"(?i)\s*({_NUMBER})\s*(?:([kmgtp])(i?))?b?\s*", text, re.ASCII)
    if not match:
        raise Refused(f"{text!r} is not a size, such as 10MiB or 1KB")
    power = "kmgtp".index(match[2].lower()) + 1 if match[2] else 0
    return int(Fraction(match[1]) * (1024 if match[3] else 1000) ** power)


def duration(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_TIME})+", text):
        raise Refused(f"{text!r} is not a time with a unit, such as 90s or 1m30s")
    return sum(map(parse_duration, re.findall(_TIME, text)))


def object_sizes(text: str, is_random: bool) -> object:
    """As object_size takes them."""
    if ":" in text:
        return _bucketed_sizes(text)
    *least, most = map(size, text.split(",", 1))
    if least and not is_random:
        raise Refused("two sizes are the ends of a range; add --obj.randsize")
    if not is_random:
        return most
    start = least[0] if least else min(most, max(_SMALLEST_RANDOM, most >> _DOUBLINGS))
    return f"{max(start, 1)}-{most}"


def _bucketed_sizes(text: str) -> list[tuple[int, int]]:
    """Each bucket is an upper bound and a weight, and its sizes are spread evenly."""
    pairs = [bucket.partition(":") for bucket in text.split(",")]
    buckets = sorted((size(bound), parse_count(weight)) for bound, _, weight in pairs)
    return [
        (round(low + (high - low) * (step + 0.5) / _SIZES_PER_BUCKET), weight)
        for (low, _), (high, weight) in pairwise([(0, 0), *buckets])
        for step in range(_SIZES_PER_BUCKET)
    ]


def hosts(text: str) -> list[str]:
    if "://" in text:
        raise Refused("give HOST:PORT without a scheme, and --tls for https")
    named = (host for item in items(text) for line in _lines(item) for host in _expanded(line))
    found = list(islice(named, MAX_ENDPOINTS + 1))
    if not 1 <= len(found) <= MAX_ENDPOINTS:
        raise Refused(f"give 1 to {MAX_ENDPOINTS} hosts")
    return found


def _lines(item: str) -> list[str]:
    if not item.startswith("file:"):
        return [item]
    data = read_limited(Path(item.removeprefix("file:")), 2**20, "a list of hosts")
    return data.decode("utf-8-sig", "replace").split()


def _expanded(host: str) -> Iterator[str]:
    """{1...4} stands for each number, and {01...12} keeps its zeros."""
    if not (match := re.search(r"\{(\d{1,9})\.\.\.(\d{1,9})\}", host)):
        if "{" in host:
            raise Refused("write a range with three dots, as in node{1...4}:9000")
        yield host
        return
    if int(match[1]) > int(match[2]):
        raise Refused(f"the range {match[0]} runs backwards")
    for number in range(int(match[1]), int(match[2]) + 1):
        text = str(number).zfill(len(match[1]))
        yield from _expanded(host[: match.start()] + text + host[match.end() :])
