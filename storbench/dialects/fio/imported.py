"""Reading the JSON and json+ reports of fio 3 as a Result."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding, no_io, null_engine
from storbench.base.units import format_duration
from storbench.dialects.fio.clones import rates_of
from storbench.dialects.fio.entries import JobFigures, Json, Run, runs_in
from storbench.dialects.fio.options import READ, TRIM, WRITE, Section
from storbench.dialects.fio.values import Weights
from storbench.results.imported import (
    Reported,
    added,
    check_count,
    ended_early,
    joined,
    on_hosts,
    reported_timeline,
    shortfall,
)
from storbench.results.metrics import parse_metric
from storbench.results.result import Result
from storbench.workloads.block import Block

_UNKNOWN_ETA = 2**31 - 1  # in fio's first seconds, even once the jobs are done
_WAITS = {"stonewall", "wait_for_previous"}
_BLOCKING_ENGINES = ("sync", "psync", "vsync", "pvsync", "pvsync2", "mmap", "null")
# A completion percentile stands for the whole latency's if submit time is negligible beside it:
# its mean is within the first share, and the upper bound of its own percentile within the second.
_MEAN_SHARE, _TAIL_SHARE = 0.05, 0.1
_OVERHEAD_NS = 2000  # fio's own work around a blocking call
_NO_PERCENTILES = (
    "Percentiles that would hide the time spent in submitting are left out; to get them all, run "
    "fio with --lat_percentiles=1."
)


def from_text(text: str) -> Result:
    runs: list[Run] = []
    count = 0
    for run in runs_in(text):
        runs.append(run)
        count += max(len(run.entries), len(run.hosts), 1)
        check_count(count, "jobs")
    stages = _named_apart([stage for run in runs for stage in _run(run)])
    if not stages:
        raise Refused(
            "it holds no job with figures; see what fio printed, and run it without create_only "
            "or stats=0"
        )
    # A report that storbench wrote in fio's place keeps its findings.
    own = (run.report.get("storbench", {}) for run in runs)
    found = [Finding(**each) for report in own for each in report.get("findings", ())]
    tool = " and ".join(dict.fromkeys(run.report["fio version"] for run in runs))
    lacks = any(_lacks_percentiles(entry) for run in runs for entry in run.entries)
    return joined(stages, tool, found, _totals(runs[-1]), _NO_PERCENTILES if lacks else "")


def _named_apart(stages: Sequence[Mapping[str, Result]]) -> list[dict[str, Result]]:
    """A job whose name is already taken gets its stage's number as a suffix."""
    used: set[str] = set()
    renamed: list[dict[str, Result]] = []
    for number, stage in enumerate(stages, start=1):
        renamed.append({})
        for name, job in stage.items():
            while name in used:
                name += f"-{number}"
            used.add(name)
            renamed[-1][name] = job
    return renamed


def _totals(run: Run) -> dict[str, Reported]:
    return dict(_series(run.all_clients)) if run.all_clients else {}


def _run(run: Run) -> list[dict[str, Result]]:
    """Clients start together, so their first stages are one stage, and so on."""
    by_host: dict[str, list[JobFigures]] = {host: [] for host in run.hosts.values()}
    for entry in run.entries:
        by_host.setdefault(entry.host, []).append(entry)
    cut_short = _cut_short(run, [host for host, entries in by_host.items() if not entries])
    plans = {host: _host(entries, run, cut_short) for host, entries in by_host.items()}
    if not any(run.hosts.values()):
        return plans.get("", [])
    stages, totals = [], _totals(run)
    for stage in zip_longest(*plans.values(), fillvalue={}):
        jobs: dict[str, dict[str, Result]] = {}
        for host, part in zip(plans, stage, strict=True):
            for name, job in part.items():
                jobs.setdefault(name, {})[host] = job
        stages.append({name: on_hosts(hosts, totals) for name, hosts in jobs.items()})
    return stages


def _cut_short(run: Run, silent_hosts: Sequence[str]) -> str:
    """Why the whole run is incomplete, if it is."""
    if run.signal:
        return run.signal
    if silent_hosts:
        return f"fio's client {silent_hosts[0]} sent no figures"
    # A killed fio leaves a status report as its last, and only that expects more time.
    left = max((entry.figures.get("eta", 0) for entry in run.entries), default=0)
    if 0 < left < _UNKNOWN_ETA:
        return f"fio's last report is from {format_duration(left)} before its expected end"
    return ""


def _host(entries: Sequence[JobFigures], run: Run, cut_short: str) -> list[dict[str, Result]]:
    """One host's stages. A client's clock may be off, so its start is set to the report's time."""
    first = min((entry.start for entry in entries if entry.start), default=0)
    ahead = first - run.written if run.hosts else 0
    stages = []
    for stage in _stages(entries):
        measured = {
            name: clones
            for name, clones in stage.items()
            if not all(clone.job["create_only"] and clone.is_idle for clone in clones)
        }
        jobs = {
            name: _job(clones, clones[0].start - ahead if clones[0].start else run.written)
            for name, clones in measured.items()
        }
        if own := run.report.get("storbench"):
            stages.append({name: ended_early(job, own["status"]) for name, job in jobs.items()})
        else:
            stages.append(_with_status(jobs, stage, cut_short))
    return [stage for stage in stages if stage]


def _stages(entries: Sequence[JobFigures]) -> list[dict[str, list[JobFigures]]]:
    """Each job's clones. A new group waits for the last, unless only `new_group` began it."""
    stages: list[dict[str, list[JobFigures]]] = []
    group = None
    for entry in entries:
        joins = "new_group" in entry.options and not entry.options.keys() & _WAITS
        begins = entry.figures["groupid"] != group and not joins
        if not stages or begins or entry.options.get("wait_for") in stages[-1]:
            stages.append({})
        group = entry.figures["groupid"]
        stages[-1].setdefault(entry.figures["jobname"], []).append(entry)
    return stages


def _with_status(
    jobs: dict[str, Result], stage: Mapping[str, list[JobFigures]], cut_short: str
) -> dict[str, Result]:
    """fio gives no error for a job that was cut short."""
    reasons = {
        name: cut_short or shortfall("fio", job.seconds, _runtime(stage[name][0]))
        for name, job in jobs.items()
    }
    entries = [clones[0] for clones in stage.values()]
    has_exitall = any(entry.job["exitall"] for entry in entries)
    may_have_ended = not all(reasons.values()) or any(map(_hides_jobs, entries))
    if has_exitall and may_have_ended and not cut_short:
        return jobs
    interrupted = {
        name: replace(job, status="interrupted", reason=reasons[name])
        for name, job in jobs.items()
        if reasons[name] and job.status == "complete"
    }
    return jobs | interrupted


def _runtime(entry: JobFigures) -> float:
    """The time for which it had to run, or 0."""
    job = entry.job
    is_steady = entry.figures.get("steadystate", {}).get("attained")
    is_fixed = job["time_based"] and not is_steady and "latency_target" not in job.typed
    return float(job["runtime"] or 0) if is_fixed else 0.0


def _hides_jobs(entry: JobFigures) -> bool:
    """With `group_reporting`, one entry stands for all of a group's jobs, with one's options."""
    job, figures = entry.job, entry.figures
    if not job["group_reporting"]:
        return False
    if job["name"] and job["name"] != figures["jobname"]:
        return True
    if entry.host and figures["groupid"] and "job options" not in figures:
        return True  # a client can lose the options of its later groups
    pattern = job.typed.get("rw", "read")
    for way in ("read", "write"):
        is_asked = way in pattern or "rw" in pattern or (way == "read" and _verifies_after(job))
        if way in entry.times and not is_asked:
            return True
    # job_runtime is the sum of all threads' times, so more than numjobs can explain means others.
    return bool(figures.get("job_runtime", 0) / 1000 > (job["numjobs"] + 0.5) * _seconds(entry))


def _verifies_after(job: Section) -> bool:
    """Whether its only reads are a pass that follows its writes."""
    verifies = job["verify"] or job.typed.get("verify", "0") != "0"
    only_writes = re.match("(rand)?write", job.typed.get("rw", ""))
    return bool(verifies and only_writes and not job["verify_backlog"])


def _seconds(entry: JobFigures) -> float:
    times, job = entry.times, entry.job
    if not _verifies_after(job):
        return max(times.values(), default=0.0)
    if "mixed" in times:  # its time is only that of the longer pass
        threads = max(job["numjobs"], 1) if job["group_reporting"] else 1
        return float(max(times["mixed"], entry.figures.get("job_runtime", 0) / 1000 / threads))
    return sum(times.values())


def _job(clones: Sequence[JobFigures], began: float) -> Result:
    """Without json+ the clones' percentiles can't be added, so each is kept as a job too."""
    parts = [dict(_series(clone)) for clone in clones]
    figures = [clone.figures for clone in clones]
    names = dict.fromkeys(name for part in parts for name in part)
    series = {name: added([part[name] for part in parts if name in part]) for name in names}
    result = Result(
        reported_timeline(series, seconds=max(map(_seconds, clones))),
        workload=_workload(clones[0]),
        environment={"host": host} if (host := clones[0].host) else {},
        started=datetime.fromtimestamp(0, UTC) + timedelta(seconds=began),
        cpu_seconds=sum(
            (each["usr_cpu"] + each["sys_cpu"]) / 100 * each.get("job_runtime", math.nan) / 1000
            for each in figures
        ),
    )
    if len(clones) > 1:
        each = {str(n): _job([clone], began) for n, clone in enumerate(clones, start=1)}
        result = replace(result, jobs=each)
    if error := next((each["error"] for each in figures if each["error"]), 0):
        reason = f"fio reported error {error} ({os.strerror(error)})"
        result = replace(result, status="failed", reason=reason)
    return result.with_findings(_findings(result))


def _findings(result: Result) -> Iterator[Finding]:
    if result.workload["engine"] == "null":
        yield null_engine()
    if result.errors:
        yield finding("errors", f"{result.errors:,} I/Os failed, and fio counts them as done.")
    if not result.ops:
        yield no_io()


def _series(entry: JobFigures) -> Iterator[tuple[str, Reported]]:
    errors = entry.figures.get("total_err", 0)  # fio does not say of which direction
    for way, seconds in entry.times.items():
        figures = entry.figures[way]
        latency, bins = _in_seconds(_whole_latency(figures, entry))
        yield (
            way,
            Reported(figures["total_ios"], figures["io_bytes"], seconds, latency, bins, errors),
        )
        errors = 0
    sync = entry.figures.get("sync", {})
    count = sync.get("lat_ns", {}).get("N") or sync.get("total_ios")
    seconds = max(entry.times.values(), default=0.0)
    if count and seconds:
        yield "sync", Reported(count, 0, seconds, *_in_seconds(_timing(sync, "lat_ns")))


def _timing(figures: Json, kind: str) -> Json:
    """Empty if it was not timed. Older versions pad the percentiles with zeros."""
    timing = figures.get(kind, {})
    if not timing.get("max"):
        return {}
    percentiles = {p: value for p, value in timing.get("percentile", {}).items() if float(p)}
    return {**timing, "percentile": percentiles}


def _whole_latency(figures: Json, entry: JobFigures) -> Json:
    """Submit time and completion time together. By default only the latter has percentiles."""
    whole, completion, submit = (_timing(figures, f"{kind}_ns") for kind in ("lat", "clat", "slat"))
    # A blocking engine's completion time is that of its whole call.
    blocks = not submit and entry.options.get("ioengine", "psync") in _BLOCKING_ENGINES
    if not whole:
        return completion if blocks else {}
    if whole["percentile"] or not completion:
        return whole
    gap = whole["mean"] - completion["mean"]
    if blocks and gap <= _OVERHEAD_NS:
        kept = completion["percentile"]
    else:
        spread = abs(whole["stddev"] - completion["stddev"])
        submit = submit or {"mean": gap, "stddev": spread, "max": whole["max"]}
        kept = {
            percent: value
            for percent, value in completion["percentile"].items()
            if max(gap, submit["mean"]) <= _MEAN_SHARE * value
            and _highest_percentile(submit, float(percent)) <= _TAIL_SHARE * value
        }
    # A histogram gives every percentile, so it is kept only if they all were.
    bins = completion.get("bins", {}) if kept and kept == completion["percentile"] else {}
    return {**whole, "percentile": kept, "bins": bins}


def _highest_percentile(timing: Json, percent: float) -> float:
    """An upper bound from the mean and the standard deviation, by Cantelli's inequality."""
    if percent >= 100:
        return float(timing["max"])
    deviations = math.sqrt(percent / (100 - percent))
    return float(min(timing["max"], timing["mean"] + deviations * timing["stddev"]))


def _lacks_percentiles(entry: JobFigures) -> bool:
    return any(
        len(_whole_latency(entry.figures[way], entry).get("percentile", ()))
        < len(_timing(entry.figures[way], "clat_ns").get("percentile", ()))
        for way in entry.times
    )


def _in_seconds(timing: Json) -> tuple[dict[str, float], dict[int, int]]:
    """Its figures by name, and its histogram."""
    if not timing:
        return {}, {}
    known = {name: timing[name] for name in ("min", "mean", "max", "stddev")}
    for percent, value in timing["percentile"].items():
        known[parse_metric(f"p{percent}".replace("p100.000000", "p100")).figure] = value
    bins = {int(at): count for at, count in timing.get("bins", {}).items() if count}
    return {name: value / 1e9 for name, value in known.items()}, bins


def _workload(entry: JobFigures) -> dict[str, Any]:
    """What views and comparisons use. The other options may hold secrets, so none is kept."""
    job, engine = entry.job, entry.options.get("ioengine", "psync")
    if _hides_jobs(entry):
        return {"kind": "block", "pattern": "a group of jobs", "engine": engine}
    reads, writes = _sizes(job, READ), _sizes(job, WRITE)
    pattern = job.typed.get("rw", "read").replace("readwrite", "rw")
    is_mixed = pattern.endswith("rw")
    way = WRITE if "write" in pattern else READ
    size = job["size"] if isinstance(job["size"], int) else None
    if size and job["offset_increment"] == size:  # each clone has a slice
        size *= job["numjobs"]
    jumps = job["percentage_random"][way]
    given = {
        "read_percent": job["rwmixread"] if is_mixed else None,
        "write_block_size": writes if is_mixed and writes != reads else None,
        "random_percent": jumps if jumps < 100 and pattern.startswith("rand") else None,
        **((job["random_distribution"] or {}) if pattern.startswith("rand") else {}),
        "size": size,
        "duration": job["runtime"],
        "write_through": job["sync"],
        **{name: job[name] or None for name in ("fsync", "fdatasync", "end_fsync")},
        "think_time": job["thinktime"] or None,
        "burst": job["thinktime_blocks"] if job["thinktime"] else None,
    }
    workload = {
        "kind": "block",
        "pattern": pattern,
        "block_size": _sizes(job, TRIM if "trim" in pattern else way),
        "threads": job["numjobs"],
        "queue_depth": job["iodepth"],
        "engine": engine,
        "direct": bool(job["direct"]),
        **{name: value for name, value in given.items() if value is not None},
    }
    rates = rates_of(job, Block.described_by(workload))  # of each clone
    caps = ("max_rate", "max_read_rate", "max_write_rate")
    return workload | {name: rates[name] * job["numjobs"] for name in caps if rates.get(name)}


def _sizes(job: Section, way: int) -> int | list[list[float]]:
    weights: Weights = job["bssplit"][way] or job["bs"][way]
    sizes = [size for size, share in weights.items() if share]
    return sizes[0] if len(sizes) == 1 else [[size, weights[size]] for size in sizes]
