"""The result file: JSON that people and scripts can read, and that loads back whole."""

import base64
import json
import math
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict, astuple
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from storbench.errors import Refused, refusing_os_errors
from storbench.inputs import check_results
from storbench.results.findings import Finding
from storbench.results.histogram import BUCKETS, Ints
from storbench.results.result import Figures, Result, ThreadUsage
from storbench.results.timeline import Timeline
from storbench.results.track import Track
from storbench.results.work import Window, Work
from storbench.saving import protect, write_atomically
from storbench.views.text import headline

T = TypeVar("T")
FORMAT = 1
SAVED_RESULT = "a saved result that was read as input"
# What reading JSON of the wrong shape can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_RATES = ("ops", "bytes", "errors", "iops", "throughput")
_LATENCY_FIGURES = ("min", "mean", "max", "p50", "p90", "p99", "p99.9")
_PLAIN_FIELDS = {
    "workload": dict,
    "environment": dict,
    "status": str,
    "reason": str,
    "error_kinds": dict,
    "counters": dict,
    "details": dict,
}


def save(result: Result, path: str | os.PathLike[str]) -> None:
    check_results(path, [result])
    write_atomically(path, dumps(result), updates=SAVED_RESULT)


def dumps(result: Result) -> str:
    return json.dumps(to_json(result), allow_nan=False) + "\n"


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save` or `--save` wrote."""
    return read(path, from_json)


def read(path: str | os.PathLike[str], convert: Callable[[Any], T]) -> T:
    with refusing_os_errors():
        content = Path(os.path.expanduser(path)).read_bytes()
    protect(os.path.expanduser(path), SAVED_RESULT)
    try:
        return convert(json.loads(content))
    except Refused as error:
        raise Refused(f"{path}: {error}") from None
    except (*DAMAGE, zlib.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Refused(f"{path} is not a storbench result, or is damaged: {cause}") from None


def to_json(result: Result) -> dict[str, Any]:
    parts = {
        "jobs": {name: to_json(job) for name, job in result.jobs.items()},
        "runs": [to_json(run) for run in result.runs],
        "hosts": {name: to_json(host) for name, host in result.hosts.items()},
    }
    return {
        "format": FORMAT,
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "started": result.started.isoformat(),
        "seconds": result.seconds,
        "cpu_seconds": _finite(result.cpu_seconds),
        "total": figures_to_json(result),
        "by_op": {name: figures_to_json(figures) for name, figures in result.by_op.items()},
        "findings": [asdict(finding) for finding in result.findings],
        "threads": [asdict(thread) for thread in result.threads],
        **{name: part for name, part in parts.items() if part},
        "timeline": _timeline_to_json(result.timeline),
    }


def _timeline_to_json(timeline: Timeline) -> dict[str, Any]:
    return {
        "edges": timeline.edges.tolist(),
        "series": {name: _track_to_json(track) for name, track in timeline.series.items()},
        "window": asdict(timeline.rated) if timeline.window or timeline.work else None,
        "work": timeline.work.to_json() if timeline.work else None,
    }


def _timeline_from_json(data: dict[str, Any]) -> Timeline:
    edges = np.array(data["edges"], np.float64)
    intervals = len(edges) - 1
    series = {name: _track_from_json(track, intervals) for name, track in data["series"].items()}
    window, work = data.get("window"), data.get("work")
    return Timeline(
        edges,
        series,
        window=Window(**window) if window else None,
        work=Work.from_json(work, series, intervals) if work else None,
    )


def check_format(data: dict[str, Any]) -> None:
    if data["format"] != FORMAT:
        raise Refused(f"its format is {data['format']!r}, not {FORMAT}; upgrade storbench")


def check_header(data: dict[str, Any]) -> None:
    check_format(data)
    if "checks" in data:
        raise Refused("it holds a validation, not a result; open it with `storbench show`")
    if data["status"] not in ("complete", "interrupted", "failed"):
        raise ValueError(f"its status is {data['status']!r}")


def from_json(data: dict[str, Any]) -> Result:
    check_header(data)
    if "swept" in data:
        raise Refused("it holds a sweep, not one result; save one of its results by itself")
    result = Result(
        _timeline_from_json(data["timeline"]),
        **{name: data[name] for name in _PLAIN_FIELDS},
        started=datetime.fromisoformat(data["started"]),
        cpu_seconds=math.nan if data["cpu_seconds"] is None else data["cpu_seconds"],
        findings=tuple(Finding(**finding) for finding in data["findings"]),
        threads=tuple(ThreadUsage(**thread) for thread in data["threads"]),
        jobs={name: from_json(job) for name, job in data.get("jobs", {}).items()},
        runs=tuple(from_json(run) for run in data.get("runs", [])),
        hosts={name: from_json(host) for name, host in data.get("hosts", {}).items()},
    )
    _check_whole(result, data["total"])
    return result


def _check_whole(result: Result, total: dict[str, Any]) -> None:
    """Gates judge the timeline, so it must say what a reader of the file sees."""
    for name in _RATES:
        if not math.isclose(getattr(result, name), total[name], rel_tol=1e-6):
            raise ValueError(f"its timeline does not give its total's {name}")
    for name in ("min", "mean", "max") if result.ops else ():
        if not math.isclose(getattr(result.latency, name), total["latency"][name], rel_tol=1e-6):
            raise ValueError(f"its timeline does not give its total's {name} latency")
    for name, kind in _PLAIN_FIELDS.items():
        if not isinstance(getattr(result, name), kind):
            raise ValueError(f"its {name} is not {'text' if kind is str else 'an object'}")
    if not all(tuple(map(type, astuple(f))) == (str, bool, str, bool) for f in result.findings):
        raise ValueError("a finding's code or message is not text, or its flags are not booleans")
    headline(result.workload)  # every view starts with it
    if not isinstance(result.workload.get("accept", []), list | tuple):
        raise ValueError("its workload's accept is not a list")


def figures_to_json(figures: Figures) -> dict[str, Any]:
    latency = {name: _finite(getattr(figures.latency, name)) for name in _LATENCY_FIGURES}
    return {**{name: getattr(figures, name) for name in _RATES}, "latency": latency}


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _pack(numbers: Ints) -> str:
    return base64.b64encode(zlib.compress(numbers.astype("<i8").tobytes())).decode()


def _unpack(packed: str, most: int) -> Ints:
    content = zlib.decompressobj().decompress(base64.b64decode(packed), 8 * most + 8)
    return np.frombuffer(content, "<i8").astype(np.int64)


def _track_to_json(track: Track) -> dict[str, Any]:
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


def _track_from_json(data: dict[str, Any], intervals: int) -> Track:
    ops, moved, errors = np.array([data[name] for name in ("ops", "bytes", "errors")], np.int64)
    time, least, most = np.array(
        [data[f"latency_{name}_ns"] for name in ("sum", "min", "max")], np.float64
    )
    keys = np.cumsum(_unpack(data["histogram_keys"], intervals * BUCKETS))
    counts = _unpack(data["histogram_counts"], intervals * BUCKETS)
    in_range = not len(keys) or 0 <= keys.min() <= keys.max() < intervals * BUCKETS
    if not (len(ops) == len(time) == intervals and len(keys) == len(counts) and in_range):
        raise ValueError("its timeline's arrays differ in length")
    if counts.sum() != ops.sum():
        raise ValueError("its histograms and counts disagree")
    return Track(ops, moved, errors, time, np.where(ops > 0, least, np.inf), most, keys, counts)
