"""Reading DiskSpd's XML report as a Result."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding, no_io
from storbench.results.imported import (
    Reported,
    check_count,
    ended_early,
    joined,
    reported_timeline,
    shortfall,
)
from storbench.results.metrics import parse_metric
from storbench.results.result import Result


def from_text(text: str) -> Result:
    check_count(text.count("<TestTimeSeconds>"), "time spans")
    roots = _roots(text)
    spans = [span for root in roots for span in _spans(root)]
    jobs = {f"timespan{n}": span for n, span in enumerate(spans, start=1) if span is not None}
    if not jobs:
        raise Refused("DiskSpd was interrupted before it measured anything; run it again")
    first = roots[0]
    tool = [first.findtext("System/Tool/Name", "DiskSpd"), first.findtext("System/Tool/Version")]
    found = (each for root in roots for each in _findings(root))
    whole = joined([{name: jobs[name]} for name in jobs], " ".join(filter(None, tool)), found)
    if len(jobs) == len(spans):
        return whole
    reason = f"DiskSpd was interrupted before it measured time span {spans.index(None) + 1}"
    return replace(whole, status="interrupted", reason=reason)


def _roots(text: str) -> list[Element]:
    """One for each run. Notes around them, and any entity definitions, are left out."""
    roots = []
    for report in re.split(r"(?=<Results[\s>])", text)[1:]:
        start, end, _ = report.rpartition("</Results>")
        if not end:
            raise ValueError("it ends before </Results>")
        try:
            # DiskSpd writes a path as it is.
            roots.append(fromstring(re.sub(r"&(?!#?\w+;)", "&amp;", start + end)))
        except ParseError as error:
            raise ValueError(str(error)) from None
        if roots[-1].find("TimeSpan") is None:
            raise ValueError("it holds no TimeSpan")
    return roots


def _spans(root: Element) -> Iterator[Result | None]:
    """None for a span with an Error, which DiskSpd writes only if it ended in its warm-up."""
    profiles = root.iterfind("Profile/TimeSpans/TimeSpan")
    for span in root.iterfind("TimeSpan"):
        profile = next(profiles, Element("TimeSpan"))
        yield _span(root, span, profile) if span.find("Error") is None else None


def _findings(root: Element) -> Iterator[Finding]:
    """A report that storbench wrote in DiskSpd's place keeps its findings."""
    is_valid = root.findtext("Storbench/Valid") == "true"
    for each in root.iterfind("Storbench/Finding"):
        yield replace(finding(_text(each, "Code"), _text(each, "Message")), accepted=is_valid)


def _text(parent: Element, tag: str) -> str:
    if (text := parent.findtext(tag)) is None:
        raise KeyError(tag)
    return text.strip()


def _span(root: Element, span: Element, profile: Element) -> Result:
    seconds = float(_text(span, "TestTimeSeconds"))
    targets = span.findall("Thread/Target")

    def total(tag: str) -> int:
        return sum(int(_text(target, tag)) for target in targets)

    series = {
        op.lower(): Reported(total(f"{op}Count"), total(f"{op}Bytes"), seconds, _latency(span, op))
        for op in ("Read", "Write")
    }
    result = Result(
        reported_timeline(series, _latency(span, "Total")),
        workload=_workload(span, profile),
        environment={"host": host} if (host := root.findtext("System/ComputerName")) else {},
        cpu_seconds=math.nan,  # DiskSpd gives the whole machine's
    )
    if status := root.findtext("Storbench/Status"):
        result = ended_early(result, status)
    elif reason := shortfall("DiskSpd", seconds, float(profile.findtext("Duration") or 0)):
        result = replace(result, status="interrupted", reason=reason)
    if time := root.findtext("System/RunTime"):
        started = datetime.strptime(time.strip()[:19], "%Y/%m/%d %H:%M:%S").replace(tzinfo=UTC)
        result = replace(result, started=started)
    return result.with_findings([] if result.ops else [no_io()])


def _latency(span: Element, op: str) -> dict[str, float]:
    """Empty without -L."""
    deviation = op.replace("Total", "") + "LatencyStdev"
    texts = {
        "mean": span.findtext(f"Latency/Average{op}Milliseconds"),
        "stddev": span.findtext(f"Latency/{deviation}"),
    }
    for bucket in span.iterfind("Latency/Bucket"):
        percent = float(_text(bucket, "Percentile"))
        name = {0.0: "min", 100.0: "max"}.get(percent) or parse_metric(f"p{percent:.9f}").figure
        texts[name] = bucket.findtext(f"{op}Milliseconds")
    return {name: float(text) / 1000 for name, text in texts.items() if text}


def _workload(span: Element, profile: Element) -> dict[str, Any]:
    """The options of the span's first target."""
    workload: dict[str, Any] = {"kind": "block"}
    target = profile.find("Targets/Target")
    with suppress(KeyError):
        workload["threads"] = int(_text(span, "ThreadCount"))
        if target is not None:
            writes = int(_text(target, "WriteRatio"))
            order = "" if target.find("Random") is None else "rand"
            workload["pattern"] = order + {0: "read", 100: "write"}.get(writes, "rw")
            workload["block_size"] = int(_text(target, "BlockSize"))
            workload["queue_depth"] = _depth(profile)
            caches = (target.findtext(tag) for tag in ("DisableOSCache", "DisableAllCache"))
            workload["direct"] = "true" in caches
            workload |= _options_given(profile, target, writes)
            workload |= _throttle(target, workload)
    return workload


def _throttle(target: Element, workload: Mapping[str, Any]) -> dict[str, float]:
    """-g limits each thread, in I/Os per second or else in bytes per millisecond."""
    rate = float(target.findtext("Throughput") or 0)
    if rate and target.find("Throughput[@unit='IOPS']") is None:
        rate *= 1000 / workload["block_size"]
    return {"max_rate": rate * workload["threads"]} if rate else {}


def _options_given(profile: Element, target: Element, writes: int) -> dict[str, Any]:
    def number(tag: str) -> int:
        return int(target.findtext(tag) or 0)

    through = (target.findtext(tag) for tag in ("WriteThrough", "DisableAllCache"))
    options = {
        "read_percent": (100 - writes) % 100,
        "random_percent": number("RandomRatio") % 100,
        "stride": number("StrideSize") if number("StrideSize") != number("BlockSize") else 0,
        "size": max(0, number("MaxFileSize") - number("BaseFileOffset")),
        "file_size": number("FileSize"),
        "duration": float(profile.findtext("Duration") or 0),
        "think_time": number("ThinkTime") / 1000,
        "burst": number("BurstSize"),
        "write_through": "dsync" if "true" in through else None,
    }
    return {name: value for name, value in options.items() if value}


def _depth(profile: Element) -> int:
    """One thread's queue depth. Under -F a thread serves every target, and -O replaces -o."""
    depths = (int(_text(target, "RequestCount")) for target in profile.iterfind("Targets/Target"))
    if not int(profile.findtext("ThreadCount") or 0):
        return next(depths)
    return int(profile.findtext("RequestCount") or 0) or sum(depths)
