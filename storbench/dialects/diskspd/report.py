"""DiskSpd's reports: the text, in the columns that scripts cut up, and the XML."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import storbench
from storbench.base.text import printable
from storbench.dialects.diskspd.command import DiskSpdCommand
from storbench.results.measurement import Metrics
from storbench.results.result import Result
from storbench.results.series import Floats, Latency, np
from storbench.results.timeline import Timeline
from storbench.workloads.labels import headline

# 99.9 to 99.9999999, by their count of nines.
_NINES = {count: float("99." + "9" * (count - 2)) for count in range(3, 10)}


class JobRow(NamedTuple):
    """The threads of one job, which are counted together."""

    threads: range
    name: str
    size: int  # of the file, or of the range used where that is all that is known
    result: Result


def _rows_of(result: Result) -> list[JobRow]:
    rows, first = [], 0
    for name, job in result.jobs.items():
        options = job.workload
        size = options["file_size"] or options["offset"] + (options["size"] or 0)
        threads = range(first, first + options["threads"])
        rows.append(JobRow(threads, name, size, job))
        first = threads.stop
    return rows


def _metrics_of(result: Result, op: str) -> Metrics:
    """`op` is read, write or total. One that never ran has figures of zero."""
    if op == "total":
        return result
    return result[op] if op in result else Metrics(Timeline(result.timeline.edges))


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def _cpu_percentages(result: Result) -> dict[str, float]:
    """storbench's own share of all the processors."""
    runs = [run for job in result.jobs.values() for run in job.runs or [job]]
    available = result.seconds * cpu_count() / 100 or np.inf
    user = sum(thread.user for run in runs for thread in run.threads) / available
    kernel = sum(thread.system for run in runs for thread in run.threads) / available
    idle = max(0.0, 100 - user - kernel)
    return {"Usage": user + kernel, "User": user, "Kernel": kernel, "Idle": idle}


def sample_seconds(result: Result, milliseconds: int) -> float:
    """The nearest to -D that the timeline can give: a whole number of its intervals."""
    width = float(result.timeline.edges[1]) or 1.0
    return width * max(1, round(milliseconds / 1000 / width))


def sampled_iops(figures: Metrics, seconds: float) -> Floats:
    """The IOPS of each whole sample of that length."""
    timeline = figures.timeline
    edges = np.arange(int(timeline.seconds / seconds + 1e-6) + 1) * seconds
    cumulative = np.append(0, np.cumsum(timeline.iops * timeline.widths))
    done = np.interp(edges, timeline.edges, cumulative)
    rates: Floats = np.diff(done) / seconds
    return rates


def iops_deviation(figures: Metrics, seconds: float) -> float:
    rates = sampled_iops(figures, seconds)
    return float(rates.std()) if len(rates) else 0.0


_COUNTS = ("      bytes    ", "    I/Os    ", "   MiB/s  ", " I/O per s")
_PERCENTILES = {
    "min": 0.0,
    **{f"{percent}th": percent for percent in (25, 50, 75, 90, 95, 99)},
    **{f"{count}-nines": percent for count, percent in _NINES.items()},
    "max": 100.0,
}


def text_report(command: DiskSpdCommand, result: Result) -> str:
    sample = sample_seconds(result, command.count("interval", 1000))
    lines = [text_profile(command, {name: job.workload for name, job in result.jobs.items()})]
    if "interval" in command:
        lines.append(f"\tgathering IOPS at intervals of {sample * 1000:.0f}ms")
    lines += ["", "Results for timespan 1:", "*" * 79, "", *_warnings(result), *_usage(result)]
    lines += _by_thread(result)
    for op in ("total", "read", "write"):
        lines += ["", f"{op.title()} IO", *_table(command, result, op, sample)]
    if "latency" in command:
        if len(result.jobs) > 1:
            for name, job in result.jobs.items():
                lines += ["", f"Latency distribution: {printable(name)}", *_distribution(job)]
        lines += ["", "Total latency distribution:", *_distribution(result)]
    return "\n".join(lines)


def text_profile(command: DiskSpdCommand, jobs: Mapping[str, Mapping[str, Any]]) -> str:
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
    shares = _cpu_percentages(result)
    return [
        f"actual test time:\t{result.seconds:.2f}s",
        f"thread count:\t\t{_rows_of(result)[-1].threads.stop}",
        f"proc count:\t\t{cpu_count()}",
        "",
        "CPU |  Usage |  User  |  Kernel |  Idle",
        "-" * 43,
        "avg.| {Usage:6.2f}%| {User:6.2f}%|  {Kernel:6.2f}%| {Idle:6.2f}%".format(**shares),
    ]


def _by_thread(result: Result) -> Iterator[str]:
    """A table beside DiskSpd's own, since a thread's latency and share of writes are not kept."""
    rows = _rows_of(result)
    has_several = any(len(row.threads) > 1 for row in rows)
    are_all_known = all(len(row.result.threads) == len(row.threads) for row in rows)
    if not (has_several and are_all_known):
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


def _table(command: DiskSpdCommand, result: Result, op: str, sample: float) -> Iterator[str]:
    headings = list(_COUNTS)
    optional = ((" AvgLat ", "latency"), ("IopsStdDev", "interval"), ("LatStdDev", "latency"))
    headings += [heading for heading, switch in optional if switch in command]
    heading = " | ".join(["thread", *headings, " file"])
    rule = "-" * (len(heading) + 6)
    yield from (heading, rule)
    for threads, name, size, job in _rows_of(result):
        label = f"{threads[0]}-{threads[-1]}" if len(threads) > 1 else str(threads[0])
        cells = _cells(command, _metrics_of(job, op), sample)
        yield f"{label:>6} | {cells} | {printable(name)}" + (f" ({_size(size)})" if size else "")
    yield from (rule, f"total:   {_cells(command, _metrics_of(result, op), sample)}")


def _cells(command: DiskSpdCommand, figures: Metrics, sample: float) -> str:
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
    latencies = [_metrics_of(result, op).latency for op in ("read", "write", "total")]
    for label, percent in _PERCENTILES.items():
        cells = (_milliseconds(latency.percentile(percent), 10) for latency in latencies)
        yield " | ".join([f"{label:>7}", *cells])


def _milliseconds(seconds: float, width: int) -> str:
    return ("N/A" if math.isnan(seconds) else f"{seconds * 1000:.3f}").rjust(width)


def _size(size: int) -> str:
    """In the largest unit of which there are more than ten."""
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    for name, unit in units:
        if size > 10 * unit:
            return f"{size // unit}{name}"
    return f"{size}B"


_OPS = ("Read", "Write", "Total")


def xml_report(command: DiskSpdCommand, result: Result) -> str:
    root = Element("Results")
    system = _add(root, "System", ComputerName=result.environment.get("host", ""))
    _add(system, "Tool", Name="storbench", Version=storbench.__version__)
    _add_verdict(root, result)
    root.append(_profile(command, {name: job.workload for name, job in result.jobs.items()}))
    rows = _rows_of(result)
    span = _add(
        root,
        "TimeSpan",
        TestTimeSeconds=f"{result.seconds:.2f}",
        ThreadCount=rows[-1].threads.stop,
        RequestCount=command.count("thread_depth"),
        ProcCount=cpu_count(),
    )
    shares = {f"{name}Percent": f"{share:.2f}" for name, share in _cpu_percentages(result).items()}
    _add(SubElement(span, "CpuUtilization"), "Average", **shares)
    if "latency" in command:
        _add_distribution(SubElement(span, "Latency"), result)
    _add_samples(span, command, result)
    for row in rows:
        _add_target(_add(span, "Thread", Id=row.threads[0]), command, row)
    return _text(root)


def xml_profile(command: DiskSpdCommand, jobs: Mapping[str, Mapping[str, Any]]) -> str:
    return _text(_profile(command, jobs))


def _text(root: Element) -> str:
    indent(root)
    return str(tostring(root, encoding="us-ascii"), "ascii")


def _add(parent: Element, tag: str, **children: object) -> Element:
    return _fill(SubElement(parent, tag), **children)


def _fill(element: Element, **children: object) -> Element:
    for tag, value in children.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        SubElement(element, tag).text = printable(text)
    return element


def _add_verdict(root: Element, result: Result) -> None:
    verdict = _add(root, "Storbench", Status=result.status, Valid=result.valid)
    for found in result.findings:
        _add(verdict, "Finding", Code=found.code, Message=found.message)


def _profile(command: DiskSpdCommand, jobs: Mapping[str, Mapping[str, Any]]) -> Element:
    profile, first = Element("Profile"), next(iter(jobs.values()))
    span = _add(
        SubElement(profile, "TimeSpans"),
        "TimeSpan",
        MeasureLatency="latency" in command,
        Duration=command.duration,
        Warmup=round(first["warmup"] or 0),
        Cooldown=round(first["cooldown"]),
        ThreadCount=command.count("all_threads"),
        RequestCount=command.count("thread_depth"),
    )
    targets = SubElement(span, "Targets")
    step = "Random" if command.is_random else "StrideSize"
    for path in command.targets:
        target = _add(
            targets,
            "Target",
            Path=path,
            BlockSize=command.block,
            BaseFileOffset=first["offset"],
            DisableOSCache=command.is_direct,
            WriteThrough=command.writes_through,
            **{step: first["align"] or first["stride"] or command.block},
            **(
                {"RandomRatio": command.count("random_percent")}
                if "random_percent" in command
                else {}
            ),
            MaxFileSize=first["offset"] + first["size"] if first["size"] else 0,
            RequestCount=command.count("depth", 2),
            WriteRatio=command.count("write_percent"),
            ThreadsPerFile=command.count("threads", 1),
        )
        if "think_time" in command:
            _fill(target, BurstSize=command.count("burst"), ThinkTime=command.count("think_time"))
        throttle = command.text("throttle")
        if throttle.endswith("i"):
            SubElement(target, "Throughput", unit="IOPS").text = throttle[:-1]
        else:
            _fill(target, Throughput=command.count("throttle"))
    return profile


def _latencies(result: Result) -> dict[str, Latency]:
    timed = {op: _metrics_of(result, op.lower()).latency for op in _OPS}
    return {op: latency for op, latency in timed.items() if latency.count}


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3f}"


def _add_averages(element: Element, result: Result, mean_tags: Mapping[str, str]) -> None:
    for op, latency in _latencies(result).items():
        deviation = op.replace("Total", "") + "LatencyStdev"
        _fill(element, **{mean_tags[op]: _ms(latency.mean), deviation: _ms(latency.stddev)})


def _add_distribution(element: Element, result: Result) -> None:
    _add_averages(element, result, {op: f"Average{op}Milliseconds" for op in _OPS})
    latencies = _latencies(result).items()
    for percent in (*range(100), *_NINES.values(), 100):
        times = {f"{op}Milliseconds": _ms(each.percentile(percent)) for op, each in latencies}
        _add(element, "Bucket", Percentile=percent, **times)


def _add_samples(parent: Element, command: DiskSpdCommand, result: Result) -> None:
    if "interval" not in command:
        return
    seconds = sample_seconds(result, command.count("interval", 1000))
    figures = {op: _metrics_of(result, op.lower()) for op in _OPS}
    deviations = {
        op.replace("Total", "") + "IopsStdDev": f"{iops_deviation(each, seconds):.3f}"
        for op, each in figures.items()
    }
    element = _add(parent, "Iops", **deviations)
    samples = zip(*(sampled_iops(each, seconds) for each in figures.values()), strict=True)
    for number, rates in enumerate(samples, start=1):
        cells = {op: f"{rate:.0f}" for op, rate in zip(_OPS, rates, strict=True)}
        SubElement(
            element, "Bucket", {"SampleMillisecond": f"{number * seconds * 1e3:.0f}"} | cells
        )


def _add_target(thread: Element, command: DiskSpdCommand, row: JobRow) -> None:
    reads, writes = (_metrics_of(row.result, op) for op in ("read", "write"))
    target = _add(
        thread,
        "Target",
        Path=row.name,
        BytesCount=row.result.bytes,
        FileSize=row.size,
        IOCount=row.result.ops,
        ReadBytes=reads.bytes,
        ReadCount=reads.ops,
        WriteBytes=writes.bytes,
        WriteCount=writes.ops,
    )
    if "latency" in command:
        tags = {op: f"Average{op.replace('Total', '')}LatencyMilliseconds" for op in _OPS}
        _add_averages(target, row.result, tags)
    _add_samples(target, command, row.result)
