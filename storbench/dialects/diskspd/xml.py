"""DiskSpd's XML report: the elements that its consumers read."""

from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import storbench
from storbench.base.text import printable
from storbench.dialects.diskspd.command import Command
from storbench.dialects.diskspd.metrics import (
    NINES,
    Row,
    cpu_count,
    cpu_percentages,
    iops_deviation,
    metrics_of,
    rows_of,
    sample_seconds,
    sampled_iops,
)
from storbench.results.histogram import Latency
from storbench.results.result import Result

_OPS = ("Read", "Write", "Total")


def xml_report(command: Command, result: Result) -> str:
    root = Element("Results")
    system = _add(root, "System", ComputerName=result.environment.get("host", ""))
    _add(system, "Tool", Name="storbench", Version=storbench.__version__)
    _verdict(root, result)
    root.append(_profile(command, {name: job.workload for name, job in result.jobs.items()}))
    rows = rows_of(result)
    span = _add(
        root,
        "TimeSpan",
        TestTimeSeconds=f"{result.seconds:.2f}",
        ThreadCount=rows[-1].threads.stop,
        RequestCount=command.count("thread_depth"),
        ProcCount=cpu_count(),
    )
    shares = {f"{name}Percent": f"{share:.2f}" for name, share in cpu_percentages(result).items()}
    _add(SubElement(span, "CpuUtilization"), "Average", **shares)
    if "latency" in command:
        _distribution(SubElement(span, "Latency"), result)
    _samples(span, command, result)
    for row in rows:
        _target(_add(span, "Thread", Id=row.threads[0]), command, row)
    return _text(root)


def xml_profile(command: Command, jobs: Mapping[str, Mapping[str, Any]]) -> str:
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


def _verdict(root: Element, result: Result) -> None:
    verdict = _add(root, "Storbench", Status=result.status, Valid=result.valid)
    for found in result.findings:
        _add(verdict, "Finding", Code=found.code, Message=found.message)


def _profile(command: Command, jobs: Mapping[str, Mapping[str, Any]]) -> Element:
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
        _add(
            targets,
            "Target",
            Path=path,
            BlockSize=command.block,
            BaseFileOffset=first["offset"],
            DisableOSCache=command.is_direct,
            WriteThrough=command.writes_through,
            **{step: first["align"] or first["stride"] or command.block},
            RequestCount=command.count("depth", 2),
            WriteRatio=command.count("write_percent"),
            ThreadsPerFile=command.count("threads", 1),
        )
    return profile


def _latencies(result: Result) -> dict[str, Latency]:
    timed = {op: metrics_of(result, op.lower()).latency for op in _OPS}
    return {op: latency for op, latency in timed.items() if latency.count}


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3f}"


def _averages(element: Element, result: Result, mean_tags: Mapping[str, str]) -> None:
    for op, latency in _latencies(result).items():
        deviation = op.replace("Total", "") + "LatencyStdev"
        _fill(element, **{mean_tags[op]: _ms(latency.mean), deviation: _ms(latency.stddev)})


def _distribution(element: Element, result: Result) -> None:
    _averages(element, result, {op: f"Average{op}Milliseconds" for op in _OPS})
    latencies = _latencies(result).items()
    for percent in (*range(100), *NINES.values(), 100):
        times = {f"{op}Milliseconds": _ms(each.percentile(percent)) for op, each in latencies}
        _add(element, "Bucket", Percentile=percent, **times)


def _samples(parent: Element, command: Command, result: Result) -> None:
    if "interval" not in command:
        return
    seconds = sample_seconds(result, command.count("interval", 1000))
    figures = {op: metrics_of(result, op.lower()) for op in _OPS}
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


def _target(thread: Element, command: Command, row: Row) -> None:
    reads, writes = (metrics_of(row.result, op) for op in ("read", "write"))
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
        _averages(target, row.result, tags)
    _samples(target, command, row.result)
