"""One series, such as reads, interval by interval: its counts, its latency and its work.

Latencies are in the log-linear buckets of csrc/core/histogram.h. An operation is counted where it
completes, but rates come from its work, which is spread over the time that it took. So one that is
in flight at an edge of the measured window gives only its share. See csrc/core/window.h.
"""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from storbench.base.errors import Refused
from storbench.base.threads import in_background
from storbench.base.units import format_duration


def load_numpy() -> Future[Any]:
    """Off the main thread, where Ctrl-C could leave it half loaded and so cost the result."""
    if "numpy" not in sys.modules:
        return in_background(lambda: import_module("numpy"))
    loaded: Future[Any] = Future()
    loaded.set_result(import_module("numpy"))  # waits, if it is still loading
    return loaded


class _LazyNumPy:
    """Only results need NumPy, and loading it would be a third of the time before a load starts."""

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = getattr(load_numpy().result(), name)
        return value


if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

    np = numpy
    Ints: TypeAlias = NDArray[np.int64]
    Floats: TypeAlias = NDArray[np.float64]
    Array: TypeAlias = NDArray[Any]
else:
    np = _LazyNumPy()
    Ints = Floats = Array = Any

_BUCKET_BITS = 7
_LATENCY_BITS = 42
BUCKETS = (_LATENCY_BITS - _BUCKET_BITS + 1) << _BUCKET_BITS


def edges_ns(buckets: Ints) -> Ints:
    """Where each begins."""
    shifts = np.maximum((buckets >> _BUCKET_BITS) - 1, 0)
    edges: Ints = (buckets - shifts * 2**_BUCKET_BITS) * 2**shifts
    return edges


def midpoints(buckets: Ints) -> Floats:
    """In seconds."""
    return (edges_ns(buckets) + edges_ns(buckets + 1) - 1) / 2e9


def bucket_of(nanoseconds: Ints) -> Ints:
    return np.searchsorted(edges_ns(np.arange(BUCKETS)), nanoseconds, side="right") - 1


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
        values = np.clip(midpoints(self.buckets), self.min, self.max)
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
        middle = midpoints(self.buckets[np.searchsorted(np.cumsum(self.counts), rank)])
        return float(np.clip(middle, self.min, self.max))

    def __getattr__(self, name: str) -> float:
        if not re.fullmatch(r"p(100|\d\d?([._]\d+)?)", name):
            raise AttributeError(f"no latency metric is called {name}; try mean, p99 or p99_9")
        return self.percentile(float(name[1:].replace("_", ".")))

    def __repr__(self) -> str:
        names = ("min", "p50", "mean", "p99", "max")
        figures = (f"{name} {format_duration(getattr(self, name))}" for name in names)
        return f"<Latency {', '.join(figures)}>"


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


STALLED = 0.2  # of the mean rate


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


@dataclass(frozen=True, eq=False)
class WorkDone:
    """Arrays with an entry for each interval of a timeline.

    An interval that the window ends in has only what was done until then. Those after it, in which
    the last operations drain, have no seconds, and their work is in no mean.
    """

    seconds: Floats
    ops: Mapping[str, Floats]
    bytes: Mapping[str, Floats]

    @classmethod
    def gather(cls, parts: Sequence[tuple["WorkDone", Ints]], seconds: Floats) -> Self:
        """The sum of parts, each with the new place of each of its intervals, or -1 to drop it."""
        names = dict.fromkeys(name for part, _ in parts for name in part.ops)
        ops, moved = ({name: np.zeros(len(seconds)) for name in names} for _ in range(2))
        for part, places in parts:
            # The drain must not join an interval of the window.
            kept = (places >= 0) & ((part.seconds > 0) | (seconds[places.clip(min=0)] == 0))
            for name in part.ops:
                np.add.at(ops[name], places[kept], part.ops[name][kept])
                np.add.at(moved[name], places[kept], part.bytes[name][kept])
        return cls(seconds, ops, moved)

    def between(self, start: float, end: float) -> Window:
        """The times are seconds of the window, from its start."""
        inside = self.seconds > 0
        edges = np.append(0, np.cumsum(self.seconds[inside]))

        def share(amounts: Floats) -> float:
            before, after = np.interp([start, end], edges, np.append(0, np.cumsum(amounts[inside])))
            return float(after - before)

        return Window(
            end - start,
            {name: share(amounts) for name, amounts in self.ops.items()},
            {name: share(amounts) for name, amounts in self.bytes.items()},
        )

    def total(self) -> Window:
        return self.between(0.0, float(np.cumsum(self.seconds)[-1]))


def seconds_before(end: float, edges: Floats) -> Floats:
    """How much of each interval lies before `end`."""
    return np.diff(np.minimum(edges, end))


def without_stalls(work: Floats, completed: Floats, seconds: Floats) -> Floats:
    """Operations that waited out a stall did their work after it, not a little all through it."""
    is_stalled = (completed == 0) & (work * seconds.sum() < STALLED * work.sum() * seconds)
    done_by = np.maximum.accumulate(np.where(is_stalled, 0, np.cumsum(work)))
    return np.diff(done_by, prepend=0)


def limited(work: Floats, completed: Floats, most: float) -> Floats:
    """Cut the total down to `most`, first where the work ran ahead of the completions."""
    ahead = np.cumsum(np.maximum(work - completed, 0))
    excess: Floats = np.diff(np.minimum(ahead, max(0.0, work.sum() - most)), prepend=0)
    return work - excess


def settled(
    work: Floats, completed: Floats, after: float, seconds: Floats, widths: Floats, overrun: float
) -> Floats:
    """One series' work in each interval, from the even spread that the engine gives.

    `completed` has only what completed inside the window. `after` is the work done in the `overrun`
    seconds that followed it.
    """
    window, whole = float(seconds.sum()), work.sum() + after
    # Time spent waiting in a queue is not work, and an even spread takes it for that while the
    # queue fills. So the total must be borne out by completions: in the window, or by the end.
    most = max(completed.sum(), whole * window / (window + overrun))
    work = limited(without_stalls(work, completed, seconds), completed, most)
    drain = (whole - work.sum()) * widths / (overrun or np.inf)
    amounts: Floats = np.where(seconds > 0, work, drain).clip(min=0)  # against rounding errors
    return amounts
