"""fio's bandwidth, IOPS and latency logs, from a result's timeline."""

from collections.abc import Iterator, Sequence

from storbench.dialects.fio.figures import DIRECTIONS, merged, samples
from storbench.dialects.fio.planning import Entry
from storbench.results.result import Result


def log_text(result: Result, contents: Sequence[tuple[str, Entry]]) -> str:
    return "".join(line for kind, unit in contents for line in _lines(result, kind, unit))


def _lines(result: Result, kind: str, unit: Entry) -> Iterator[str]:
    clone, rows = merged(result, unit), []
    for direction, name in enumerate(DIRECTIONS):
        if clone is not None and name in clone:
            width = unit.job["log_avg_msec"] / 1000
            ends, iops, throughput, latency = samples(clone[name].timeline, width)
            values = {"bw": throughput / 1024, "iops": iops}.get(kind, latency)
            rows += [
                (round(end * 1000), direction, round(value))
                for end, value, rate in zip(ends, values, iops, strict=True)
                if rate or kind in ("bw", "iops")
            ]
    return (f"{time}, {value}, {direction}, 0, 0\n" for time, direction, value in sorted(rows))
