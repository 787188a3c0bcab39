"""The work done inside a run's measured window, which is what its rates are taken from.

An operation is counted where it completes, but its work is spread over the time that it took, so
one that is in flight at an edge gives only its share. See csrc/core/window.h.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from storbench.results.histogram import Floats, Ints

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
class Work:
    """Arrays with an entry for each interval of a timeline.

    An interval that the window ends in has only what was done until then. Those after it, in which
    the last operations drain, have no seconds, and their work is in no mean.
    """

    seconds: Floats
    ops: Mapping[str, Floats]
    bytes: Mapping[str, Floats]

    @classmethod
    def gather(cls, parts: Sequence[tuple["Work", Ints]], seconds: Floats) -> Self:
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
