"""fio's output formats."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from storbench.base.text import printable
from storbench.dialects.fio.command import VERSION, FioCommand
from storbench.dialects.fio.metrics import DIRECTIONS, LABELS, document
from storbench.dialects.fio.planning import ReportedJob
from storbench.results.result import Result

Json: TypeAlias = dict[str, Any]

_BINARY = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_DECIMAL = ("B", "kB", "MB", "GB", "TB", "PB")


def render(
    result: Result, command: FioCommand, entries: Sequence[ReportedJob], summary: bool
) -> str:
    report = document(result, entries, command)
    lines: list[str] = []
    for name in command.formats:
        if name == "terse":
            pairs = zip(report["jobs"], entries, strict=True)
            lines += (
                _terse(job, entry, command.terse_version, report["disk_util"])
                for job, entry in pairs
            )
        elif name == "normal":
            if summary:
                lines.append(str(result))
            lines += _normal(report["jobs"], entries)
            lines += _disk_lines(report["disk_util"])
        else:
            lines.append(json.dumps(report, indent=2, separators=(",", " : "), allow_nan=False))
    return "\n".join(lines) + "\n"


def _terse(job: Json, entry: ReportedJob, version: int, disks: Sequence[Json]) -> str:
    versions = [version, VERSION] if version > 2 else [version]
    fields = [*versions, _field(job["jobname"])]
    fields += [job["groupid"], job["error"]]
    for way in LABELS:
        if way in job and not (way == "trim" and version == 3):
            fields += _terse_direction(job[way], entry.job["percentile_list"], version)
    fields += [f"{job['usr_cpu']:f}%", f"{job['sys_cpu']:f}%", job["ctx"], job["majf"], job["minf"]]
    fields += [f"{share:.1f}%" for share in job["iodepth_level"].values()]
    spread = [*job["latency_us"].values(), *job["latency_ms"].values()]
    spread[0] += sum(job["latency_ns"].values())
    fields += [f"{share:.2f}%" for share in spread]
    for disk in disks if version > 2 else ():
        fields += [v for name, v in disk.items() if "sectors" not in name and name != "util"]
        fields.append(f"{disk['util']:.2f}%")
    line = ";".join(map(str, fields))
    if "desc" in job:
        line += ("\n;" if version == 2 else ";") + _field(job["desc"])
    return line


def _field(text: str) -> str:
    return printable(text).replace(";", "_")


def _terse_direction(way: Json, percents: Sequence[float], version: int) -> list[object]:
    def micros(latency: Json) -> list[object]:
        extremes: list[object] = [latency["min"] // 1000, latency["max"] // 1000]
        return extremes + [f"{latency[key] / 1000:f}" for key in ("mean", "stddev")]

    known = way["clat_ns"].get("percentile", {})
    ranks = [f"{p:f}%={known.get(f'{p:f}', 0) // 1000}" for p in percents]
    fields: list[object] = [way["io_kbytes"], way["bw"], int(way["iops"]), way["runtime"]]
    fields += micros(way["slat_ns"]) + micros(way["clat_ns"])
    fields += [*ranks, *["0%=0"] * (20 - len(ranks)), *micros(way["lat_ns"])]
    fields += [way["bw_min"], way["bw_max"], f"{way['bw_agg']:f}%"]
    fields += [f"{way['bw_mean']:f}", f"{way['bw_dev']:f}"]
    if version == 5:
        fields += [way["bw_samples"], way["iops_min"], way["iops_max"]]
        fields += [f"{way['iops_mean']:f}", f"{way['iops_stddev']:f}", way["iops_samples"]]
    return fields


def _normal(jobs: list[Json], entries: Sequence[ReportedJob]) -> Iterator[str]:
    """The lines of fio's own report that scripts grep."""
    yield ""
    for job, entry in zip(jobs, entries, strict=True):
        name = printable(job["jobname"])
        yield f"{name}: (groupid={entry.group}, jobs={entry.clones}): err={job['error']:2}"
        for label in LABELS:
            if not _count(job, label):
                continue
            way = job[label]
            yield (
                f"  {label}: IOPS={_scaled(way['iops'], 1000, ('', 'k', 'M', 'G'))}, "
                f"BW={_in_both_units(way['bw_bytes'], '/s')}"
                f"({_scaled(way['io_bytes'], 1024, _BINARY)}/{way['runtime']}msec)"
            )
            yield from _latency_lines(way["clat_ns"], ("clat", " lat"))
            yield from _sample_lines(way)
        if job["sync"]["total_ios"]:
            yield "  fsync/fdatasync/sync_file_range:"
            yield from _latency_lines(job["sync"]["lat_ns"], ("sync",))
        yield from _usage_lines(job)
        if steady := job.get("steadystate"):
            yield _steady_line(steady)
    for group in dict.fromkeys(entry.group for entry in entries):
        yield f"\nRun status group {group} (all jobs):"
        for label in LABELS:
            ways = [job[label] for job in jobs if job["groupid"] == group and _count(job, label)]
            if ways:
                yield _group_line(label, ways)


def _disk_lines(disks: Sequence[Json]) -> Iterator[str]:
    if disks:
        yield "\nDisk stats (read/write):"
    for disk in disks:
        yield (
            "  {name}: ios={read_ios}/{write_ios}, sectors={read_sectors}/{write_sectors}, "
            "merge={read_merges}/{write_merges}, ticks={read_ticks}/{write_ticks}, "
            "in_queue={in_queue}, util={util:.2f}%"
        ).format_map(disk)


def _count(job: Json, label: str) -> int:
    return int(job[label]["total_ios"]) if label in job else 0


def _latency_lines(latency: Json, labels: Sequence[str]) -> Iterator[str]:
    low, high, mean, deviation = (latency[key] / 1000 for key in ("min", "max", "mean", "stddev"))
    for label in labels:
        yield (
            f"    {label} (usec): min={int(low)}, max={int(high)}, "
            f"avg={mean:.2f}, stdev={deviation:.2f}"
        )
    yield f"    {labels[0]} percentiles (usec):"
    cells = []
    for percent, nanoseconds in latency["percentile"].items():
        form = "5.2f" if percent.endswith("0000") else ".10g"
        cells.append(f"{float(percent):{form}}th=[{math.ceil(nanoseconds / 1000):5}]")
    for first in range(0, len(cells), 4):
        comma = "," if first + 4 < len(cells) else ""
        yield f"     | {', '.join(cells[first : first + 4])}{comma}"


def _sample_lines(way: Json) -> Iterator[str]:
    yield (
        "   bw (  KiB/s): min={bw_min:5}, max={bw_max:5}, per={bw_agg:.2f}%, avg={bw_mean:.2f}, "
        "stdev={bw_dev:.2f}, samples={bw_samples}"
    ).format_map(way)
    yield (
        "   iops        : min={iops_min:5}, max={iops_max:5}, avg={iops_mean:.2f}, "
        "stdev={iops_stddev:.2f}, samples={iops_samples}"
    ).format_map(way)


def _usage_lines(job: Json) -> Iterator[str]:
    yield (
        "  cpu          : usr={usr_cpu:.2f}%, sys={sys_cpu:.2f}%, ctx={ctx}, majf={majf}, "
        "minf={minf}"
    ).format_map(job)
    shares = (f"{depth}={share:.1f}%" for depth, share in job["iodepth_level"].items())
    yield f"  IO depths    : {', '.join(shares)}"
    first = "read" if "read" in job else "mixed"
    totals = ",".join(str(_count(job, name)) for name in (first, *DIRECTIONS[1:], "sync"))
    yield f"     issued rwts: total={totals}"


def _steady_line(steady: Json) -> str:
    name, data = steady["ss"].partition(":")[0], steady["data"]
    measure = name.replace("_", " ") if "_" in name else f"{name} mean dev"
    value, unit = steady["criterion"].partition("%")[:2]
    return (
        f"  steadystate  : attained={'yes' if steady['attained'] else 'no'}, "
        f"bw={_in_both_units(data['bw_mean'], '/s')}, iops={data['iops_mean']}, "
        f"{measure}={float(value):.3f}{unit}"
    )


def _group_line(label: str, ways: list[Json]) -> str:
    rates = sorted(way["bw_bytes"] for way in ways)
    times = [way["runtime"] for way in ways]
    moved = sum(way["io_bytes"] for way in ways)
    rate = moved / max(way["total_ios"] / way["iops"] for way in ways)
    binary, decimal = (
        "-".join(_scaled(end, step, units) + "/s" for end in (rates[0], rates[-1]))
        for step, units in ((1024, _BINARY), (1000, _DECIMAL))
    )
    return (
        f"{label.upper():>7}: bw={_in_both_units(rate, '/s')}, {binary} ({decimal}), "
        f"io={_in_both_units(moved)}, run={min(times)}-{max(times)}msec"
    )


def _in_both_units(size: float, per: str = "") -> str:
    return f"{_scaled(size, 1024, _BINARY)}{per} ({_scaled(size, 1000, _DECIMAL)}{per})"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    """As fio writes numbers: up to four digits, and a decimal only where there is room."""
    power = 0
    while value >= 9999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    decimals = 1 if power and value < 99.95 else 0
    return f"{value:.{decimals}f}{units[power]}"
