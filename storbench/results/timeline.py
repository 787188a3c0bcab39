"""A run over time: the tracks of all its series, on one set of intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from storbench.results.histogram import Floats, Ints
from storbench.results.track import Track

TICK = 0.125  # the narrowest interval, as in csrc/core/recorder.h
MAX_INTERVALS = 256


def is_counted(series: str) -> bool:
    """Syncs, and timings such as `get.ttfb`, have their own figures and stay out of the total."""
    return series.isidentifier() and series != "sync"


def even_edges(seconds: float, width: float) -> Floats:
    """A sliver left at the end joins the interval before it: alone, its rate would be noise."""
    count = max(1, math.floor(seconds / width + 0.5))
    return np.append(np.arange(count) * width, seconds)


@dataclass(frozen=True)
class Window:
    """The part of a run that its rates are taken from, with what each series did in it."""

    seconds: float
    ops: Mapping[str, float]
    bytes: Mapping[str, float]

    @classmethod
    def added(cls, parts: Sequence["Window"], seconds: float) -> Self:
        names = dict.fromkeys(name for part in parts for name in part.ops)
        return cls(
            seconds,
            {name: sum(part.ops.get(name, 0) for part in parts) for name in names},
            {name: sum(part.bytes.get(name, 0) for part in parts) for name in names},
        )


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Arrays with one entry an interval, for the total or, as `timeline["read"]`, for one series.

    An operation belongs to the interval in which it completed.
    """

    edges: Floats = field(default_factory=lambda: np.zeros(2))  # seconds from the start
    series: Mapping[str, Track] = field(default_factory=dict)
    only: str | None = None
    window: Window | None = None  # of several hosts: while all of them ran

    @classmethod
    def from_cells(
        cls,
        names: Sequence[str],
        cells: Sequence[tuple[int, int, Sequence[int], int, bytes]],
        interval_ns: int,
        elapsed_ns: int,
    ) -> Self:
        """From an engine's snapshot."""
        edges = even_edges(elapsed_ns / 1e9, interval_ns / 1e9)
        series = {}
        for index, name in enumerate(names):
            rows = [
                (interval, sums, first, np.frombuffer(counts, np.int64))
                for owner, interval, sums, first, counts in cells
                if owner == index
            ]
            if rows:
                places = np.minimum([row[0] for row in rows], len(edges) - 2)
                series[name] = Track.gather([(Track.from_cells(rows), places)], len(edges) - 1)
        return cls(edges, series)

    @classmethod
    def overlay(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        """The sum of timelines that ran at once, each with its start in seconds."""
        seconds = max(start + part.seconds for start, part in parts)
        width = max([TICK, *(part.edges[1] for _, part in parts if len(part) > 1)])
        while seconds / width > MAX_INTERVALS:
            width *= 2
        edges = even_edges(seconds, width)
        whole = cls._gather(
            [(part, _places(edges, start + part.times)) for start, part in parts], edges
        )
        if not any(part.window for _, part in parts):
            return whole
        rated = max(start + part.rated.seconds for start, part in parts)
        return replace(whole, window=Window.added([part.rated for _, part in parts], rated))

    @classmethod
    def chain(cls, parts: Sequence[Self]) -> Self:
        """Timelines one after another, without the pauses between them."""
        edges = np.append(0, np.cumsum(np.concatenate([part.widths for part in parts])))
        group = math.ceil((len(edges) - 1) / (2 * MAX_INTERVALS))
        firsts = np.cumsum([0, *map(len, parts)])
        placed = [
            (part, (first + np.arange(len(part))) // group)
            for part, first in zip(parts, firsts, strict=False)
        ]
        whole = cls._gather(placed, np.append(edges[:-1:group], edges[-1]))
        if not any(part.window for part in parts):
            return whole
        rated = [part.rated for part in parts]
        return replace(whole, window=Window.added(rated, sum(part.seconds for part in rated)))

    @classmethod
    def _gather(cls, parts: Sequence[tuple[Self, Ints]], edges: Floats) -> Self:
        names = dict.fromkeys(name for part, _ in parts for name in part.series)
        series = {
            name: Track.gather(
                ((part.series[name], places) for part, places in parts if name in part.series),
                len(edges) - 1,
            )
            for name in names
        }
        return cls(edges, series)

    def cut(self, first: int, end: int) -> Self:
        """The intervals from `first` up to `end`, with time counted from the first."""
        places = np.arange(len(self)) - first
        places[end:] = -1
        return self._gather([(self, places)], self.edges[first : end + 1] - self.edges[first])

    def coarsened(self, most: int) -> Self:
        """The same figures, in at most this many intervals."""
        group = math.ceil(len(self) / most)
        edges = np.append(self.edges[:-1:group], self.seconds)
        whole = self._gather([(self, np.arange(len(self)) // group)], edges)
        return replace(whole, window=self.window)

    @property
    def rated(self) -> Window:
        return self.window or Window(
            self.seconds,
            {name: float(track.ops.sum()) for name, track in self.series.items()},
            {name: float(track.bytes.sum()) for name, track in self.series.items()},
        )

    def mean_rates(self) -> tuple[float, float]:
        """Operations and bytes a second."""
        rated = self.rated
        names = [n for n in rated.ops if (n == self.only if self.only else is_counted(n))]
        if not rated.seconds:
            return 0.0, 0.0
        ops, moved = (sum(amounts[name] for name in names) for amounts in (rated.ops, rated.bytes))
        return ops / rated.seconds, moved / rated.seconds

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, name: str) -> Self:
        if name not in self.series:
            raise KeyError(f"no {name} ran; this result has {', '.join(self.series) or 'nothing'}")
        return replace(self, only=name)

    def __repr__(self) -> str:
        return f"<Timeline of {len(self)} intervals over {self.seconds:.3g} s>"

    @cached_property
    def track(self) -> Track:
        if self.only:
            return self.series[self.only]
        places = np.arange(len(self))
        counted = ((track, places) for name, track in self.series.items() if is_counted(name))
        total = Track.gather(counted, len(self))
        # A sync is no operation of the total, but one that fails is an error like any other.
        if "sync" in self.series:
            total = replace(total, errors=total.errors + self.series["sync"].errors)
        return total

    @property
    def seconds(self) -> float:
        return float(self.edges[-1])

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges)

    @property
    def times(self) -> Floats:
        """The middle of each interval."""
        return self.edges[:-1] + self.widths / 2

    @property
    def ops(self) -> Ints:
        return self.track.ops

    @property
    def bytes(self) -> Ints:
        return self.track.bytes

    @property
    def errors(self) -> Ints:
        return self.track.errors

    @property
    def iops(self) -> Floats:
        return self._per_second(self.ops)

    @property
    def throughput(self) -> Floats:
        return self._per_second(self.bytes)

    def percentile(self, percent: float) -> Floats:
        """Latency in seconds; NaN for an interval in which nothing completed."""
        return np.array([self.track.latency(i).percentile(percent) for i in range(len(self))])

    def _per_second(self, amounts: Ints) -> Floats:
        rates: Floats = amounts / np.where(self.widths > 0, self.widths, np.inf)
        return rates


def _places(edges: Floats, times: Floats) -> Ints:
    return np.clip(np.searchsorted(edges, times, side="right") - 1, 0, len(edges) - 2)
