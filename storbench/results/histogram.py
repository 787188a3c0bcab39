"""Latency figures from the log-linear buckets of csrc/core/histogram.h."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from storbench.base.errors import Refused
from storbench.base.units import format_duration

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

_BUCKET_BITS = 7
_LATENCY_BITS = 42
BUCKETS = (_LATENCY_BITS - _BUCKET_BITS + 1) << _BUCKET_BITS

_indexes = np.arange(BUCKETS + 1, dtype=np.int64)
_shifts = np.maximum((_indexes >> _BUCKET_BITS) - 1, 0)
EDGES_NS: Ints = (_indexes - _shifts * 2**_BUCKET_BITS) * 2**_shifts
MIDPOINTS: Floats = (EDGES_NS[:-1] + EDGES_NS[1:] - 1) / 2e9


def bucket_of(nanoseconds: Ints) -> Ints:
    return np.minimum(np.searchsorted(EDGES_NS, nanoseconds, side="right") - 1, BUCKETS - 1)


@dataclass(frozen=True, eq=False, repr=False)
class Latency:
    """Seconds; NaN where nothing was timed. Any percentile is an attribute: `p50`, `p99_9`.

    The minimum, mean and maximum are exact, and the rest within 0.4%.
    """

    buckets: Ints  # ascending
    counts: Ints
    min: float
    mean: float
    max: float
    reported: Mapping[str, float] = field(default_factory=dict)  # by another tool, as in "p99"

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def stddev(self) -> float:
        if not self.count or "stddev" in self.reported:
            return self.reported.get("stddev", math.nan)
        values = np.clip(MIDPOINTS[self.buckets], self.min, self.max)
        return math.sqrt(np.average((values - self.mean) ** 2, weights=self.counts))

    def percentile(self, percent: float) -> float:
        """The least latency that this share of operations did not exceed."""
        if not 0 <= percent <= 100:
            raise Refused(f"percentile {percent!r} is out of range; use 0 to 100")
        name = {0.0: "min", 100.0: "max"}.get(percent, f"p{percent:.12g}")
        if not self.count or name in self.reported:
            return self.reported.get(name, math.nan)
        # Rounded first, since 99.9 / 100 * 1000 is a hair over 999 in binary.
        rank = math.ceil(round(percent / 100 * self.count, 6))
        if rank >= self.count:
            return self.max
        if rank <= 1:
            return self.min
        middle = MIDPOINTS[self.buckets[np.searchsorted(np.cumsum(self.counts), rank)]]
        return float(np.clip(middle, self.min, self.max))

    def __getattr__(self, name: str) -> float:
        if not re.fullmatch(r"p(100|\d\d?([._]\d+)?)", name):
            raise AttributeError(f"no latency metric is called {name}; try mean, p99 or p99_9")
        return self.percentile(float(name[1:].replace("_", ".")))

    def __repr__(self) -> str:
        names = ("min", "p50", "mean", "p99", "max")
        figures = (f"{name} {format_duration(getattr(self, name))}" for name in names)
        return f"<Latency {', '.join(figures)}>"
