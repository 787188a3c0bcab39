"""A sweep at a glance: findings, the answer, and a row for each run."""

import math
from typing import Any

from storbench.base.text import printable
from storbench.base.units import format_count, format_duration, format_throughput, plural
from storbench.results.limits import parse_limit
from storbench.results.metrics import Metric, headline_latency
from storbench.results.result import Result
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Point, Sweep, is_sound, load_option, value_of
from storbench.views.document import Document, Notice, Paragraph, Table
from storbench.views.result import metric_cells, metric_headings, notices
from storbench.workloads.labels import headline, option_text

_LATENCIES = ("mean", "p50", "p99", "p99.9")
_DEPENDENT = ("engine", "queue_depth", "objects")


def document(sweep: Sweep) -> Document:
    return [
        *sweep_notices(sweep),
        Paragraph(sweep_headline(sweep), "title"),
        _table(sweep),
        *(Paragraph(line, "answer") for line in conclusions(sweep)),
    ]


def sweep_notices(sweep: Sweep) -> list[Notice]:
    return notices(sweep.status, sweep.reason, sweep.findings, sweep)


def sweep_headline(sweep: Sweep, with_target: bool = True) -> str:
    """What all the runs had in common."""
    workloads = [_only_job(run.workload) for run in sweep] or [sweep.workload]
    varying = {*sweep.swept, "max_rate"} if isinstance(sweep, LimitSearch) else set(sweep.swept)
    common = {
        name: value
        for name, value in workloads[0].items()
        if name == "stages"
        or (name not in varying and all(w.get(name) == value for w in workloads))
    }
    return headline(common, with_target)


def _only_job(workload: Any) -> Any:
    jobs = [job for stage in workload.get("stages", ()) for job in stage.values()]
    return jobs[0] if len(jobs) == 1 else workload


def conclusions(sweep: Sweep) -> list[str]:
    if isinstance(sweep, LimitSearch):
        return [sweep.conclusion[0].upper() + sweep.conclusion[1:] + "."]
    lines = [f"Knee at {knee.label}: {reading(knee.result)}." for knee in sweep.knees]
    if not lines and load_option(sweep.swept) and sum(map(is_sound, sweep)) > 2:
        lines.append("No knee in this range: sweep more and heavier loads.")
    return lines


def reading(run: Result) -> str:
    moved = f", {format_throughput(run.throughput)}" if run.bytes else ""
    failed = f", {plural(run.errors, 'error')}" if run.errors else ""
    return f"{format_count(run.iops)} ops/s{moved}, {latency_reading(run)}{failed}"


def latency_of(sweep: Sweep, figure: str) -> Metric:
    """That of the syncs, if every run waits for them."""
    syncs = bool(sweep.points) and all(run.syncs for run in sweep if run.ops)
    return Metric("sync" if syncs else "", figure)


def latency_reading(run: Result, metric: Metric | None = None) -> str:
    """The mean stands in for a percentile that the run is too short to give."""
    metric = metric or headline_latency(run, "p99")
    if math.isnan(value_of(metric, run)) or metric.doubt(run):
        metric = headline_latency(run, "mean")
    return f"{metric} {format_duration(metric.of(run))}"


def _table(sweep: Sweep) -> Table:
    limits = map(parse_limit, sweep.limits if isinstance(sweep, LimitSearch) else ())
    syncs = [Metric("sync", f) for f in ("mean", "p99") if any(run.syncs for run in sweep)]
    down = [Metric("", "downtime")] if any(run.downtime > 0 for run in sweep) else []
    named = dict.fromkeys([*syncs, *down, *(limit.metric for limit in limits)])
    extra = [metric for metric in named if str(metric) not in _LATENCIES]
    errors = any(run.errors for run in sweep)
    knees, followers = sweep.knees, _followers(sweep)
    rows = [
        [
            *(option_text(name, point.options[name]) for name in sweep.swept),
            *(option_text(name, _only_job(point.result.workload).get(name)) for name in followers),
            *metric_cells(point.result, _LATENCIES, errors),
            *(m.unit.format(value_of(m, point.result)) for m in extra),
            _remark(sweep, point, any(point is knee for knee in knees)),
        ]
        for point in sweep.points
    ]
    figures = [*metric_headings(_LATENCIES, errors), *(printable(str(m)) for m in extra)]
    labels = [*sweep.swept, *followers]
    return Table([*labels, *figures, ""], rows, labels=len(labels), remarks=True)


def _followers(sweep: Sweep) -> list[str]:
    """Options that were not swept, but whose defaults changed with those that were."""
    workloads = [_only_job(run.workload) for run in sweep]
    unswept = (name for name in _DEPENDENT if name not in sweep.swept)
    return [name for name in unswept if len({w.get(name) for w in workloads}) > 1]


def _is_in_every_run(sweep: Sweep, code: str) -> bool:
    """Then the notice above the table says it all."""
    return all(any(found.code == code for found in run.findings) for run in sweep)


def _remark(sweep: Sweep, point: Point, is_knee: bool) -> str:
    run = point.result
    if isinstance(sweep, LimitSearch) and point.options["rate"] and run.status != "interrupted":
        misses = sweep.misses(point)
        met = "met: the answer" if run is sweep.result else "met"
        return f"missed: {printable(', '.join(misses))}" if misses else met
    notes = [] if run.status == "complete" else [run.status.upper()]
    if is_knee:
        notes.append("KNEE")
    doubts = run.invalidating()
    for found in run.findings:
        if found in doubts:
            notes.append(f"INVALID {found.code}")
        elif not _is_in_every_run(sweep, found.code):
            notes.append(found.code)
    return printable(", ".join(dict.fromkeys(notes)))
