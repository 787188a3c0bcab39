"""Counts and the longest latency for every second of a run, however coarse its timeline grew."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from storbench.results.histogram import Floats, Ints
from storbench.results.timeline import is_counted

COLUMNS = ("ops", "bytes", "errors", "latency_sum_ns", "latency_max_ns")  # csrc/core/samples.h
OPS, BYTES, ERRORS, SUM, MAX = range(len(COLUMNS))
MAX_ROWS = 2**22


@dataclass(frozen=True, eq=False)
class Samples:
    """For each series, a row for each `width` in which it may have completed something."""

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
