"""A result in fio's terms: its JSON document."""

import errno
import math
import time
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from storbench.dialects.fio.command import VERSION, FioCommand
from storbench.dialects.fio.files import block_size, ios_per_file, series_of
from storbench.dialects.fio.options import FILE_ENGINES, Section
from storbench.dialects.fio.planning import STEADY_METRICS, ReportedJob, criterion_of
from storbench.results.measurement import Metrics
from storbench.results.result import Result, overlaid, pool_runs, summed
from storbench.results.series import Floats, Latency, midpoints, np
from storbench.results.timeline import Timeline
from storbench.runner.live import UNFINISHED

DIRECTIONS = ("read", "write", "trim")
LABELS = (*DIRECTIONS, "mixed")
SAMPLE_SECONDS = 0.5
_STEPS = (2, 4, 10, 20, 50, 100, 250, 500, 750, 1000)
_DEPTHS = ("1", "2", "4", "8", "16", "32", ">=64")
_DISK_COUNTS = (
    *(f"{op}_{name}" for name in ("ios", "sectors", "merges", "ticks") for op in ("read", "write")),
    "in_queue",
)


def merged(result: Result, entry: ReportedJob) -> Result | None:
    """None if the run ended before these jobs began."""
    parts = {name: result.jobs[name] for name in entry.names if name in result.jobs}
    if len(parts) < 2:
        return next(iter(parts.values()), None)
    return summed(parts, overlaid(parts.values()))


def document(result: Result, entries: Sequence[ReportedJob], command: FioCommand) -> dict[str, Any]:
    now = time.time()
    global_options = command.global_options
    jobs = [_job(result, entry, bins="json+" in command.formats) for entry in entries]
    for way in LABELS:
        active = [job for job in jobs if way in job and job[way]["bw_bytes"]]
        wholes: Counter[int] = Counter()
        for job in active:
            wholes[job["groupid"]] += job[way]["bw_bytes"]
        for job in active:
            job[way]["bw_agg"] = 100 * job[way]["bw_bytes"] / wholes[job["groupid"]]
    findings = [vars(finding) for finding in result.findings]
    return {
        "fio version": VERSION,
        "timestamp": int(now),
        "timestamp_ms": int(now * 1000),
        "time": time.ctime(now),
        **({"global options": global_options} if global_options else {}),
        "jobs": jobs,
        "disk_util": _disk_util(result, entries),
        "storbench": {
            "status": result.status,
            "valid": result.valid,
            "findings": findings,
            "warnings": command.warnings,
        },
    }


def _job(result: Result, entry: ReportedJob, bins: bool) -> dict[str, Any]:
    is_waiting = result.reason == UNFINISHED  # a job of a later stage has no error yet
    whole = merged(result, entry) or Result(
        workload={}, status="complete" if is_waiting else "interrupted"
    )
    parts = [result.jobs[name] for name in entry.names if name in result.jobs]
    seconds = max((part.seconds for part in parts), default=0.0)
    runs = [run for part in parts for run in _single_runs(part)]
    threads = [thread for run in runs for thread in run.threads]
    busy = sum(thread.seconds for thread in threads)
    names = {way: series_of(entry.job, way) for way in (*DIRECTIONS, "sync")}
    series = {way: whole[name] if name in whole else Metrics() for way, name in names.items()}
    timed = {name: (figures, seconds) for name, figures in {**series, "mixed": whole}.items()}
    if "read" not in whole and (check := _read_back(parts)):
        timed["read"] = check, check.seconds
    ways = {"mixed": ("mixed",), "both": LABELS}.get(entry.job["unified_rw_reporting"], DIRECTIONS)
    percents = entry.job["percentile_list"]
    # The share of the threads' time that went to reading written blocks back.
    checking = sum(run.counters.get("read_back_ns", 0) for run in runs) / 1e9 / (busy or 1)
    shares = {"read": checking, "write": 1 - checking} if 0 < checking < 1 else {}
    return {
        "jobname": entry.job.name,
        "groupid": entry.group,
        "job_start": int(whole.started.timestamp() * 1000),
        "error": _error(whole),
        "eta": 0,
        "elapsed": math.ceil(seconds),
        **({"job options": entry.options} if entry.options else {}),
        **{
            way: _as_fio_counts(_direction(*timed[way], percents, bins), entry.job, shares.get(way))
            for way in ways
        },
        "sync": {
            "total_ios": series["sync"].ops,
            "lat_ns": _latency(series["sync"].latency, percents, bins),
        },
        "job_runtime": round(busy * 1000),
        "usr_cpu": 100 * sum(thread.user for thread in threads) / (busy or 1),
        "sys_cpu": 100 * sum(thread.system for thread in threads) / (busy or 1),
        "ctx": sum(thread.switches + thread.preemptions for thread in threads),
        "majf": sum(thread.major_faults or 0 for thread in threads),
        "minf": sum(thread.minor_faults or 0 for thread in threads),
        "iodepth_level": _depth_shares(runs),
        "iodepth_submit": {},
        "iodepth_complete": {},
        **_spread(whole.latency),
        "latency_depth": entry.job["iodepth"],
        "latency_target": 0,
        "latency_percentile": 100.0,
        "latency_window": 0,
        **_steady_state(entry.job, parts),
        **({"desc": entry.job["description"]} if entry.job["description"] else {}),
    }


def _single_runs(result: Result) -> list[Result]:
    parts = result.runs or result.hosts.values()
    return [run for part in parts for run in _single_runs(part)] or [result]


def _read_back(parts: Sequence[Result]) -> Result | None:
    """The readings that followed verified writes, which on one host ran one after another."""
    runs = (run for part in parts for run in part.runs or [part])
    saved = [run.details["read_back"] for run in runs if "read_back" in run.details]
    if not saved:
        return None
    from storbench.results.file import from_json  # which loads msgspec

    return pool_runs(list(map(from_json, saved)))


def _depth_shares(runs: Sequence[Result]) -> dict[str, float]:
    counts = np.zeros(len(_DEPTHS))
    for run in runs:
        counts += run.details.get("ios_by_depth", 0)
    return dict(zip(_DEPTHS, (100 * counts / (counts.sum() or 1)).tolist(), strict=True))


def _error(result: Result) -> int:
    """Never 0 for a partial result, since scripts look no further."""
    if result.status == "interrupted":
        return errno.EINTR
    if result.status == "complete" and not result.errors:
        return 0
    return int(getattr(errno, next(iter(result.error_kinds), "EIO"), errno.EIO))


def _direction(
    figures: Metrics, seconds: float, percents: Sequence[float], bins: bool
) -> dict[str, Any]:
    seconds = seconds if figures.ops else 0.0
    latency = _latency(figures.latency, percents, bins)
    _, iops, throughput = samples(figures.timeline, SAMPLE_SECONDS)
    return {
        "io_bytes": figures.bytes,
        "io_kbytes": figures.bytes // 1024,
        "bw_bytes": int(figures.throughput),
        "bw": int(figures.throughput / 1024),
        "iops": figures.iops,
        "runtime": max(round(seconds * 1000), int(figures.ops > 0)),
        "total_ios": figures.ops,
        "short_ios": 0,
        "drop_ios": 0,
        "slat_ns": _latency(Metrics().latency, (), False),
        "clat_ns": latency,
        "lat_ns": latency,
        "bw_agg": 0.0,
        **_sampled("bw", "dev", throughput / 1024 if figures.ops else np.zeros(0)),
        **_sampled("iops", "stddev", iops if figures.ops else np.zeros(0)),
    }


def _as_fio_counts(
    way: dict[str, Any], job: Section, share_of_time: float | None
) -> dict[str, Any]:
    """fio times writes and their verifying reads separately, and counts a file as its blocks."""
    if share_of_time:
        return way | {
            "iops": way["iops"] / share_of_time,
            "bw": int(way["bw"] / share_of_time),
            "bw_bytes": int(way["bw_bytes"] / share_of_time),
            "runtime": math.ceil(way["runtime"] * share_of_time),
        }
    if job["ioengine"] not in FILE_ENGINES:
        return way
    ios = ios_per_file(job)
    size = ios * block_size(job)
    sampled = ("_min", "_max", "_mean")
    moved, rate = way["total_ios"] * size, way["iops"] * size
    return way | {
        **{name: way[name] * ios for name in ("total_ios", "iops", "iops_stddev")},
        **{f"iops{name}": way[f"iops{name}"] * ios for name in sampled},
        **{f"bw{name}": way[f"iops{name}"] * size // 1024 for name in sampled},
        "bw_samples": way["iops_samples"],
        "io_bytes": moved,
        "io_kbytes": moved // 1024,
        "bw_bytes": int(rate),
        "bw": int(rate / 1024),
    }


def _disk_util(result: Result, entries: Sequence[ReportedJob]) -> list[dict[str, Any]]:
    """The jobs of a stage all saw the same counters, so each disk is counted once."""
    if result.hosts:
        return []
    wanted = {name for entry in entries if entry.job["disk_util"] for name in entry.names}
    totals: dict[str, Counter[str]] = {}
    for run in result.runs or [result]:
        for stage in run.workload.get("stages", ()):
            jobs = (run.jobs[name] for name in stage if name in wanted and name in run.jobs)
            disks = {d: s for job in jobs for d, s in job.details.get("disk_stats", {}).items()}
            for disk, stats in disks.items():
                totals.setdefault(disk, Counter()).update(stats)
    return [
        {
            "name": disk,
            **{name: stats[name] for name in _DISK_COUNTS},
            "util": min(100.0, 100 * stats["io_ticks"] / max(1, stats["msec"])),
        }
        for disk, stats in totals.items()
    ]


def samples(timeline: Timeline, width: float) -> tuple[Floats, Floats, Floats]:
    """Each sample's end, IOPS and throughput, over at least about `width`."""
    step = max(1, round(width / (timeline.widths[0] or width)))
    firsts = np.arange(max(1, len(timeline) // step)) * step
    wider = timeline.grouped(firsts)
    return wider.edges[1:], wider.iops, wider.throughput


def _sampled(prefix: str, deviation: str, rates: Floats) -> dict[str, float]:
    some = rates if len(rates) else np.zeros(1)
    return {
        f"{prefix}_min": int(some.min()),
        f"{prefix}_max": int(some.max()),
        f"{prefix}_mean": float(some.mean()),
        f"{prefix}_{deviation}": float(some.std(ddof=1)) if len(some) > 1 else 0.0,
        f"{prefix}_samples": len(rates),
    }


def _latency(latency: Latency, percents: Sequence[float], bins: bool) -> dict[str, Any]:
    if not latency.count:
        return {"min": 0, "max": 0, "mean": 0.0, "stddev": 0.0, "N": 0}
    counted = zip(midpoints(latency.buckets), latency.counts, strict=True)
    return {
        "min": round(latency.min * 1e9),
        "max": round(latency.max * 1e9),
        "mean": latency.mean * 1e9,
        "stddev": latency.stddev * 1e9,
        "N": latency.count,
        "percentile": {f"{p:f}": round(latency.percentile(p) * 1e9) for p in percents},
        **({"bins": {str(round(at * 1e9)): int(n) for at, n in counted}} if bins else {}),
    }


def _spread(latency: Latency) -> dict[str, dict[str, float]]:
    """The percent of operations below each bound, and not below the one before."""
    units = {"latency_ns": 1e-9, "latency_us": 1e-6, "latency_ms": 1e-3}
    bounds = [(key, str(step), step * unit) for key, unit in units.items() for step in _STEPS]
    bounds += [("latency_ms", "2000", 2.0), ("latency_ms", ">=2000", math.inf)]
    places = np.searchsorted([bound for *_, bound in bounds], midpoints(latency.buckets), "right")
    counts = np.bincount(places, latency.counts, len(bounds))
    spread: dict[str, dict[str, float]] = {key: {} for key in units}
    for (key, label, _), count in zip(bounds, counts, strict=True):
        spread[key][label] = 100 * float(count) / (latency.count or 1)
    return spread


def _steady_state(job: Section, parts: Sequence[Result]) -> dict[str, Any]:
    """Its part of a job's JSON, from the last run. Samples that were never taken are zero."""
    rule = criterion_of(job, "")
    if rule is None:
        return {}
    steady: Any = {}
    if parts:
        runs = parts[0].runs or parts
        steady = runs[-1].details.get("steady", {})
    taken = {name: steady.get("rounds", {}).get(name, []) for name in STEADY_METRICS.values()}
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
