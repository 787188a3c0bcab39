"""fio's bandwidth, IOPS, latency and histogram logs, from a result's samples or its operations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from storbench.dialects.fio.clones import directions
from storbench.dialects.fio.files import series_of
from storbench.dialects.fio.metrics import DIRECTIONS, samples
from storbench.dialects.fio.options import READ, Section
from storbench.dialects.fio.planning import ReportedJob, Translation
from storbench.results.operations import records_of
from storbench.results.result import Result
from storbench.results.series import Ints, np
from storbench.results.timeline import BYTES, MAX, OPS, SUM, Samples
from storbench.workloads.plan import Plan

_TOTAL_SECONDS = 0.5
_GROUP_BITS = 6
_BINS = 29 << _GROUP_BITS  # of fio's histogram
# A last window shorter than this share of the width is only the queue draining, and gets no row.
_SLIVER = 0.1


def needs_operations(kind: str, job: Section) -> bool:
    return bool(job["log_hist_msec"]) if kind == "clat_hist" else not job["log_avg_msec"]


def with_logging(translation: Translation, directory: str) -> Plan:
    """The plan, with each job recording what its logs need. Operations go to `directory`."""
    options: dict[str, dict[str, Any]] = {}
    for kind, clone in (part for parts in translation.logs.values() for part in parts):
        for name in clone.names:
            own = options.setdefault(name, {"op_log": None})
            if needs_operations(kind, clone.job):
                own["op_log"] = own["op_log"] or os.path.join(directory, str(len(options)))
            elif kind != "clat_hist":
                own["sample_width"] = clone.job["log_avg_msec"] / 1000
    return Plan(
        [
            {name: block.replace(**options.get(name, {})) for name, block in stage.items()}
            for stage in translation.stages
        ]
    )


def log_text(result: Result, contents: Sequence[tuple[str, ReportedJob]]) -> Iterator[str]:
    """In pieces, since a row for each I/O can outgrow memory."""
    for kind, clone in contents:
        job = clone.job
        if kind == "slat" and job["ioengine"] not in ("libaio", "io_uring"):
            continue
        origin = 0
        for run in result.runs or [result]:
            parts = [run.jobs[name] for name in clone.names if name in run.jobs]
            if not parts:
                continue
            start = round(parts[0].started.timestamp() * 1000) if job["log_unix_epoch"] else origin
            if kind == "clat_hist":
                yield from (text for part in parts for text in _histograms(part, job, start))
            elif job["log_avg_msec"]:
                yield _windows(parts, kind, job, start)
            else:
                yield from (text for part in parts for text in _each(part, kind, job, start))
            origin += round(max(part.seconds for part in parts) * 1000)


def _rows(job: Section, columns: Mapping[str, Ints], values: Sequence[Ints]) -> str:
    """A column that is not given is zero."""
    fields: list[Ints | str] = [columns["time"], *values, columns["way"], columns.get("size", "0")]
    if job["log_offset"]:
        fields.append(columns.get("offset", "0"))
    level = job["prio"] or 0
    group = {"realtime": 1, "best-effort": 2, "idle": 3}.get(job["prioclass"], 0)
    if job["log_prio"]:
        fields.append(f"0x{group << 13 | level:04x}")  # as the kernel packs an I/O priority
    else:
        fields.append("1" if job["prioclass"] == "realtime" else "0")
    if job["log_issue_time"]:
        fields.append(columns.get("issued", "0"))
    form = ", ".join(field if isinstance(field, str) else "%d" for field in fields) + "\n"
    table = np.column_stack([field for field in fields if not isinstance(field, str)])
    return (form * len(table)) % tuple(table.ravel().tolist())


def _operations(run: Result, job: Section) -> Iterator[dict[str, Ints]]:
    """The reads and writes that succeeded, in chunks."""
    if "op_log" not in run.details:
        return
    names = run.details["op_log"]["series"]
    known = {series_of(job, direction): way for way, direction in enumerate(DIRECTIONS)}
    ways = np.array([known.get(name, -1) for name in names])
    for records in records_of(run):
        records = records[(ways[records["series"]] >= 0) & (records["error"] == 0)]
        columns = {n: records[n].astype(np.int64) for n in ("time", "latency", "offset", "size")}
        yield columns | {"way": ways[records["series"]]}


def _each(run: Result, kind: str, job: Section, start: int) -> Iterator[str]:
    for ios in _operations(run, job):
        latency = ios["latency"]
        values = {
            "bw": (ios["size"] * 1e9 / 1024 / np.maximum(latency, 1)).astype(np.int64),
            "iops": np.ones_like(latency),
            "slat": np.zeros_like(latency),
        }.get(kind, latency)
        columns = ios | {"time": start + ios["time"] // 10**6}
        if kind in ("clat", "slat"):
            columns["issued"] = np.maximum(ios["time"] - latency, 0)
        yield _rows(job, columns, [values])


def _windows(parts: Sequence[Result], kind: str, job: Section, start: int) -> str:
    """As in fio, an empty window has no row, and a last partial one has only a latency."""
    kept = [(0.0, part.samples) for part in parts if part.samples]
    if not kept:
        return ""
    whole, seconds = Samples.added(kept), max(part.seconds for part in parts)
    tables = []
    for way in directions(job) + ([READ] if job["verify_backlog"] else []):
        edges, rows = whole.table(seconds, series_of(job, DIRECTIONS[way]), _SLIVER)
        widths = np.diff(edges)
        ends = np.minimum(edges[1:], edges[:-1] + whole.width)
        shown = rows[:, OPS] > 0
        if kind in ("bw", "iops"):
            shown &= (widths > whole.width - 1e-6) | (len(rows) == 1)
            mean = most = (rows[:, BYTES] / 1024 if kind == "bw" else rows[:, OPS]) / widths
        elif kind == "slat":
            mean = most = np.zeros(len(rows))
        else:
            mean = rows[:, SUM] / np.maximum(rows[:, OPS], 1)
            most = rows[:, MAX].astype(float)
        tables.append(np.column_stack([ends * 1000, np.full(len(rows), way), mean, most])[shown])
    table = np.unique(np.concatenate(tables).round().astype(np.int64), axis=0).T
    values = {"max": table[3:], "both": table[2:]}.get(job["log_window_value"], table[2:3])
    return _rows(job, {"time": start + table[0], "way": table[1]}, list(values))


def _bin_of(nanoseconds: Ints) -> Ints:
    """fio's bins: 64 for each power of two."""
    shift = np.maximum(np.frexp(nanoseconds)[1] - 1 - _GROUP_BITS, 0).astype(np.int64)
    bins: Ints = (shift << _GROUP_BITS) + (nanoseconds >> shift)
    return bins.clip(max=_BINS - 1)


def _histograms(run: Result, job: Section, start: int) -> Iterator[str]:
    """As in fio, a window gets its row when a later I/O of its direction completes."""
    coarseness = job["log_hist_coarseness"] or 0
    width = (job["log_hist_msec"] or 0) * 10**6
    if not width:
        return
    counts: dict[int, Ints] = {}
    windows: dict[int, int] = {}
    for ios in _operations(run, job):
        rows = []
        for way in np.unique(ios["way"]).tolist():
            own = {name: column[ios["way"] == way] for name, column in ios.items()}
            numbers, firsts = np.unique(own["time"] // width, return_index=True)
            bins = np.split(_bin_of(own["latency"]) >> coarseness, firsts[1:])
            for number, first, found in zip(numbers, firsts, bins, strict=True):
                if windows.setdefault(way, number) < number:
                    end = start + (windows[way] + 1) * width // 10**6
                    rows.append([end, way, own["size"][first], *counts.pop(way).tolist()])
                    windows[way] = number
                counts[way] = counts.get(way, 0) + np.bincount(found, None, _BINS >> coarseness)
        yield from (", ".join(map(str, row)) + "\n" for row in sorted(rows))


def total_log_text(result: Result, way: str) -> str:
    """The bandwidth of all jobs in one direction."""
    if way not in result:
        return ""
    ends, _, throughput = samples(result[way].timeline, _TOTAL_SECONDS)
    rows = zip(ends * 1000, throughput / 1024, strict=True)
    return "".join(f"{end:.0f}, {rate:.0f}, {DIRECTIONS.index(way)}, 0, 0\n" for end, rate in rows)
