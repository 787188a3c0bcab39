"""A run over time: all its series on one set of intervals, and its samples of each second."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from storbench.results.series import (
    Floats,
    Ints,
    Latency,
    Series,
    Window,
    WorkDone,
    np,
    seconds_before,
    settled,
)

if TYPE_CHECKING:
    from storbench._engine import MeasuredWindow

TICK = 0.125  # the narrowest interval, as in csrc/core/recorder.h
MAX_INTERVALS = 256


def is_counted(series: str) -> bool:
    """Syncs, and timings such as `get.ttfb`, have their own figures and stay out of the total."""
    return series.isidentifier() and series != "sync"


def even_edges(seconds: float, width: float) -> Floats:
    """A sliver left at the end joins the interval before it: alone, its rate would be noise."""
    count = max(1, math.floor(seconds / width + 0.5))
    return np.append(np.arange(count) * width, seconds)


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Arrays with one entry an interval, for the total or, as `timeline["read"]`, for one series.

    An operation is counted in the interval in which it completed. Rates come from `work`.
    """

    edges: Floats = field(default_factory=lambda: np.zeros(2))  # seconds from the start
    series: Mapping[str, Series] = field(default_factory=dict)
    only: str | None = None
    window: Window | None = None  # of several hosts: while all of them ran
    work: WorkDone | None = None  # None where only completions were recorded
    # Of an imported result: the latencies that its tool gave, by series; "" is the total.
    reported: Mapping[str, Mapping[str, float]] | None = None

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
                series[name] = Series.gather([(Series.from_cells(rows), places)], len(edges) - 1)
        return cls(edges, series)

    def with_work(self, names: Sequence[str], measured: "MeasuredWindow") -> Self:
        """A copy with the work from an engine's snapshot."""
        seconds = seconds_before(measured["length"] / 1e9, self.edges)
        overrun = measured["overrun"] / 1e9
        recorded = dict(zip(names, measured["series"], strict=True))
        ops: dict[str, Floats] = {}
        moved: dict[str, Floats] = {}
        for name, track in self.series.items():
            # At a rate, only the service time says when an operation ran.
            source = f"{name}.service" if f"{name}.service" in self.series else name
            spread, completed, after = recorded[source]
            pairs = np.frombuffer(spread).reshape(-1, 2)
            work = np.add.reduceat(pairs, np.arange(len(self)))
            for column, (amounts, counts) in enumerate([(ops, track.ops), (moved, track.bytes)]):
                inside = np.diff(np.minimum(np.cumsum(counts), completed[column]), prepend=0)
                amounts[name] = settled(
                    work[:, column], inside, after[column], seconds, self.widths, overrun
                )
        return replace(self, work=WorkDone(seconds, ops, moved))

    @classmethod
    def overlay(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        """The sum of timelines that ran at once, each with its start in seconds."""
        seconds = max(start + part.seconds for start, part in parts)
        width = max([TICK, *(part.edges[1] for _, part in parts if len(part) > 1)])
        while seconds / width > MAX_INTERVALS:
            width *= 2
        edges = even_edges(seconds, width)
        placed = [(part, _places(edges, start + part.times)) for start, part in parts]
        whole = cls._gather(placed, edges)
        if any(part.work for _, part in parts):
            end = max(start + part.done.seconds.sum() for start, part in parts)
            works = [(part.done, places) for part, places in placed]
            whole = replace(whole, work=WorkDone.gather(works, seconds_before(end, edges)))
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
        whole = cls._regroup(placed, np.append(edges[:-1:group], edges[-1]))
        if not any(part.window for part in parts):
            return whole
        rated = [part.rated for part in parts]
        return replace(whole, window=Window.added(rated, sum(part.seconds for part in rated)))

    @classmethod
    def _gather(cls, parts: Sequence[tuple[Self, Ints]], edges: Floats) -> Self:
        names = dict.fromkeys(name for part, _ in parts for name in part.series)
        series = {
            name: Series.gather(
                ((part.series[name], places) for part, places in parts if name in part.series),
                len(edges) - 1,
            )
            for name in names
        }
        return cls(edges, series)

    @classmethod
    def _regroup(cls, parts: Sequence[tuple[Self, Ints]], edges: Floats) -> Self:
        """As `_gather`, for intervals that follow each other in time."""
        whole = cls._gather(parts, edges)
        if not any(part.work for part, _ in parts):
            return whole
        works = [(part.done, places) for part, places in parts]
        seconds = np.zeros(len(whole))
        for work, places in works:
            np.add.at(seconds, places[places >= 0], work.seconds[places >= 0])
        return replace(whole, work=WorkDone.gather(works, seconds))

    def cut(self, first: int, end: int) -> Self:
        """The intervals from `first` up to `end`, with time counted from the first."""
        if (first, end) == (0, len(self)) and self.reported is not None:
            return self
        places = np.arange(len(self)) - first
        places[end:] = -1
        return self._regroup([(self, places)], self.edges[first : end + 1] - self.edges[first])

    def coarsened(self, most: int) -> Self:
        """The same figures, in at most this many intervals."""
        return self.grouped(np.arange(0, len(self), math.ceil(len(self) / most)))

    def grouped(self, firsts: Ints) -> Self:
        """The same figures, in intervals that each begin where one of these does."""
        places = firsts.searchsorted(np.arange(len(self)), side="right") - 1
        whole = self._regroup([(self, places)], np.append(self.edges[firsts], self.seconds))
        return replace(whole, only=self.only, window=self.window, reported=self.reported)

    @property
    def done(self) -> WorkDone:
        """The work of each interval, or else what completed in it."""
        return self.work or WorkDone(
            self.widths,
            {name: track.ops.astype(float) for name, track in self.series.items()},
            {name: track.bytes.astype(float) for name, track in self.series.items()},
        )

    @cached_property
    def rated(self) -> Window:
        if self.window:
            return self.window
        work = self.done
        # A part that is cut from the drain alone has no other time.
        return (work if work.seconds.any() else replace(work, seconds=self.widths)).total()

    def mean_rates(self) -> tuple[float, float]:
        """Operations and bytes per second."""
        rated = self.rated
        if not rated.seconds:
            return 0.0, 0.0
        if self.reported is not None and not self.only:  # each series' rate is over its own time
            return int(self.ops.sum()) / rated.seconds, int(self.bytes.sum()) / rated.seconds
        names = self._own_names(rated.ops)
        ops, moved = (sum(amounts[name] for name in names) for amounts in (rated.ops, rated.bytes))
        return ops / rated.seconds, moved / rated.seconds

    def _own_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (name == self.only if self.only else is_counted(name))]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, name: str) -> Self:
        if name not in self.series:
            raise KeyError(f"no {name} ran; this result has {', '.join(self.series) or 'nothing'}")
        return replace(self, only=name)

    def __repr__(self) -> str:
        return f"<Timeline of {len(self)} intervals over {self.seconds:.3g} s>"

    @cached_property
    def track(self) -> Series:
        if self.only:
            return self.series[self.only]
        places = np.arange(len(self))
        counted = ((track, places) for name, track in self.series.items() if is_counted(name))
        total = Series.gather(counted, len(self))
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
        return self._per_second(self.done.ops)

    @property
    def throughput(self) -> Floats:
        return self._per_second(self.done.bytes)

    def latency(self, interval: int | None = None) -> Latency:
        """Of one interval, or of them all."""
        latency = self.track.latency(interval)
        if self.reported is None:
            return latency
        known = self.reported.get(self.only or "", {})
        parts = [self.series[name] for name in self._own_names(self.series)]
        # A histogram that lacks some of the operations would give wrong percentiles.
        rows = slice(None if "max" in known and all(len(part.keys) for part in parts) else 0)
        least, mean, most = (known.get(name, math.nan) for name in ("min", "mean", "max"))
        return Latency(latency.buckets[rows], latency.counts[rows], least, mean, most, known)

    def percentile(self, percent: float) -> Floats:
        """Latency in seconds; NaN for an interval in which nothing completed."""
        return np.array([self.latency(i).percentile(percent) for i in range(len(self))])

    def _per_second(self, amounts: Mapping[str, Floats]) -> Floats:
        total = sum((amounts[name] for name in self._own_names(amounts)), np.zeros(len(self)))
        seconds = np.where(self.done.seconds > 0, self.done.seconds, self.widths)
        rates: Floats = total / np.where(seconds > 0, seconds, np.inf)
        return rates


def _places(edges: Floats, times: Floats) -> Ints:
    return np.clip(np.searchsorted(edges, times, side="right") - 1, 0, len(edges) - 2)


COLUMNS = ("ops", "bytes", "errors", "latency_sum_ns", "latency_max_ns")  # csrc/core/samples.h
OPS, BYTES, ERRORS, SUM, MAX = range(len(COLUMNS))
MAX_ROWS = 2**22


@dataclass(frozen=True, eq=False)
class Samples:
    """Counts and the longest latency for every second of a run, however coarse its timeline grew.

    For each series, a row for each `width` in which it may have completed something.
    """

    width: float
    series: Mapping[str, Ints]
    start: float = 0.0  # of the first row, in seconds from the result's

    @classmethod
    def from_table(cls, names: Sequence[str], width_ns: int, table: bytes) -> Self:
        rows = np.frombuffer(table, np.int64).reshape(-1, len(names), len(COLUMNS))
        series = {name: rows[:, place] for place, name in enumerate(names)}
        return cls(width_ns / 1e9, {name: part for name, part in series.items() if part.any()})

    @classmethod
    def added(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        """Each part with its result's start, which is rounded to a whole row."""
        width = max(part.width for _, part in parts)
        placed: dict[str, list[tuple[Ints, Ints]]] = {}
        for start, part in parts:
            for name, rows in part.series.items():
                middles = start + part.start + (np.arange(len(rows)) + 0.5) * part.width
                placed.setdefault(name, []).append(((middles // width).astype(np.int64), rows))
        return cls(width, {name: _gathered(pieces) for name, pieces in placed.items()})

    def cut(self, begin: float, end: float) -> Self:
        """The rows that begin in that period, with time counted from its beginning."""
        first, last = (math.ceil((t - self.start) / self.width - 1e-9) for t in (begin, end))
        first = max(first, 0)
        series = {name: rows[first:last] for name, rows in self.series.items()}
        return type(self)(self.width, series, max(0.0, self.start + first * self.width - begin))

    def table(self, seconds: float, only: str | None, least: float = 0.5) -> tuple[Floats, Ints]:
        """The edges and rows of one series, or of all operations, over a result's `seconds`.

        A last row of less than `least` of the width joins the one before it.
        """
        count = max(1, math.ceil((seconds - self.start) / self.width - least))
        count = min(count, MAX_ROWS)
        chosen = [rows for n, rows in self.series.items() if (n == only if only else is_counted(n))]
        pieces = [(np.minimum(np.arange(len(rows)), count - 1), rows) for rows in chosen]
        edges = np.append(self.start + np.arange(count) * self.width, seconds)
        return edges, _gathered(pieces, count)


def _gathered(pieces: Sequence[tuple[Ints, Ints]], count: int = 0) -> Ints:
    """The sum of rows, each with its place."""
    count = max([count, *(int(places[-1]) + 1 for places, _ in pieces if len(places))])
    whole = np.zeros((count, len(COLUMNS)), np.int64)
    for places, rows in pieces:
        np.add.at(whole[:, :MAX], places, rows[:, :MAX])
        np.maximum.at(whole[:, MAX], places, rows[:, MAX])
    return whole
