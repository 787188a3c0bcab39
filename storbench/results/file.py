"""The result file: JSON that people and scripts can read, and that loads back whole.

Each struct is the saved form of one object. `of` makes it, and `restore` gives the object back.
"""

import base64
import json
import math
import zlib
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from storbench.base import forms
from storbench.base.findings import Finding
from storbench.base.forms import nan_if_null, null_if_unknown
from storbench.results.limits import Check, check_all, parse_limit
from storbench.results.measurement import Metrics, Status, ThreadUsage
from storbench.results.metadata import SavedEnvironment, check_details, check_workload, parse_time
from storbench.results.result import Result
from storbench.results.series import BUCKETS, Floats, Ints, Series, Window, WorkDone, np
from storbench.results.timeline import COLUMNS, Samples, Timeline
from storbench.results.verdict import Outcome
from storbench.workloads.labels import headline

Format: TypeAlias = Literal[1]
FORMAT: Format = 1
MAX_BYTES = 2**30
MAX_INTERVALS = 1024
MAX_SECONDS = 1e10  # so that every moment of a run has a date
# Measured histograms expand to about ten times their share of the file.
_MAX_EXPANSION = 32
_SPARE_BYTES = 2**23
_RATES = ("ops", "bytes", "errors", "iops", "throughput")
_LATENCIES = ("min", "mean", "max", "p50", "p90", "p99", "p99.9")

CountColumn: TypeAlias = list[Annotated[int, Meta(ge=0)]]
AmountColumn: TypeAlias = list[Annotated[float, Meta(ge=0)]]


class SavedMetrics(Struct):
    """For people and scripts. storbench works them out again from the timeline."""

    ops: int
    bytes: int
    errors: int
    iops: float
    throughput: float
    latency: dict[str, float | None]

    @classmethod
    def of(cls, metrics: Metrics) -> Self:
        latency = {name: null_if_unknown(getattr(metrics.latency, name)) for name in _LATENCIES}
        return cls(**{name: getattr(metrics, name) for name in _RATES}, latency=latency)

    def check_against(self, result: Result) -> None:
        """Gates judge the timeline, so it must say what a reader of the file sees."""
        for name in _RATES:
            if not math.isclose(getattr(result, name), getattr(self, name), rel_tol=1e-6):
                raise ValueError(f"its timeline does not give its total's {name}")
        if result.ops and not result.seconds:
            raise ValueError("its operations took no time")
        if result.ops and result.timeline.reported is None:
            for name in ("min", "mean", "max"):
                stated = nan_if_null(self.latency.get(name))
                if not math.isclose(getattr(result.latency, name), stated, rel_tol=1e-6):
                    raise ValueError(f"its timeline does not give its total's {name} latency")


class SavedSeries(Struct):
    ops: CountColumn
    bytes: CountColumn
    errors: CountColumn
    latency_sum_ns: AmountColumn
    latency_min_ns: AmountColumn
    latency_max_ns: AmountColumn
    histogram_keys: str  # each less the one before it
    histogram_counts: str

    @classmethod
    def of(cls, series: Series) -> Self:
        return cls(
            ops=series.ops.tolist(),
            bytes=series.bytes.tolist(),
            errors=series.errors.tolist(),
            latency_sum_ns=series.time.tolist(),
            latency_min_ns=np.where(series.ops > 0, series.least, 0).tolist(),
            latency_max_ns=series.most.tolist(),
            histogram_keys=_pack(np.diff(series.keys, prepend=0)),
            histogram_counts=_pack(series.counts),
        )

    def restore(self, intervals: int) -> Series:
        amounts = [self.ops, self.bytes, self.errors]
        latencies = [self.latency_sum_ns, self.latency_min_ns, self.latency_max_ns]
        keys = np.cumsum(_unpack(self.histogram_keys, intervals))
        counts = _unpack(self.histogram_counts, intervals)
        if {*map(len, amounts), *map(len, latencies)} != {intervals} or len(keys) != len(counts):
            raise ValueError("its timeline's arrays differ in length")
        in_range = ((keys >= 0) & (keys < intervals * BUCKETS) & (counts >= 0)).all()
        if not in_range or (np.diff(keys) <= 0).any():
            raise ValueError("its histograms and counts disagree")
        ops, moved, errors = np.array(amounts, np.int64)
        time, least, most = np.array(latencies, np.float64)
        least = np.where(ops > 0, least, np.inf)
        return Series(ops, moved, errors, time, least, most, keys, counts)


class SavedWork(Struct):
    seconds: AmountColumn
    ops: dict[str, AmountColumn]
    bytes: dict[str, AmountColumn]

    @classmethod
    def of(cls, work: WorkDone) -> Self:
        return cls(
            seconds=work.seconds.tolist(),
            ops={name: amounts.tolist() for name, amounts in work.ops.items()},
            bytes={name: amounts.tolist() for name, amounts in work.bytes.items()},
        )

    def restore(self, names: Collection[str], intervals: int) -> WorkDone:
        def column(amounts: AmountColumn) -> Floats:
            if len(amounts) != intervals:
                raise ValueError("its timeline's work is not one amount for each interval")
            return np.array(amounts, np.float64)

        return WorkDone(
            seconds=column(self.seconds),
            ops={name: column(self.ops[name]) for name in names},
            bytes={name: column(self.bytes[name]) for name in names},
        )


class SavedTimeline(Struct):
    edges: list[float]
    series: dict[str, SavedSeries]
    window: Window | None = None
    work: SavedWork | None = None
    reported: dict[str, dict[str, float]] | UnsetType = UNSET

    @classmethod
    def of(cls, timeline: Timeline) -> Self:
        saved = cls(
            edges=timeline.edges.tolist(),
            series={name: SavedSeries.of(series) for name, series in timeline.series.items()},
            window=timeline.rated if timeline.window or timeline.work else None,
            work=SavedWork.of(timeline.work) if timeline.work else None,
        )
        if timeline.reported is not None:
            saved.reported = {name: dict(known) for name, known in timeline.reported.items()}
        return saved

    def restore(self) -> Timeline:
        edges = np.array(self.edges, np.float64)
        intervals = len(edges) - 1
        if not 1 <= intervals <= MAX_INTERVALS:
            raise ValueError(f"its timeline does not have 1 to {MAX_INTERVALS:,} intervals")
        if edges[0] != 0 or edges[-1] > MAX_SECONDS or (np.diff(edges) < 0).any():
            raise ValueError("its timeline's edges do not ascend from 0, or span centuries")
        series = {name: saved.restore(intervals) for name, saved in self.series.items()}
        reported = None if self.reported is UNSET else self.reported
        if reported is None and any(s.counts.sum() != s.ops.sum() for s in series.values()):
            raise ValueError("its histograms and counts disagree")
        work = self.work.restore(series, intervals) if self.work else None
        return Timeline(edges, series, window=self.window, work=work, reported=reported)


class SavedSamples(Struct):
    width: Annotated[float, Meta(ge=0.001)]
    start: float
    series: dict[str, dict[str, CountColumn]]  # each has the COLUMNS

    @classmethod
    def of(cls, samples: Samples) -> Self:
        series = {
            name: dict(zip(COLUMNS, rows.T.tolist(), strict=True))
            for name, rows in samples.series.items()
        }
        return cls(samples.width, samples.start, series)

    def restore(self) -> Samples:
        if not 0 <= self.start <= self.width:
            raise ValueError("its samples do not start within their first row")
        series = {
            name: np.array([columns[column] for column in COLUMNS], np.int64).T
            for name, columns in self.series.items()
        }
        return Samples(self.width, series, self.start)


class SavedCheck(Struct, omit_defaults=True):
    limit: str
    value: float | None
    bound: float
    holds: bool
    breach: str = ""

    @classmethod
    def of(cls, check: Check) -> Self:
        value = null_if_unknown(check.value)
        return cls(check.limit, value, check.bound, check.holds, check.breach)

    def restore(self) -> Check:
        return Check(parse_limit(self.limit), nan_if_null(self.value), breach=self.breach)


class SavedCapacity(Struct):
    unit: str
    asked: Annotated[float, Meta(gt=0)] | None
    carries: Annotated[float, Meta(ge=0)] | None  # None if the search has no answer
    at_least: bool = False  # the storage's own limit was not reached
    gives_way: str = ""


class SavedResult(Struct, kw_only=True, omit_defaults=True):
    format: Format
    verdict: Outcome | None = None
    limits: list[SavedCheck] | UnsetType = UNSET  # there whenever a verdict is
    capacity: dict[str, SavedCapacity] = {}
    workload: dict[str, Any]  # the forms of these three dicts are in metadata.py
    environment: dict[str, Any]
    status: Status
    reason: str
    error_kinds: dict[str, int]
    counters: dict[str, int]
    details: dict[str, Any]
    started: str
    seconds: float
    cpu_seconds: float | None
    downtime: float | UnsetType | None = UNSET  # older releases' results lack it
    total: SavedMetrics
    by_op: dict[str, SavedMetrics]
    findings: tuple[Finding, ...]
    threads: tuple[ThreadUsage, ...]
    jobs: dict[str, "SavedResult"] = {}
    runs: list["SavedResult"] = []
    hosts: dict[str, "SavedResult"] = {}
    approach: "SavedResult | None" = None
    samples: SavedSamples | None = None
    timeline: SavedTimeline

    @classmethod
    def of(cls, result: Result) -> Self:
        verdict = result.verdict
        return cls(
            format=FORMAT,
            verdict=verdict,
            limits=list(map(SavedCheck.of, result.limits)) if verdict else UNSET,
            capacity={name: SavedCapacity(**each) for name, each in result.capacity.items()},
            workload=dict(result.workload),
            environment=result.environment,
            status=result.status,
            reason=result.reason,
            error_kinds=dict(result.error_kinds),
            counters=dict(result.counters),
            details=result.details,
            started=result.started.isoformat(),
            seconds=result.seconds,
            cpu_seconds=null_if_unknown(result.cpu_seconds),
            downtime=null_if_unknown(result.downtime),
            total=SavedMetrics.of(result),
            by_op={name: SavedMetrics.of(metrics) for name, metrics in result.by_op.items()},
            findings=result.findings,
            threads=result.threads,
            jobs={name: cls.of(job) for name, job in result.jobs.items()},
            runs=[cls.of(run) for run in result.runs],
            hosts={name: cls.of(host) for name, host in result.hosts.items()},
            approach=cls.of(result.approach) if result.approach else None,
            samples=SavedSamples.of(result.samples) if result.samples else None,
            timeline=SavedTimeline.of(result.timeline),
        )

    def restore(self) -> Result:
        check_workload(self.workload, "workload")
        forms.convert(self.environment, SavedEnvironment, "environment")
        check_details(self.details)
        headline(self.workload)  # every view starts with it, so it must not raise there
        result = Result(
            self.timeline.restore(),
            capacity={name: asdict(each) for name, each in self.capacity.items()},
            workload=self.workload,
            environment=self.environment,
            status=self.status,
            reason=self.reason,
            error_kinds=self.error_kinds,
            counters=self.counters,
            details=self.details,
            started=parse_time(self.started, "started"),
            cpu_seconds=nan_if_null(self.cpu_seconds),
            findings=self.findings,
            threads=self.threads,
            jobs={name: job.restore() for name, job in self.jobs.items()},
            runs=tuple(run.restore() for run in self.runs),
            hosts={name: host.restore() for name, host in self.hosts.items()},
            approach=self.approach.restore() if self.approach else None,
            samples=self.samples.restore() if self.samples else None,
        )
        self.total.check_against(result)
        return replace(result, limits=self._checks_of(result))

    def _checks_of(self, result: Result) -> tuple[Check, ...]:
        """As they were judged then, and by no newer rule. Only their values are taken afresh."""
        saved = [] if self.limits is UNSET else self.limits
        checks = check_all(result, (each.limit for each in saved))
        return tuple(
            replace(check, breach=each.breach).with_promise(result.details)
            for check, each in zip(checks, saved, strict=True)
        )


def to_json(result: Result) -> dict[str, Any]:
    plain: dict[str, Any] = forms.to_plain(SavedResult.of(result))
    return plain


def from_json(data: dict[str, Any]) -> Result:
    return forms.convert(data, SavedResult).restore()


def dumps(result: Result) -> str:
    return forms.to_text(SavedResult.of(result))


def parse(content: bytes) -> dict[str, Any]:
    """The JSON of any file that holds results, within the limits that hold for all."""
    room = _SPARE_BYTES + _MAX_EXPANSION * len(content)

    def measure_histograms(found: dict[str, Any]) -> dict[str, Any]:
        """zlib can expand a thousandfold, so all are measured before any is kept."""
        nonlocal room
        for packed in (found.get("histogram_keys"), found.get("histogram_counts")):
            if isinstance(packed, str):
                room -= len(_inflate(packed, MAX_INTERVALS))
        if room < 0:
            raise ValueError(f"its histograms expand to over {_MAX_EXPANSION} times its size")
        return found

    data: dict[str, Any] = json.loads(content, object_hook=measure_histograms)
    forms.check_bounds(data)
    forms.check_format(data, FORMAT)
    return data


def _pack(numbers: Ints) -> str:
    return base64.b64encode(zlib.compress(numbers.astype("<i8").tobytes())).decode()


def _unpack(packed: str, intervals: int) -> Ints:
    return np.frombuffer(_inflate(packed, intervals), "<i8").astype(np.int64)


def _inflate(packed: str, intervals: int) -> bytes:
    """At most one number more than that many intervals can hold."""
    return zlib.decompressobj().decompress(base64.b64decode(packed), 8 * intervals * BUCKETS + 8)
