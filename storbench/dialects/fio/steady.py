"""fio's `steadystate`: one criterion that ends a job, whose figures still cover all of its run."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.options import Section
from storbench.results.result import Result
from storbench.workloads.steady import MOST_WINDOW, SteadyRule, slope_of

_METRICS = {"iops": "iops", "bw": "throughput", "lat": "latency"}


@dataclass(frozen=True, kw_only=True)
class Criterion(SteadyRule):
    name: str  # such as iops_slope
    is_percent: bool

    def holds(self, values: Sequence[float]) -> bool:
        return abs(self.value(values)) < self.limit

    def measure(self, values: Sequence[float]) -> float:
        """The slope, or the greatest distance from the mean. Latency is in nanoseconds."""
        if self.name.endswith("_slope"):
            return slope_of(values) * self._scale
        mean = fmean(values)
        return max(abs(value - mean) for value in values) * self._scale

    def value(self, values: Sequence[float]) -> float:
        measure, mean = self.measure(values), fmean(values) * self._scale
        if self.is_percent:
            return 100 * measure / mean if mean else 100.0
        return measure

    @property
    def _scale(self) -> float:
        return 1e9 if self.metric == "latency" else 1.0


def criterion_of(job: Section, group: str) -> Criterion | None:
    window, interval = job["steadystate_duration"], job["steadystate_check_interval"] or 1.0
    if not (job["steadystate"] and window):
        return None
    if interval < 1 or interval % 0.125 or window % interval or window > MOST_WINDOW:
        raise Refused(
            "ss_interval must be 1s or more in eighths of a second, and ss_dur a multiple of it, "
            "up to 1h"
        )
    name, limit, is_percent = job["steadystate"]
    return Criterion(
        name=name,
        limit=limit,
        is_percent=is_percent,
        metric=_METRICS[name.removesuffix("_slope")],
        window=window,
        rounds=round(window / interval),
        interval=interval,
        ramp=round((job["steadystate_ramp_time"] or 0) * 8) / 8,
        group=group,
        is_measurement=False,
    )


def steady_json(job: Section, parts: Sequence[Result]) -> dict[str, Any]:
    """Its part of a job's JSON, from the last run. Samples that were never taken are zero."""
    rule = criterion_of(job, "")
    if rule is None:
        return {}
    steady: Any = {}
    if parts:
        runs = parts[0].runs or parts
        steady = runs[-1].details.get("steady", {})
    taken = {name: steady.get("rounds", {}).get(name, []) for name in _METRICS.values()}
    iops, rates, latencies = (
        [round(value * scale) for value in taken[name]] + [0] * (rule.rounds - len(taken[name]))
        for name, scale in (("iops", 1), ("throughput", 1), ("latency", 1e9))
    )
    values = taken[rule.metric]
    unit = "%" if rule.is_percent else ""
    is_full = len(values) == rule.rounds
    is_slope = rule.name.endswith("_slope")
    measure = rule.measure(values) if is_full else 0.0
    data = {"bw_mean": int(fmean(rates)), "iops_mean": int(fmean(iops)), "iops": iops, "bw": rates}
    if rule.metric == "latency":
        data |= {"lat_mean": int(fmean(latencies)), "lat_ns": latencies}
    return {
        "steadystate": {
            "ss": f"{rule.name}:{rule.limit:f}{unit}",
            "duration": round(rule.window),
            "attained": int(steady.get("reached", False)),
            "criterion": f"{rule.value(values) if is_full else 0:f}{unit}",
            "max_deviation": 0.0 if is_slope else measure,
            "slope": measure if is_slope else 0.0,
            "data": data,
        }
    }
