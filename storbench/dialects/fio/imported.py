"""Reading the JSON and json+ reports of fio 3 as a Result."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding
from storbench.dialects.fio.section import Section, Setting
from storbench.results.imported import Reported, added, joined, timeline_of
from storbench.results.metrics import parse_metric
from storbench.results.result import Result
from storbench.results.schema import check, check_bounds, fields_of, list_of

Json: TypeAlias = dict[str, Any]

_LATENCY = {
    **dict.fromkeys(("min", "max", "mean", "stddev"), float),
    "N": int,
    "percentile": dict[str, float],
    "bins": dict[str, int],
}
_DIRECTION = {
    **dict.fromkeys(("total_ios", "io_bytes"), int),
    **dict.fromkeys(("runtime", "iops"), float),
    **dict.fromkeys(("lat_ns", "clat_ns"), _LATENCY),
}
_JOB = {
    **dict.fromkeys(("read", "write", "trim", "mixed", "sync"), _DIRECTION),
    **dict.fromkeys(("groupid", "error", "total_err"), int),
    **dict.fromkeys(("usr_cpu", "sys_cpu", "job_runtime", "job_start"), float),
    "jobname": str,
    "job options": dict[str, str],
}
_REPORT = {
    "fio version": str,
    "timestamp": float,
    "global options": dict[str, str],
    **dict.fromkeys(("jobs", "client_stats"), list_of(_JOB)),
    "storbench": {"findings": list_of(fields_of(Finding))},
}


def from_text(text: str) -> Result:
    report = _last_report(text)
    check_bounds(report)
    check(report, _REPORT)
    version = report["fio version"]
    if re.match(r"fio-[012]\.", version):
        raise Refused(f"it is from {version}, and only the reports of fio 3 can be read")
    entries = report.get("jobs") or [
        job for job in report.get("client_stats", ()) if job["jobname"] != "All clients"
    ]
    if not entries:
        raise ValueError("it holds no job")
    stages = [
        {name: _job(clones, report) for name, clones in stage.items()}
        for stage in _stages(entries, report)
    ]
    # A report that storbench wrote in fio's place keeps its findings.
    found = (Finding(**each) for each in report.get("storbench", {}).get("findings", ()))
    return joined(stages, version, found)


def _last_report(text: str) -> Json:
    """fio prints notes around it, and with --status-interval, earlier reports before it."""
    starts = re.finditer(r'\{\s*"fio version"', text)
    start = max((match.start() for match in starts), default=text.find("{"))
    report: Json = json.JSONDecoder().raw_decode(text, start)[0]
    return report


def _options(entry: Json, report: Json) -> dict[str, str]:
    return {**report.get("global options", {}), **entry.get("job options", {})}


def _stages(entries: Sequence[Json], report: Json) -> list[dict[str, list[Json]]]:
    """Each job's clones. A new group waits for the last, unless only `new_group` began it."""
    stages: list[dict[str, list[Json]]] = []
    names: dict[tuple[int, str], str] = {}
    group = None
    for entry in entries:
        options = _options(entry, report)
        joins = "new_group" in options and not options.keys() & {"stonewall", "wait_for_previous"}
        if not stages or (entry["groupid"] != group and not joins):
            stages.append({})
        group, name = entry["groupid"], entry["jobname"]
        key = len(stages), name
        names.setdefault(key, f"{name}-{len(stages)}" if name in names.values() else name)
        stages[-1].setdefault(names[key], []).append(entry)
    return stages


def _job(clones: Sequence[Json], report: Json) -> Result:
    """Without json+ the clones' percentiles can't be added, so each is kept as a job too."""
    first, parts = clones[0], [dict(_series(clone)) for clone in clones]
    names = dict.fromkeys(name for part in parts for name in part)
    began = first["job_start"] / 1000 if first.get("job_start") else report["timestamp"]
    result = Result(
        timeline_of({name: added([p[name] for p in parts if name in p]) for name in names}),
        workload=_workload(_options(first, report)),
        started=datetime.fromtimestamp(began, UTC),
        cpu_seconds=sum(
            (c["usr_cpu"] + c["sys_cpu"]) / 100 * c.get("job_runtime", float("nan")) / 1000
            for c in clones
        ),
    )
    if len(clones) > 1:
        each = {str(number): _job([clone], report) for number, clone in enumerate(clones, start=1)}
        result = replace(result, jobs=each)
    if error := next((clone["error"] for clone in clones if clone["error"]), 0):
        reason = f"fio reported error {error} ({os.strerror(error)})"
        result = replace(result, status="failed", reason=reason)
    return result.with_findings(_findings(result))


def _findings(result: Result) -> Iterator[Finding]:
    if result.workload["engine"] == "null":
        yield finding("null-engine", "The null engine did no I/O, so this says nothing of storage.")
    if result.errors:
        yield finding("errors", f"{result.errors:,} I/Os failed, and fio counts them as done.")
    if not result.ops:
        yield finding("unmeasured", "The job did no I/O.")


def _series(entry: Json) -> Iterator[tuple[str, Reported]]:
    errors = entry.get("total_err", 0)  # fio does not say of which direction
    ways: list[str] = [way for way in ("read", "write", "trim") if way in entry] or ["mixed"]
    seconds = 0.0
    for way in (way for way in ways if entry[way]["total_ios"]):
        figures = entry[way]
        # The rate has more digits than the runtime, which is in whole milliseconds.
        own = (
            figures["total_ios"] / figures["iops"] if figures["iops"] else figures["runtime"] / 1000
        )
        reported = Reported(figures["total_ios"], figures["io_bytes"], own, *_latency(figures))
        yield way, replace(reported, errors=errors)
        errors, seconds = 0, max(seconds, own)
    sync = entry.get("sync", {})
    if count := seconds and (sync.get("lat_ns", {}).get("N") or sync.get("total_ios")):
        yield "sync", Reported(count, 0, seconds, *_latency(sync))


def _latency(figures: Json) -> tuple[dict[str, float], dict[int, int]]:
    """All of one kind: the one that has percentiles, which by default is completion latency."""
    kinds = [figures[key] for key in ("lat_ns", "clat_ns") if figures.get(key, {}).get("max")]
    if not kinds:
        return {}, {}
    timed = next((kind for kind in kinds if kind.get("percentile")), kinds[0])
    known = {name: timed[name] for name in ("min", "mean", "max", "stddev")}
    for percent, value in timed.get("percentile", {}).items():
        if float(percent):  # older versions pad the list with zeros
            known[parse_metric(f"p{percent}".replace("p100.000000", "p100")).figure] = value
    bins = {int(at): count for at, count in timed.get("bins", {}).items() if count}
    return {name: value / 1e9 for name, value in known.items()}, bins


def _workload(options: Mapping[str, str]) -> dict[str, Any]:
    """What views and comparisons use. The other options may hold secrets, so none is kept."""
    job = Section("", [])
    for name, text in options.items():
        with suppress(Refused):
            job.apply(Setting(name, text))
    sizes = {size for direction in job["bs"] for size in direction}
    return {
        "kind": "block",
        "pattern": job.typed.get("rw", "read"),
        "block_size": sizes.pop() if len(sizes) == 1 and not any(job["bssplit"]) else None,
        "threads": job["numjobs"],
        "queue_depth": job["iodepth"],
        "engine": options.get("ioengine", "psync"),
        "direct": bool(job["direct"]),
        **{name: job[name] for name in ("fsync", "fdatasync") if job[name]},
    }
