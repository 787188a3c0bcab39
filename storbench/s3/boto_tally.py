"""What boto3's threads count, in the shape of the C engines' counters. The caller holds a lock."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from storbench.results.histogram import BUCKETS, EDGES_NS
from storbench.results.timeline import MAX_INTERVALS, TICK, Timeline

_EDGES: list[int] = EDGES_NS[:BUCKETS].tolist()


@dataclass
class _Cell:
    """One series over one interval."""

    bytes: int = 0
    errors: int = 0
    time: int = 0
    least: int = 2**63
    most: int = 0
    buckets: Counter[int] = field(default_factory=Counter)

    def absorb(self, other: "_Cell") -> None:
        self.bytes += other.bytes
        self.errors += other.errors
        self.time += other.time
        self.least = min(self.least, other.least)
        self.most = max(self.most, other.most)
        self.buckets.update(other.buckets)


class Tally:
    """One phase of a run. Its intervals merge as it grows, so memory is bounded."""

    def __init__(self) -> None:
        self.begins = 0  # nanoseconds of the monotonic clock, as all times here
        self.ops = self.bytes = self.errors = 0
        self.error_kinds: Counter[str] = Counter()
        self.user = self.system = 0.0
        self._width = round(TICK * 1e9)
        self._cells: defaultdict[tuple[str, int], _Cell] = defaultdict(_Cell)

    def record(self, series: str, now: int, ns: int, size: int) -> None:
        cell = self._cell(series, now)
        cell.bytes += size
        cell.time += ns
        cell.least, cell.most = min(cell.least, ns), max(cell.most, ns)
        cell.buckets[bisect_right(_EDGES, ns) - 1] += 1
        if series.isidentifier():
            self.ops += 1
            self.bytes += size

    def record_error(self, series: str, now: int, kind: str) -> None:
        self._cell(series, now).errors += 1
        if series.isidentifier():
            self.errors += 1
            self.error_kinds[kind] += 1

    def _cell(self, series: str, now: int) -> _Cell:
        while (interval := max(0, now - self.begins) // self._width) >= MAX_INTERVALS:
            narrow, self._cells = self._cells, defaultdict(_Cell)
            for (name, place), cell in narrow.items():
                self._cells[name, place // 2].absorb(cell)
            self._width *= 2
        return self._cells[series, interval]

    def timeline(self, names: Sequence[str], ends: int) -> Timeline:
        rows = []
        for (name, interval), cell in self._cells.items():
            first = min(cell.buckets, default=0)
            counts = np.zeros(max(cell.buckets, default=0) + 1 - first, np.int64)
            for bucket, count in cell.buckets.items():
                counts[bucket - first] = count
            sums = (cell.buckets.total(), cell.bytes, cell.errors, cell.time, cell.least, cell.most)
            rows.append((names.index(name), interval, sums, first, counts.tobytes()))
        return Timeline.from_cells(names, rows, self._width, max(0, ends - self.begins))
