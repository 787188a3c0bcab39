"""Results as rows of plain values, for pandas and for CSV. Times are seconds, sizes bytes."""

import csv
import io
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from storbench.base.errors import Refused, needing_plot_extra, suggest
from storbench.base.forms import to_plain
from storbench.base.outputs import write_atomically
from storbench.gates.comparison import Comparison
from storbench.gates.file import Gates
from storbench.results.display import Displayed
from storbench.results.downtime import Pause, downtime_by_interval
from storbench.results.file import SavedCheck
from storbench.results.measurement import Metrics, inputs_of
from storbench.results.metrics import narrowed
from storbench.results.result import Result, sampled_parts
from storbench.results.timeline import OPS, Samples
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Sweep
from storbench.views.history import History
from storbench.views.result import rows
from storbench.workloads.labels import option_text

if TYPE_CHECKING:
    from pandas import DataFrame


Record: TypeAlias = dict[str, Any]

_COUNTS = ("iops", "throughput", "ops", "bytes", "errors", "seconds")
_LATENCIES = ("mean", "min", "p50", "p90", "p99", "p99.9", "max")
_ROWS = ("op", "run", "time", "second", "limit")
_NO_LATENCY = {"mean": math.nan, "max": math.nan}
_FORMULA_STARTS = ("=", "+", "-", "@", *"\uff1d\uff0b\uff0d\uff20")  # and their full-width forms


def result_records(result: Result, by: str = "op", series: str | None = None) -> list[Record]:
    """A row for each operation, repeated run, interval of time or limit."""
    if series:
        return _series_records(result, by, series)
    if by == "op":
        return _operations(result)
    if by == "run":
        runs = result.runs or [result]
        records = [{"run": n, **_trust(run), **_figures(run)} for n, run in enumerate(runs, 1)]
        return _with_downtime(records, [run.downtime for run in runs])
    if by == "time":
        return _intervals(result)
    if by == "second":
        return _seconds(result)
    if by == "limit":
        return [{**to_plain(SavedCheck.of(check)), **_trust(result)} for check in result.limits]
    raise Refused(f"can't make rows by {by!r}; {suggest(str(by), _ROWS)}")


def _series_records(result: Result, by: str, series: str) -> list[Record]:
    part, trust = narrowed(result, series), _trust(result)
    if by == "op" and part.timeline.only:
        return _with_downtime([{"name": series, **trust, **_figures(part)}], [part.downtime])
    part = replace(part, runs=tuple(narrowed(run, series) for run in result.runs))
    if by == "limit":
        raise Refused("limits belong to the whole result; leave out `series`")
    return result_records(replace(part, limits=()), by)


def sweep_records(sweep: Sweep) -> list[Record]:
    records = []
    for point in sweep.points:
        run, figures = point.result, _figures(point.result)
        # An option can share its name with a figure, as `ops` does.
        options = {
            f"{name}_option" if name in figures else name: (
                option_text(name, value) if isinstance(value, list) else value
            )
            for name, value in point.options.items()
        }
        met = {"met": not sweep.misses(point)} if isinstance(sweep, LimitSearch) else {}
        records.append({**options, **met, **_trust(run), **figures})
    return _with_downtime(records, [point.result.downtime for point in sweep.points])


def comparison_records(comparison: Comparison) -> list[Record]:
    """A comparison that was not made has one row, which says why."""
    if comparison.objections:
        return [{"verdict": comparison.verdict, "findings": " ".join(comparison.objections)}]
    codes = dict.fromkeys(finding.code for side in comparison.sides for finding in side.findings)
    numbers = ("old", "new", "change", "low", "high", "detectable")
    return [
        {"metric": str(change.metric), "verdict": change.verdict, "findings": " ".join(codes)}
        | {name: getattr(change, name) for name in numbers}
        for change in comparison
    ]


def gate_records(gates: Gates) -> list[Record]:
    return [
        {"test": gate.id, **record, "verdict": gate.verdict}
        for gate in gates.tests
        for record in (result_records(gate.result) if gate.result else [{}])
    ]


def history_records(history: History) -> list[Record]:
    """A row for each metric of each run, oldest first. A run with no metric keeps a row too."""
    by_run: dict[str, list[Record]] = {run.name: [] for run in history.runs}
    for trend in history.trends:
        changed = {trend.evidence[shift.first].run.name for shift in trend.shifts}
        for reading in trend.readings:
            record: Record = {"job": trend.label, "metric": str(trend.metric)}
            record |= {"value": reading.value, "verdict": reading.verdict}
            record["limit"] = reading.checks[0].bound if reading.checks else None
            record["change_began"] = reading.run.name in changed
            by_run[reading.run.name].append(record)
    return [
        {"date": run.date, "file": run.name, "run_verdict": run.verdict, **record}
        for run in history.runs
        for record in by_run[run.name] or [{}]
    ]


RECORDS: dict[str, Callable[..., list[Record]]] = {
    "result": result_records,
    "sweep": sweep_records,
    "comparison": comparison_records,
    "gates": gate_records,
}


def named_records(named: Mapping[str, Displayed]) -> list[Record]:
    """The limits come first, each with whether it `holds`."""
    limits = [
        {
            "file": name,
            "name": str(check.rule.metric),
            **to_plain(SavedCheck.of(check)),
            **_trust(item),
        }
        for name, item in named.items()
        if isinstance(item, Result)
        for check in item.limits
    ]
    return limits + [
        {"file": name, **record}
        for name, item in named.items()
        for record in RECORDS[item.view](item)
    ]


def _trust(result: Result) -> Record:
    notes: list[str] = [] if result.status == "complete" else [result.status]
    notes += (finding.code for finding in result.findings)
    verdict = {"verdict": result.verdict} if result.verdict else {}
    return {**verdict, "valid": result.valid, "findings": " ".join(dict.fromkeys(notes))}


def _figures(figures: Metrics) -> Record:
    counts = {name: getattr(figures, name) for name in _COUNTS}
    return counts | {name: getattr(figures.latency, name) for name in _LATENCIES}


def _with_downtime(records: list[Record], amounts: Sequence[float]) -> list[Record]:
    """Only a table in which some row has downtime gets that column."""
    if not any(amount > 0 for amount in amounts):
        return records
    return [{**row, "downtime": amount} for row, amount in zip(records, amounts, strict=True)]


def _operations(result: Result) -> list[Record]:
    """An operation's row has the downtime of its job."""
    jobs = {f"{name} {op}": job for name, job in result.jobs.items() for op in job.by_op}
    shown = rows(result)
    owners = (part if isinstance(part, Result) else jobs.get(name, result) for name, part in shown)
    records = [{"name": name, **_trust(result), **_figures(part)} for name, part in shown]
    return _with_downtime(records, [owner.downtime for owner in owners])


def _intervals(result: Result) -> list[Record]:
    timeline, trust = result.timeline, _trust(result)
    counts = {name: getattr(timeline, name).tolist() for name in _COUNTS[:-1]}
    counts["seconds"] = timeline.widths.tolist()
    records = []
    for index, time in enumerate(timeline.times.tolist()):
        latency = timeline.latency(index)
        figures = {name: column[index] for name, column in counts.items()}
        figures |= {name: getattr(latency, name) for name in _LATENCIES}
        records.append({"time": time, "clock": result.time_at(time), **trust, **figures})
    return _with_downtime(records, downtime_by_interval(result.pauses, timeline.edges))


def _seconds(result: Result) -> list[Record]:
    """By the clock, so the pauses between stages or runs show as gaps in `time`."""
    parts = [
        ((part.started - result.started).total_seconds(), part) for part in sampled_parts(result)
    ]
    if not parts:
        raise Refused("this result has no record of each second; make its rows by 'time'")
    whole = Samples.added([(start, part.samples) for start, part in parts if part.samples])
    end = max(start + part.seconds for start, part in parts)
    edges, rows = whole.table(end, result.timeline.only)
    ran = np.zeros(len(rows), bool)
    for start, part in parts:
        ran |= (edges[1:] > start + whole.width / 2) & (edges[:-1] < start + part.seconds)
    trust, records = _trust(result), []
    places = np.flatnonzero(ran | (rows[:, OPS] > 0)).tolist()
    for place in places:
        ops, moved, errors, waited, most = rows[place].tolist()
        start = float(edges[place])
        seconds = float(edges[place + 1] - edges[place]) or math.inf
        figures = {"iops": ops / seconds, "throughput": moved / seconds, "ops": ops, "bytes": moved}
        figures |= {"errors": errors, "seconds": seconds}
        figures |= {"mean": waited / ops / 1e9, "max": most / 1e9} if ops else _NO_LATENCY
        clock = result.started + timedelta(seconds=start)
        records.append({"time": start, "clock": clock, **trust, **figures})
    pauses = (Pause(start + at, length) for start, part in parts for at, length in part.pauses)
    down = downtime_by_interval(pauses, edges)
    return _with_downtime(records, [down[place] for place in places])


def frame(records: Sequence[Record]) -> "DataFrame":
    with needing_plot_extra():
        import pandas

    return pandas.DataFrame(records)


def frame_around(columns: dict[str, Any]) -> "DataFrame":
    """Of arrays, which are not copied."""
    with needing_plot_extra():
        import pandas

    # Inferring a type from a whole column of text would take several times its memory.
    types = {n: pandas.Series([*set(c)]).dtype for n, c in columns.items() if c.dtype == object}
    typed = {n: pandas.Series(c, dtype=types.get(n), copy=False) for n, c in columns.items()}
    return pandas.DataFrame(typed, copy=False)


def save_csv(
    records: Sequence[Record], path: str | os.PathLike[str], sources: Iterable[Result | Sweep] = ()
) -> None:
    """`sources` are what the records were made from."""
    columns = list(dict.fromkeys(name for record in records for name in record))
    text = io.StringIO()
    # With text in quotes, a spreadsheet that splits at semicolons finds no new cell inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(name)) for name in columns] for record in records)
    write_atomically(path, text.getvalue(), inputs=inputs_of(sources))


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value
    if isinstance(value, datetime):
        return value.isoformat()
    return None if isinstance(value, float) and math.isnan(value) else value
