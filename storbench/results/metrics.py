"""The figures of a result that a gate can name, each with its unit and its better direction."""

import math
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from storbench.base import units
from storbench.base.errors import Refused, suggest
from storbench.base.findings import Finding, too_short
from storbench.base.options import items
from storbench.results.downtime import details_for_period, downtime_of, pauses_of, why_unknown
from storbench.results.measurement import M, Measurement, Metrics


@dataclass(frozen=True)
class Unit:
    name: str
    parse: Callable[[object], float]
    format: Callable[[float], str]
    required: str = ""  # a pattern that a limit's value must end with
    example: str = ""


_COUNT = Unit("count", units.parse_number, lambda count: f"{count:,.0f}")
_RATE = Unit("ops/s", units.parse_rate, lambda rate: f"{rate:,.{0 if rate >= 100 else 2}f}")
_TIME = Unit("s", units.parse_duration, units.format_duration, r"(s|sec|min|h)", "5ms")
_SHARE = Unit("share", units.parse_share, lambda share: f"{share * 100:.3g}%", "%", "0.1%")
_BYTES = Unit("B", units.parse_size, units.format_size, "[a-zA-Z]", "10GiB")
_THROUGHPUT = Unit("B/s", units.parse_throughput, units.format_throughput, "B/s", "1400MiB/s")

# Name: unit, and whether more is better.
_RATES = {
    "iops": (_RATE, True),
    "throughput": (_THROUGHPUT, True),
    "ops": (_COUNT, True),
    "bytes": (_BYTES, True),
    "errors": (_COUNT, False),
    "error_rate": (_SHARE, False),
    "downtime": (_TIME, False),
    "seconds": (_TIME, False),
}
_OF_WHOLE_JOBS = {"downtime": "a downtime", "seconds": "a length"}
NO_RATIO = ("errors", "error_rate", "downtime")  # often zero
_LARGE = 64 * 1024  # from this size of operation, people speak of bytes per second
_LATENCIES = ("min", "mean", "max")
_NAME = re.compile(
    r"(?:(?P<series>.+?)\.)??(?P<figure>p\d+(?:[._]\d+)?|\w+)", re.ASCII | re.I | re.DOTALL
)


@dataclass(frozen=True)
class Metric:
    series: str  # such as "write", "get.ttfb" or a job's name; empty for the total
    figure: str

    def __str__(self) -> str:
        return f"{self.series}.{self.figure}" if self.series else self.figure

    @property
    def plain(self) -> "Metric":
        """`read.p99` for `read.latency.p99`. Only a second choice: a job may be called latency."""
        return Metric(re.sub(r"(^|\.)latency$", "", self.series), self.figure)

    def belongs_to(self, job: str, operations: Container[str]) -> bool:
        """`operations` are the plan's series, such as its result has."""
        return f"{self.series}.".startswith(f"{job_label(operations, job)}.")

    @property
    def unit(self) -> Unit:
        return _RATES[self.figure][0] if self.figure in _RATES else _TIME

    @property
    def more_is_better(self) -> bool:
        return self.figure in _RATES and _RATES[self.figure][1]

    @property
    def is_latency(self) -> bool:
        return self.figure not in _RATES

    @property
    def percentile(self) -> float | None:
        return float(self.figure[1:]) if re.fullmatch(r"p[\d.]+", self.figure) else None

    @property
    def is_tail(self) -> bool:
        """Whether it rests on the slowest or fastest tenth of the operations, which vary most."""
        percentile = self.percentile
        return self.figure in ("min", "max") or (
            percentile is not None and not 10 < percentile < 90
        )

    def as_named_in(self, result: Measurement) -> "Metric":
        return self if self.series in series_of(result) else self.plain

    def parts(self, result: Measurement) -> dict[str, str]:
        """The jobs whose operations it is made of, each with its series there."""
        series = self.as_named_in(result).series
        for name, job in result.jobs.items():
            label = job_label(result, name)
            for inner in series_of(job):
                if series == (f"{label}.{inner}" if inner else label):
                    return {name: inner}
        return {
            name: series for name, job in jobs_of(result).items() if not series or series in job
        }

    def figures(self, result: Measurement) -> Metrics:
        """The series that this names. One in which nothing happened is an error, never a zero."""
        known = series_of(result)
        figures = known.get(self.series, known.get(self.plain.series))
        if figures is None or not (figures.ops or figures.errors):
            ran = [name for name, other in known.items() if name and (other.ops or other.errors)]
            subject = f"no {self.series}" if self.series else "no operation"
            raise Refused(f"{self}: {subject} ran; this result has {', '.join(ran) or 'nothing'}")
        self.check_applies_to(figures.timeline.only or "")
        return figures

    def check_applies_to(self, series: str) -> None:
        """A timing such as `get.ttfb` has latencies, but no counts or rates."""
        if series and (what := _OF_WHOLE_JOBS.get(self.figure)):
            raise Refused(
                f"{self}: only a whole job has {what}; use {self.figure} or JOB.{self.figure}"
            )
        if self.figure in _RATES and "." in series and ".size:" not in series:
            operation = self.series.rpartition(".")[0]
            raise Refused(f"{self}: {self.series} has only times; use {operation}.{self.figure}")

    def of(self, result: Measurement) -> float:
        if self.figure == "downtime":
            return self._downtime(result)
        figures = self.figures(result)
        if self.figure == "seconds" and isinstance(figures, Measurement):
            return figures.seconds / (len(figures.runs) or 1)
        value = float(getattr(figures if self.figure in _RATES else figures.latency, self.figure))
        if math.isnan(value) and figures.timeline.reported is not None:
            known = ", ".join(name for name in figures.latency.reported if name != "stddev")
            raise Refused(f"{self}: the imported report lacks it; it has {known or 'no latency'}")
        if math.isnan(value):
            raise Refused(f"{self}: no operation succeeded, so there is no latency")
        return value

    def _downtime(self, result: Measurement) -> float:
        job = narrowed(result, self.series) if self.series else result
        self.check_applies_to(job.timeline.only or "")
        if reason := why_unknown(job):
            raise Refused(f"{self}: {reason}")
        if not pauses_of(job):
            self.figures(result)  # a job that did nothing has not shown that the storage was up
        return downtime_of(job)

    def doubt(self, result: Measurement) -> Finding | None:
        """The `too-short` finding, if this is a percentile that rests on too few operations."""
        if self.percentile is None:
            return None
        return too_short(latency_samples(self.figures(result)), self.percentile, self.series)


def headline_latency(result: Measurement, figure: str) -> Metric:
    """A job that waits for its syncs is judged by them."""
    return Metric("sync" if result.syncs else "", figure)


def has_large_ops(results: Iterable[Metrics]) -> bool:
    return any(result.ops and result.bytes >= _LARGE * result.ops for result in results)


def latency_samples(figures: Metrics) -> int:
    """The keys of one batch of deletes share a latency, so they are one sample."""
    series, only = figures.timeline.series, figures.timeline.only or "delete"
    if only != "delete" or not {"delete", "delete.batch"} <= series.keys():
        return figures.ops
    keys, batches = (int(figures.timeline[name].ops.sum()) for name in ("delete", "delete.batch"))
    return figures.ops - keys + batches


def jobs_of(result: M) -> Mapping[str, M]:
    """A single workload is one job, with no name."""
    return cast(Mapping[str, M], result.jobs) or {"": result}


def job_label(operations: Container[str], name: str) -> str:
    """A job is named as it is, unless an operation has that name."""
    return f"jobs.{name}" if name in operations or not name else name


def series_of(result: Measurement) -> dict[str, Metrics]:
    """All that a metric can start with: nothing, an operation, a job, or a job's operation."""
    found: dict[str, Metrics] = {"": result, **result.by_op}
    for name, job in result.jobs.items():
        for inner, figures in series_of(job).items():
            found[job_label(result, name) + (f".{inner}" if inner else "")] = figures
    return found


def narrowed(result: M, series: str) -> M:
    """The result of one series alone, named as in a limit."""
    for name, job in cast(Mapping[str, M], result.jobs).items():
        label = job_label(result, name)
        if series == label:
            return job
        if series.startswith(f"{label}.") and series not in result:
            return narrowed(job, series.removeprefix(f"{label}."))
    if series not in result:
        known = [name for name in series_of(result) if name]
        raise Refused(f"no {series} ran; this result has {', '.join(known) or 'nothing'}")
    details = details_for_period(result)
    return replace(result, timeline=result.timeline[series], details=details, jobs={}, hosts={})


def parse_metric(name: str) -> Metric:
    match = _NAME.fullmatch(name.strip()) if isinstance(name, str) else None
    figure = match["figure"].lower() if match else str(name)
    if match and re.fullmatch(r"p(100|\d\d?([._]\d{1,9})?)", figure):
        percent = f"{float(figure[1:].replace('_', '.')):.9f}".rstrip("0").rstrip(".")
        return Metric(match["series"] or "", f"p{percent}")
    if not match or figure not in (*_RATES, *_LATENCIES):
        known = (*_RATES, *_LATENCIES, "p50", "p99", "p99.9")
        remedy = "did you mean p99.9?" if figure == "p999" else suggest(figure, known)
        raise Refused(f"{str(name).strip()!r} is no metric; {remedy}")
    return Metric(match["series"] or "", figure)


def parse_compared(names: object) -> list[Metric]:
    """The metrics of a comparison, from a sequence or comma-separated text."""
    metrics = list(dict.fromkeys(map(parse_metric, items(names))))
    for metric in metrics:
        if metric.figure in NO_RATIO:
            raise Refused(f"{metric} is often zero and has no ratio; give it a limit with require")
    return metrics
