"""Reading DiskSpd's XML report as a Result."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from storbench.base.findings import finding
from storbench.results.imported import Reported, ended_early, joined, reported_timeline
from storbench.results.metrics import parse_metric
from storbench.results.result import Result


def from_text(text: str) -> Result:
    root = _root(text)
    spans = root.findall("TimeSpan")
    if not spans:
        raise ValueError("it holds no TimeSpan")
    profiles = root.findall("Profile/TimeSpans/TimeSpan")[: len(spans)]
    stages = [
        {f"timespan{number}": _span(root, span, profile)}
        for number, (span, profile) in enumerate(zip_longest(spans, profiles), start=1)
    ]
    tool = (
        f"{root.findtext('System/Tool/Name', 'DiskSpd')} {root.findtext('System/Tool/Version', '')}"
    )
    # A report that storbench wrote in DiskSpd's place keeps its findings.
    is_valid = root.findtext("Storbench/Valid") == "true"
    found = (
        replace(finding(_text(each, "Code"), _text(each, "Message")), accepted=is_valid)
        for each in root.iterfind("Storbench/Finding")
    )
    return joined(stages, tool.strip(), found)


def _root(text: str) -> Element:
    """Only the element is parsed, so notes around it and any entity definitions are left out."""
    start, end = re.split(r"(?=<Results[\s>])", text, maxsplit=1)[-1].rpartition("</Results>")[:2]
    if not end:
        raise ValueError("it ends before </Results>")
    try:
        # DiskSpd writes a path as it is.
        return fromstring(re.sub(r"&(?!#?\w+;)", "&amp;", start + end))
    except ParseError as error:
        raise ValueError(str(error)) from None


def _text(parent: Element, tag: str) -> str:
    if (text := parent.findtext(tag)) is None:
        raise KeyError(tag)
    return text.strip()


def _span(root: Element, span: Element, profile: Element | None) -> Result:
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
    result = ended_early(result, root.findtext("Storbench/Status", "complete"))
    if time := root.findtext("System/RunTime"):
        started = datetime.strptime(time.strip()[:19], "%Y/%m/%d %H:%M:%S").replace(tzinfo=UTC)
        result = replace(result, started=started)
    return result.with_findings([] if result.ops else [finding("unmeasured", "It did no I/O.")])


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


def _workload(span: Element, profile: Element | None) -> dict[str, Any]:
    """By its first target."""
    workload: dict[str, Any] = {"kind": "block"}
    target = None if profile is None else profile.find("Targets/Target")
    with suppress(KeyError):
        workload["threads"] = int(_text(span, "ThreadCount"))
        if target is not None:
            writes = int(_text(target, "WriteRatio"))
            order = "" if target.find("Random") is None else "rand"
            workload["pattern"] = order + {0: "read", 100: "write"}.get(writes, "rw")
            workload["block_size"] = int(_text(target, "BlockSize"))
            workload["queue_depth"] = int(_text(target, "RequestCount"))
            caches = (target.findtext(tag) for tag in ("DisableOSCache", "DisableAllCache"))
            workload["direct"] = "true" in caches
    return workload
