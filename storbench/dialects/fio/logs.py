"""fio's bandwidth, IOPS and latency logs, from a result's timeline."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from storbench.dialects.fio.figures import DIRECTIONS, merged, samples
from storbench.dialects.fio.planning import Entry
from storbench.results.result import Result

_TOTAL_SECONDS = 0.5


class _Row(NamedTuple):
    milliseconds: int
    direction: int
    value: int


def log_text(result: Result, contents: Sequence[tuple[str, Entry]]) -> str:
    return "".join(_clone_text(result, kind, unit) for kind, unit in contents if kind != "slat")


def total_log_text(result: Result, way: str) -> str:
    """The bandwidth of all jobs in one direction."""
    return _text(_rows(result, "bw", way, _TOTAL_SECONDS))


def _clone_text(result: Result, kind: str, unit: Entry) -> str:
    if (clone := merged(result, unit)) is None:
        return ""
    width = (unit.job["log_avg_msec"] or 1) / 1000
    origin = round(clone.started.timestamp() * 1000) if unit.job["log_unix_epoch"] else 0
    return _text((row for way in DIRECTIONS for row in _rows(clone, kind, way, width)), origin)


def _rows(result: Result, kind: str, way: str, width: float) -> Iterator[_Row]:
    if way not in result:
        return
    ends, iops, throughput, latency = samples(result[way].timeline, width)
    values = {"bw": throughput / 1024, "iops": iops}.get(kind, latency)
    for end, value in zip(ends, values, strict=True):
        if value or kind in ("bw", "iops"):
            yield _Row(round(end * 1000), DIRECTIONS.index(way), round(value))


def _text(rows: Iterable[_Row], origin: int = 0) -> str:
    return "".join(f"{origin + at}, {value}, {way}, 0, 0\n" for at, way, value in sorted(rows))
