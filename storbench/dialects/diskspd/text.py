"""DiskSpd's text report, in the columns that scripts cut up."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import storbench
from storbench.base.text import printable
from storbench.dialects.diskspd.command import Command
from storbench.dialects.diskspd.metrics import (
    NINES,
    cpu_count,
    cpu_percentages,
    iops_deviation,
    metrics_of,
    rows_of,
    sample_seconds,
)
from storbench.results.measurement import Metrics
from storbench.results.result import Result
from storbench.workloads.labels import headline

_COUNTS = ("      bytes    ", "    I/Os    ", "   MiB/s  ", " I/O per s")
_PERCENTILES = {
    "min": 0.0,
    **{f"{percent}th": percent for percent in (25, 50, 75, 90, 95, 99)},
    **{f"{count}-nines": percent for count, percent in NINES.items()},
    "max": 100.0,
}


def text_report(command: Command, result: Result) -> str:
    sample = sample_seconds(result, command.count("interval", 1000))
    lines = [text_profile(command, {name: job.workload for name, job in result.jobs.items()})]
    if "interval" in command:
        lines.append(f"\tgathering IOPS at intervals of {sample * 1000:.0f}ms")
    lines += ["", "Results for timespan 1:", "*" * 79, "", *_warnings(result), *_usage(result)]
    lines += _by_thread(result)
    for op in ("total", "read", "write"):
        lines += ["", f"{op.title()} IO", *_table(command, result, op, sample)]
    if "latency" in command:
        for name, job in result.jobs.items() if len(result.jobs) > 1 else ():
            lines += ["", f"Latency distribution: {printable(name)}", *_distribution(job)]
        lines += ["", "Total latency distribution:", *_distribution(result)]
    return "\n".join(lines)


def text_profile(command: Command, jobs: Mapping[str, Mapping[str, Any]]) -> str:
    first = next(iter(jobs.values()))
    lines = [
        "",  # scripts take the command from the second line
        f"Command Line: diskspd {printable(' '.join(command.words))}",
        f"Run by storbench {storbench.__version__}",
        "",
        "Input parameters:",
        "",
        f"\tduration: {command.duration}s",
        f"\twarm up time: {first['warmup'] or 0:.0f}s",
        f"\tcool down time: {first['cooldown']:.0f}s",
    ]
    for name, job in jobs.items():
        through = ", writethrough on" if job["write_through"] else ""
        lines += [f"\tpath: '{printable(name)}'", f"\t\t{headline({**job, 'path': None})}{through}"]
    return "\n".join(lines)


def _warnings(result: Result) -> list[str]:
    lines = [printable(f"{finding.label} {finding.message}") for finding in result.findings]
    if result.status != "complete":
        lines.insert(0, f"{result.status.upper()}: partial result. {printable(result.reason)}")
    return [*lines, ""] if lines else []


def _usage(result: Result) -> list[str]:
    shares = cpu_percentages(result)
    return [
        f"actual test time:\t{result.seconds:.2f}s",
        f"thread count:\t\t{rows_of(result)[-1].threads.stop}",
        f"proc count:\t\t{cpu_count()}",
        "",
        "CPU |  Usage |  User  |  Kernel |  Idle",
        "-" * 43,
        "avg.| {Usage:6.2f}%| {User:6.2f}%|  {Kernel:6.2f}%| {Idle:6.2f}%".format(**shares),
    ]


def _by_thread(result: Result) -> Iterator[str]:
    """Apart from DiskSpd's tables, since a thread's latency and share of writes are not kept."""
    rows = rows_of(result)
    if all(len(row.threads) == 1 for row in rows) or any(
        len(row.result.threads) != len(row.threads) for row in rows
    ):
        return
    heading = " | ".join(["    id", *_COUNTS, " file"])
    yield from ("", "Each thread", heading, "-" * (len(heading) + 6))
    for numbers, name, _, job in rows:
        for number, thread in zip(numbers, job.threads, strict=True):
            throughput = job.throughput * thread.bytes / (job.bytes or 1)
            iops = job.iops * thread.ops / (job.ops or 1)
            cells = _counts(thread.bytes, thread.ops, throughput, iops)
            yield " | ".join([f"{number:6}", *cells, printable(name)])


def _counts(moved: int, ops: int, throughput: float, iops: float) -> list[str]:
    return [f"{moved:15}", f"{ops:12}", f"{throughput / 2**20:10.2f}", f"{iops:10.2f}"]


def _table(command: Command, result: Result, op: str, sample: float) -> Iterator[str]:
    headings = list(_COUNTS)
    optional = ((" AvgLat ", "latency"), ("IopsStdDev", "interval"), ("LatStdDev", "latency"))
    headings += [heading for heading, switch in optional if switch in command]
    heading = " | ".join(["thread", *headings, " file"])
    yield from (heading, rule := "-" * (len(heading) + 6))
    for threads, name, size, job in rows_of(result):
        label = f"{threads[0]}-{threads[-1]}" if len(threads) > 1 else str(threads[0])
        cells = _cells(command, metrics_of(job, op), sample)
        yield f"{label:>6} | {cells} | {printable(name)}" + (f" ({_size(size)})" if size else "")
    yield from (rule, f"total:   {_cells(command, metrics_of(result, op), sample)}")


def _cells(command: Command, figures: Metrics, sample: float) -> str:
    cells = _counts(figures.bytes, figures.ops, figures.throughput, figures.iops)
    if "latency" in command:
        cells.append(_milliseconds(figures.latency.mean if figures.ops else 0, 8))
    if "interval" in command:
        cells.append(f"{iops_deviation(figures, sample):10.2f}")
    if "latency" in command:
        cells.append(_milliseconds(figures.latency.stddev, 9))
    return " | ".join(cells)


def _distribution(result: Result) -> Iterator[str]:
    yield from ("  %-ile |  Read (ms) | Write (ms) | Total (ms)", "-" * 46)
    latencies = [metrics_of(result, op).latency for op in ("read", "write", "total")]
    for label, percent in _PERCENTILES.items():
        cells = (_milliseconds(latency.percentile(percent), 10) for latency in latencies)
        yield " | ".join([f"{label:>7}", *cells])


def _milliseconds(seconds: float, width: int) -> str:
    return ("N/A" if math.isnan(seconds) else f"{seconds * 1000:.3f}").rjust(width)


def _size(size: int) -> str:
    """In the largest unit of which there are more than ten."""
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    return next((f"{size // unit}{name}" for name, unit in units if size > 10 * unit), f"{size}B")
