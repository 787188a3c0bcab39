"""What a data sheet promises, and the limit that this sets for each job."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from storbench.base.errors import Refused
from storbench.base.units import parse_duration, parse_rate, parse_share, parse_throughput
from storbench.results.limits import parse_limit
from storbench.workloads.workload import Workload

DEFAULT_TOLERANCE = 0.05
PROMISES = (
    *("iops", "read_iops", "write_iops"),
    *("throughput", "read_throughput", "write_throughput"),
    "latency",
)
_EXAMPLES = {"iops": "5000", "throughput": "200MB/s", "latency": "2ms"}
_DIRECTIONS = {"read": {"read", "get"}, "write": {"write", "put", "create"}}


class Promise:
    """`figures` are keyed as in PROMISES, and `require` holds further limits."""

    def __init__(
        self,
        tolerance: float | str = DEFAULT_TOLERANCE,
        require: Iterable[str] | str = (),
        **figures: float | str | None,
    ) -> None:
        self.tolerance = parse_share(tolerance)
        if not self.tolerance < 1:
            raise Refused(f"tolerance: {tolerance!r} is out of range; use a share such as 5%")
        self.figures = {
            name: _figure(name, given)
            for name in PROMISES
            if (given := figures.get(name)) is not None
        }
        texts = (
            require if isinstance(require, Iterable) and not isinstance(require, str) else [require]
        )
        self.required = list(dict.fromkeys(parse_limit(text).text for text in texts))

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Promise":
        """Removes its keywords from `options`."""
        names = (*PROMISES, "tolerance", "require")
        return cls(**{name: options.pop(name) for name in names if name in options})

    def name_for(self, measures: str, job: Workload) -> str:
        """The figure that holds a job whose suite says `promise = measures`; empty if none does."""
        names = (f"{direction_of(job)}_{measures}", measures)
        return next((name for name in names if name in self.figures), "")

    def limits_for(self, measures: str, job: Workload) -> list[str]:
        if not (name := self.name_for(measures, job)):
            return []
        amount, unit = self.figures[name]
        if name == "latency":
            return [f"mean <= {amount * (1 + self.tolerance):.10g}{unit}"]
        return [f"{metric_of(name)} >= {amount * (1 - self.tolerance):.10g}{unit}"]

    def check_measured(self, jobs: Iterable[tuple[str, Workload]]) -> None:
        """Refuse a figure that none of these jobs, each given with what it measures, can test."""
        measured = set()
        for measures, job in jobs:
            name = self.name_for(measures, job)
            if name == "latency" and job.depth != 1:
                raise Refused(
                    f"latency: it is promised at depth 1, but its job has {job.depth:,}; "
                    "limit that job's mean with `require` instead"
                )
            measured |= {measures, name}
        if unmeasured := self.figures.keys() - measured:
            raise Refused(
                f"{min(unmeasured)}: no job of these suites measures it; add a suite that does"
            )

    def describe(self) -> Mapping[str, Any]:
        """Its part of a result's `details["qualified"]`."""
        promises = {
            name: f"{amount:,.10g} {unit or 'IOPS'}"
            for name, (amount, unit) in self.figures.items()
        }
        return {"promises": promises, "tolerance": self.tolerance}


def metric_of(name: str) -> str:
    """`iops` for `write_iops`."""
    return name.rpartition("_")[2]


def direction_of(job: Workload) -> str:
    """`read` or `write`; empty for a job that does both, or neither."""
    operations = set(getattr(job, "mix", ()))
    for direction, own in _DIRECTIONS.items():
        if operations and operations <= own:
            return direction
    return ""


def _figure(name: str, given: float | str) -> tuple[float, str]:
    """Its amount, in the unit that the user wrote."""
    metric = metric_of(name)
    parse = {"iops": parse_rate, "throughput": parse_throughput, "latency": parse_duration}[metric]
    try:
        value = parse(given)
    except Refused as error:
        raise Refused(f"{name}: {error}") from None
    pattern = r"[a-zA-Z]*B/s$" if metric == "throughput" else r"[^\d\s.]*s$"
    written = re.search(pattern, str(given).strip())
    if value <= 0 or (metric != "iops" and isinstance(given, str) and not written):
        raise Refused(f"{name}: {given!r} is not a promise; write one such as {_EXAMPLES[metric]}")
    if metric == "iops":
        return value, ""
    usual = "MB/s" if metric == "throughput" else "ms"
    unit = written[0] if written else usual
    return value / parse(f"1{unit}"), unit
