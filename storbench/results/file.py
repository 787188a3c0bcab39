"""The result file: JSON that people and scripts can read, and that loads back whole."""

import base64
import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

import numpy as np

from storbench.base.errors import Refused
from storbench.base.findings import Finding
from storbench.base.outputs import write_atomically
from storbench.results.combine import inputs_of
from storbench.results.histogram import BUCKETS, Ints
from storbench.results.limits import Check, check_all
from storbench.results.metadata import OpLog, Stall, Steady, Trial
from storbench.results.rates import Window, Work
from storbench.results.result import Metrics, Result, ThreadUsage
from storbench.results.samples import Samples
from storbench.results.schema import (
    check,
    check_bounds,
    check_complete,
    check_workload,
    fields_of,
    list_of,
    map_of,
)
from storbench.results.series import Series
from storbench.results.timeline import Timeline
from storbench.workloads.labels import headline

FORMAT = 1
MAX_BYTES = 2**30
MAX_INTERVALS = 1024
MAX_SECONDS = 1e10  # so that every moment of a run has a date
# Measured histograms expand to about ten times their share of the file.
_MAX_EXPANSION = 32
_SPARE_BYTES = 2**23
SAVED_RESULT = "a saved result that was read as input"
# What reading JSON of the wrong shape can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_RATES = ("ops", "bytes", "errors", "iops", "throughput")
_LATENCY_FIGURES = ("min", "mean", "max", "p50", "p90", "p99", "p99.9")
_PLAIN_FIELDS = (
    "workload",
    "environment",
    "status",
    "reason",
    "error_kinds",
    "counters",
    "details",
)
_FIGURES = {**dict.fromkeys(_RATES, float), "latency": dict[str, float | None]}
_SERIES = {
    **dict.fromkeys(("ops", "bytes", "errors"), list_of(int)),
    **dict.fromkeys(("latency_sum_ns", "latency_min_ns", "latency_max_ns"), list_of(float)),
    **dict.fromkeys(("histogram_keys", "histogram_counts"), str),
}
_WINDOW = {"seconds": float, "ops": dict[str, float], "bytes": dict[str, float]}
_SCHEMA = {
    "started": str,
    "seconds": float,
    "cpu_seconds": float | None,
    "environment": dict[str, Any],
    "error_kinds": dict[str, int],
    "counters": dict[str, int],
    "details": {
        "unknown": dict[str, str],
        "zero_reads": float,
        "qualified": {
            "promises": dict[str, str],
            "tolerance": float,
            "set_up_unchecked": bool,
            "skipped": tuple[str, ...],
            "differences": tuple[str, ...],
            "failed_checks": tuple[str, ...],
        },
        "trials": list_of(fields_of(Trial)),
        "imported": str,
        "steady": fields_of(Steady),
        "stalls": list_of(fields_of(Stall)),
        "unobserved_seconds": float,
        "op_log": fields_of(OpLog),
    },
    "total": _FIGURES,
    "by_op": map_of(_FIGURES),
    "findings": list_of(fields_of(Finding)),
    "threads": list_of(fields_of(ThreadUsage)),
    "samples": {"width": float, "start": float},
    "jobs": dict[str, Any],
    "runs": tuple[Any, ...],
    "limits": list_of({"limit": str, "breach": str}),
    "hosts": dict[str, Any],
    "timeline": {
        "edges": tuple[float, ...],
        "series": map_of(_SERIES),
        "reported": map_of(dict[str, float]),
    },
}


def save(result: Result, path: str | os.PathLike[str]) -> None:
    write_atomically(path, dumps(result), updates=SAVED_RESULT, inputs=inputs_of([result]))


def dumps(result: Result) -> str:
    return json.dumps(to_json(result), allow_nan=False) + "\n"


def parse(content: bytes) -> dict[str, Any]:
    """The JSON of any file that storbench saved, within the limits that hold for all."""
    data: dict[str, Any] = json.loads(content)
    check_bounds(data)
    _check_expansion(data, len(content))
    check_format(data)
    return data


def _check_expansion(data: Any, size: int) -> None:
    """zlib can expand a thousandfold, so the histograms are measured before any is kept."""
    room = _SPARE_BYTES + _MAX_EXPANSION * size
    for packed in _histograms(data):
        room -= len(_inflate(packed, MAX_INTERVALS))
        if room < 0:
            raise ValueError(f"its histograms expand to over {_MAX_EXPANSION} times its size")


def _histograms(data: Any) -> Iterator[str]:
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(value, dict | list):
            yield from _histograms(value)
        elif key in ("histogram_keys", "histogram_counts") and isinstance(value, str):
            yield value


def to_json(result: Result) -> dict[str, Any]:
    parts = {
        "jobs": {name: to_json(job) for name, job in result.jobs.items()},
        "runs": [to_json(run) for run in result.runs],
        "hosts": {name: to_json(host) for name, host in result.hosts.items()},
        "approach": result.approach and to_json(result.approach),
        "samples": result.samples and result.samples.to_json(),
    }
    return {
        "format": FORMAT,
        **_verdict_to_json(result),
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "started": result.started.isoformat(),
        "seconds": result.seconds,
        "cpu_seconds": _finite(result.cpu_seconds),
        "downtime": _finite(result.downtime),
        "total": metrics_to_json(result),
        "by_op": {name: metrics_to_json(figures) for name, figures in result.by_op.items()},
        "findings": [asdict(finding) for finding in result.findings],
        "threads": [asdict(thread) for thread in result.threads],
        **{name: part for name, part in parts.items() if part},
        "timeline": _timeline_to_json(result.timeline),
    }


def _verdict_to_json(result: Result) -> dict[str, Any]:
    limits = [outcome.to_json() for outcome in result.limits]
    return {"verdict": result.verdict, "limits": limits} if result.verdict else {}


def _timeline_to_json(timeline: Timeline) -> dict[str, Any]:
    return {
        "edges": timeline.edges.tolist(),
        "series": {name: _series_to_json(track) for name, track in timeline.series.items()},
        "window": asdict(timeline.rated) if timeline.window or timeline.work else None,
        "work": timeline.work.to_json() if timeline.work else None,
        **({} if timeline.reported is None else {"reported": timeline.reported}),
    }


def check_format(data: dict[str, Any]) -> None:
    check(data, {"format": int})
    if data["format"] != FORMAT:
        raise Refused(f"its format is {data['format']!r}, not {FORMAT}; upgrade storbench")


def check_header(data: dict[str, Any]) -> None:
    check_format(data)
    check(data, {"status": str, "reason": str})
    check_workload(data["workload"], "workload")
    if data["status"] not in ("complete", "interrupted", "failed"):
        raise ValueError(f"its status is {data['status']!r}")


def from_json(data: dict[str, Any]) -> Result:
    check_header(data)
    check(data, _SCHEMA)
    _check_details(data["details"])
    headline(data["workload"])  # every view starts with it
    result = Result(
        _timeline_from_json(data["timeline"]),
        **{name: data[name] for name in _PLAIN_FIELDS},
        started=_time_from_json(data["started"]),
        cpu_seconds=math.nan if data["cpu_seconds"] is None else data["cpu_seconds"],
        findings=tuple(Finding(**finding) for finding in data["findings"]),
        threads=tuple(ThreadUsage(**thread) for thread in data["threads"]),
        approach=from_json(data["approach"]) if "approach" in data else None,
        samples=Samples.from_json(data["samples"]) if "samples" in data else None,
        jobs={name: from_json(job) for name, job in data.get("jobs", {}).items()},
        runs=tuple(from_json(run) for run in data.get("runs", [])),
        hosts={name: from_json(host) for name, host in data.get("hosts", {}).items()},
    )
    _check_whole(result, data["total"])
    return replace(result, limits=_checks_from_json(data.get("limits", []), result))


def _checks_from_json(saved: list[dict[str, Any]], result: Result) -> tuple[Check, ...]:
    """As they were judged then, and by no newer rule. Only their values are taken afresh."""
    checks = check_all(result, (each["limit"] for each in saved))
    breaches = (each.get("breach", "") for each in saved)
    return tuple(replace(c, breach=breach) for c, breach in zip(checks, breaches, strict=True))


def _check_details(details: dict[str, Any]) -> None:
    """Any of them may be absent, but one that is there must be whole."""
    if "steady" in details:
        check_complete(details["steady"], Steady, "details.steady")
    for stall in details.get("stalls", ()):
        check_complete(stall, Stall, "details.stalls")
        _time_from_json(stall["time"], "a stall's time")
    if "op_log" in details:
        check_complete(log := details["op_log"], OpLog, "details.op_log")
        _time_from_json(log["started"], "details.op_log.started")
        if not (log["series"] and 0 <= log["source"] < 2**32) or "\0" in log["path"]:
            raise ValueError("details.op_log has no series, or a wrong source or path")


def _time_from_json(text: str, field: str = "started") -> datetime:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        if time.tzinfo and 1900 < time.year < 9000:
            return time
    raise ValueError(f"{field} is {text!r}, not a plausible time with its time zone")


def _timeline_from_json(data: dict[str, Any]) -> Timeline:
    edges = np.array(data["edges"], np.float64)
    if not 1 <= len(edges) - 1 <= MAX_INTERVALS:
        raise ValueError(f"its timeline does not have 1 to {MAX_INTERVALS:,} intervals")
    if edges[0] != 0 or edges[-1] > MAX_SECONDS or (np.diff(edges) < 0).any():
        raise ValueError("its timeline's edges do not ascend from 0, or span centuries")
    intervals = len(edges) - 1
    series = {name: _series_from_json(track, intervals) for name, track in data["series"].items()}
    window, work, reported = data.get("window"), data.get("work"), data.get("reported")
    if reported is None and any(track.counts.sum() != track.ops.sum() for track in series.values()):
        raise ValueError("its histograms and counts disagree")
    if window is not None:
        check(window, _WINDOW, "timeline.window")
    return Timeline(
        edges,
        series,
        window=None if window is None else Window(**window),
        work=None if work is None else Work.from_json(work, series, intervals),
        reported=reported,
    )


def _check_whole(result: Result, total: dict[str, Any]) -> None:
    """Gates judge the timeline, so it must say what a reader of the file sees."""
    for name in _RATES:
        if not math.isclose(getattr(result, name), total[name], rel_tol=1e-6):
            raise ValueError(f"its timeline does not give its total's {name}")
    for name in ("min", "mean", "max") if result.ops and result.timeline.reported is None else ():
        if not math.isclose(getattr(result.latency, name), total["latency"][name], rel_tol=1e-6):
            raise ValueError(f"its timeline does not give its total's {name} latency")
    if result.ops and not result.seconds:
        raise ValueError("its operations took no time")


def metrics_to_json(figures: Metrics) -> dict[str, Any]:
    latency = {name: _finite(getattr(figures.latency, name)) for name in _LATENCY_FIGURES}
    return {**{name: getattr(figures, name) for name in _RATES}, "latency": latency}


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _pack(numbers: Ints) -> str:
    return base64.b64encode(zlib.compress(numbers.astype("<i8").tobytes())).decode()


def _unpack(packed: str, intervals: int) -> Ints:
    return np.frombuffer(_inflate(packed, intervals), "<i8").astype(np.int64)


def _inflate(packed: str, intervals: int) -> bytes:
    """At most one number more than that many intervals can hold."""
    return zlib.decompressobj().decompress(base64.b64decode(packed), 8 * intervals * BUCKETS + 8)


def _series_to_json(track: Series) -> dict[str, Any]:
    return {
        "ops": track.ops.tolist(),
        "bytes": track.bytes.tolist(),
        "errors": track.errors.tolist(),
        "latency_sum_ns": track.time.tolist(),
        "latency_min_ns": np.where(track.ops > 0, track.least, 0).tolist(),
        "latency_max_ns": track.most.tolist(),
        "histogram_keys": _pack(np.diff(track.keys, prepend=0)),
        "histogram_counts": _pack(track.counts),
    }


def _series_from_json(data: dict[str, Any], intervals: int) -> Series:
    ops, moved, errors = np.array([data[name] for name in ("ops", "bytes", "errors")], np.int64)
    time, least, most = np.array(
        [data[f"latency_{name}_ns"] for name in ("sum", "min", "max")], np.float64
    )
    keys = np.cumsum(_unpack(data["histogram_keys"], intervals))
    counts = _unpack(data["histogram_counts"], intervals)
    in_range = not len(keys) or 0 <= keys.min() <= keys.max() < intervals * BUCKETS
    if not (len(ops) == len(time) == intervals and len(keys) == len(counts) and in_range):
        raise ValueError("its timeline's arrays differ in length")
    if any((numbers < 0).any() for numbers in (ops, moved, errors, time, least, most, counts)):
        raise ValueError("its timeline has a negative count or latency")
    if (np.diff(keys) <= 0).any():
        raise ValueError("its histograms and counts disagree")
    return Series(ops, moved, errors, time, np.where(ops > 0, least, np.inf), most, keys, counts)
