"""Reading the JSON and json+ reports of fio 3 as a Result."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding
from storbench.base.units import format_duration
from storbench.dialects.fio.section import Section, Setting
from storbench.results.imported import Reported, added, ended_early, joined, reported_timeline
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
    **dict.fromkeys(("groupid", "error", "total_err", "eta"), int),
    **dict.fromkeys(("usr_cpu", "sys_cpu", "job_runtime", "job_start"), float),
    "jobname": str,
    "job options": dict[str, str],
    "steadystate": {"attained": int},
}
_REPORT = {
    "fio version": str,
    "timestamp": float,
    "global options": dict[str, str],
    **dict.fromkeys(("jobs", "client_stats"), list_of(_JOB)),
    "storbench": {"status": str, "findings": list_of(fields_of(Finding))},
}
_SLACK, _SLACK_SHARE = 0.25, 0.01  # by which a whole job's time can fall short of its runtime
_UNKNOWN_ETA = 2**31 - 1  # in fio's first seconds, even once the jobs are done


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
    signal = re.search(r"(?m)^fio: terminating on signal \d{1,3}", text)
    cut_short = signal[0] if signal else _time_left(report)
    stages = [_stage(stage, report, cut_short) for stage in _stages(entries, report)]
    # A report that storbench wrote in fio's place keeps its findings.
    found = (Finding(**each) for each in report.get("storbench", {}).get("findings", ()))
    return joined(stages, version, found)


def _last_report(text: str) -> Json:
    """fio prints notes around it, and with --status-interval, earlier reports before it."""
    starts = re.finditer(r'\{\s*"fio version"', text)
    start = max((match.start() for match in starts), default=text.find("{"))
    report: Json = json.JSONDecoder().raw_decode(text, start)[0]
    return report


def _time_left(report: Json) -> str:
    """A killed fio leaves a status report as its last, and only that expects more time."""
    left = max((job.get("eta", 0) for job in report.get("jobs", ())), default=0)
    if not 0 < left < _UNKNOWN_ETA:
        return ""
    return f"fio's last report is from {format_duration(left)} before its expected end"


def _options(entry: Json, report: Json) -> dict[str, str]:
    return {**report.get("global options", {}), **entry.get("job options", {})}


def _section(entry: Json, report: Json) -> Section:
    job = Section("", [])
    for name, text in _options(entry, report).items():
        with suppress(Refused):
            job.apply(Setting(name, text))
    return job


def _stages(entries: Sequence[Json], report: Json) -> list[dict[str, list[Json]]]:
    """Each job's clones. A new group waits for the last, unless only `new_group` began it."""
    stages: list[dict[str, list[Json]]] = []
    names: dict[tuple[int, str], str] = {}
    group = None
    for entry in entries:
        options = _options(entry, report)
        joins = "new_group" in options and not options.keys() & {"stonewall", "wait_for_previous"}
        waits = (len(stages), options.get("wait_for")) in names
        if not stages or waits or (entry["groupid"] != group and not joins):
            stages.append({})
        group, name = entry["groupid"], entry["jobname"]
        key = len(stages), name
        names.setdefault(key, f"{name}-{len(stages)}" if name in names.values() else name)
        stages[-1].setdefault(names[key], []).append(entry)
    return stages


def _stage(stage: Mapping[str, list[Json]], report: Json, cut_short: str) -> dict[str, Result]:
    """fio gives no error for a job that was cut short. storbench's own report has a status."""
    jobs = {name: _job(clones, report) for name, clones in stage.items()}
    if own := report.get("storbench"):
        return {name: ended_early(job, own["status"]) for name, job in jobs.items()}
    reasons = {
        name: cut_short or _shortfall(clones[0], report, jobs[name].seconds)
        for name, clones in stage.items()
    }
    entries = [clones[0] for clones in stage.values()]
    has_exitall = any(_section(entry, report)["exitall"] for entry in entries)
    may_have_ended = not all(reasons.values()) or any(_hides_jobs(e, report) for e in entries)
    if has_exitall and may_have_ended and not cut_short:
        return jobs
    return {
        name: replace(job, status="interrupted", reason=reasons[name])
        if reasons[name] and job.status == "complete"
        else job
        for name, job in jobs.items()
    }


def _shortfall(entry: Json, report: Json, seconds: float) -> str:
    """Says how a job that should have run for a fixed time did not."""
    job = _section(entry, report)
    ends_itself = entry.get("steadystate", {}).get("attained") or "latency_target" in job.typed
    asked = job["runtime"] if job["time_based"] and not ends_itself else 0
    if not asked or seconds >= asked - max(_SLACK, _SLACK_SHARE * asked):
        return ""
    return f"fio ran for {format_duration(seconds)} of its runtime of {format_duration(asked)}"


def _hides_jobs(entry: Json, report: Json) -> bool:
    """With `group_reporting`, one entry stands for all of a group's jobs, with one's options."""
    job = _section(entry, report)
    if not job["group_reporting"]:
        return False
    if job["name"] and job["name"] != entry["jobname"]:
        return True
    times = _times(entry)
    pattern = job.typed.get("rw", "read")
    for way in ("read", "write"):
        is_asked = way in pattern or "rw" in pattern or (way == "read" and _verifies_after(job))
        if way in times and not is_asked:
            return True
    # That is the sum of its threads' times.
    return bool(entry.get("job_runtime", 0) / 1000 > (job["numjobs"] + 0.5) * _seconds(entry, job))


def _verifies_after(job: Section) -> bool:
    """Whether its only reads are a pass that follows its writes."""
    verifies = job["verify"] or job.typed.get("verify", "0") != "0"
    only_writes = re.match("(rand)?write", job.typed.get("rw", ""))
    return bool(verifies and only_writes and not job["verify_backlog"])


def _times(entry: Json) -> dict[str, float]:
    """Of each direction that did I/O. Its rate has more digits than its runtime."""
    ways: list[str] = [way for way in ("read", "write", "trim") if way in entry] or ["mixed"]
    return {
        way: figures["total_ios"] / figures["iops"]
        if figures["iops"]
        else figures["runtime"] / 1000
        for way in ways
        if (figures := entry[way])["total_ios"]
    }


def _seconds(entry: Json, job: Section) -> float:
    times = _times(entry)
    if not _verifies_after(job):
        return max(times.values(), default=0.0)
    if "mixed" in times:  # its time is only that of the longer pass
        threads = max(job["numjobs"], 1) if job["group_reporting"] else 1
        return float(max(times["mixed"], entry.get("job_runtime", 0) / 1000 / threads))
    return sum(times.values())


def _job(clones: Sequence[Json], report: Json) -> Result:
    """Without json+ the clones' percentiles can't be added, so each is kept as a job too."""
    first, parts = clones[0], [dict(_series(clone)) for clone in clones]
    names = dict.fromkeys(name for part in parts for name in part)
    began = first["job_start"] / 1000 if first.get("job_start") else report["timestamp"]
    series = {name: added([part[name] for part in parts if name in part]) for name in names}
    seconds = max(_seconds(clone, _section(clone, report)) for clone in clones)
    result = Result(
        reported_timeline(series, seconds=seconds),
        workload=_workload(first, report),
        started=datetime.fromtimestamp(0, UTC) + timedelta(seconds=began),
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
    seconds = 0.0
    for way, own in _times(entry).items():
        figures = entry[way]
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


def _workload(entry: Json, report: Json) -> dict[str, Any]:
    """What views and comparisons use. The other options may hold secrets, so none is kept."""
    job, engine = _section(entry, report), _options(entry, report).get("ioengine", "psync")
    if _hides_jobs(entry, report):
        return {"kind": "block", "pattern": "a group of jobs", "engine": engine}
    sizes = {size for direction in job["bs"] for size in direction}
    return {
        "kind": "block",
        "pattern": job.typed.get("rw", "read"),
        "block_size": sizes.pop() if len(sizes) == 1 and not any(job["bssplit"]) else None,
        "threads": job["numjobs"],
        "queue_depth": job["iodepth"],
        "engine": engine,
        "direct": bool(job["direct"]),
        **{name: job[name] for name in ("fsync", "fdatasync") if job[name]},
    }
