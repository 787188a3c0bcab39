"""One series, such as reads, interval by interval. Every figure is worked out from these."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from storbench.results.histogram import BUCKETS, Floats, Ints, Latency


@dataclass(frozen=True, eq=False)
class Series:
    # One entry an interval. Times are nanoseconds; `least` is infinite where nothing was timed.
    ops: Ints
    bytes: Ints
    errors: Ints
    time: Floats
    least: Floats
    most: Floats
    # The histograms, sparse: a key is interval * BUCKETS + bucket, and keys ascend.
    keys: Ints
    counts: Ints

    @classmethod
    def gather(cls, parts: Iterable[tuple[Self, Ints]], intervals: int) -> Self:
        """The sum of tracks, each with the new place of each of its intervals, or -1 to drop it."""
        ops, moved, errors = np.zeros((3, intervals), np.int64)
        time, most = np.zeros((2, intervals))
        least = np.full(intervals, np.inf)
        histograms = np.zeros((intervals + 1) * BUCKETS, np.int64)  # the last takes what is dropped
        for track, places in parts:
            kept = places >= 0
            np.add.at(ops, places[kept], track.ops[kept])
            np.add.at(moved, places[kept], track.bytes[kept])
            np.add.at(errors, places[kept], track.errors[kept])
            np.add.at(time, places[kept], track.time[kept])
            np.minimum.at(least, places[kept], track.least[kept])
            np.maximum.at(most, places[kept], track.most[kept])
            keys = track._moved_keys(np.where(kept, places, intervals))
            # Without the view, an array that was unpickled takes NumPy's slow path.
            np.add.at(histograms, keys, track.counts.view(np.int64))
        keys = np.flatnonzero(histograms[:-BUCKETS] != 0)
        return cls(ops, moved, errors, time, least, most, keys, histograms[keys])

    def _moved_keys(self, places: Ints) -> Ints:
        firsts = np.arange(len(places) + 1) * BUCKETS
        keys = np.repeat(places * BUCKETS - firsts[:-1], np.diff(self.keys.searchsorted(firsts)))
        keys += self.keys
        return keys

    @classmethod
    def from_cells(cls, cells: Sequence[tuple[int, Sequence[int], int, Ints]]) -> Self:
        """From rows of interval, (ops, bytes, errors, time, least, most), first bucket, counts.

        The track has one interval a row, to be put in place by `gather`.
        """
        ops, moved, errors = np.array([cell[1][:3] for cell in cells], np.int64).T
        time, least, most = np.array([cell[1][3:] for cell in cells], np.float64).T
        keys, counts = [], []
        for row, (_, _, first, dense) in enumerate(cells):
            used = np.flatnonzero(dense)
            keys.append(row * BUCKETS + first + used)
            counts.append(dense[used])
        least = np.where(ops > 0, least, np.inf)
        return cls(ops, moved, errors, time, least, most, *_summed(keys, counts))

    def latency(self, interval: int | None = None) -> Latency:
        """Of one interval, or of them all."""
        span, rows = slice(None), slice(None)
        if interval is not None:
            span = slice(interval, interval + 1)
            rows = slice(*np.searchsorted(self.keys, np.array([interval, interval + 1]) * BUCKETS))
        buckets, counts = _summed([self.keys[rows] % BUCKETS], [self.counts[rows]])
        if not len(counts):
            return Latency(buckets, counts, math.nan, math.nan, math.nan)
        least, most = self.least[span].min(), self.most[span].max()
        mean = self.time[span].sum() / counts.sum()
        return Latency(buckets, counts, float(least) / 1e9, float(mean) / 1e9, float(most) / 1e9)


def _summed(keys: list[Ints], counts: list[Ints]) -> tuple[Ints, Ints]:
    unique, places = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.zeros(len(unique), np.int64)
    np.add.at(sums, places, np.concatenate(counts))
    return unique, sums
