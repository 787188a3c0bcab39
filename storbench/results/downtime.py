"""Pauses in which operations were in flight or due and none succeeded, and their total."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from storbench.base.findings import finding
from storbench.base.units import format_duration, plural
from storbench.results.metadata import Details, Stall
from storbench.results.timeline import TICK, is_counted

if TYPE_CHECKING:
    from storbench.results.result import Result

STALL_FACTOR = 10  # times the usual latency
STALLS_NAMED = 5


class Pause(NamedTuple):
    start: float  # on the result's timeline
    seconds: float


def why_unknown(result: "Result") -> str:
    """Why this result has no downtime; empty if it has."""
    if result.timeline.reported is not None or "imported" in result.details:
        return "the imported report lacks it"
    if any(found.code == "client-stalled" for found in result.findings):
        return "the client was itself stalled, so it can't tell when the storage paused"
    parts = (*result.runs, *result.jobs.values())
    return next(filter(None, map(why_unknown, parts)), "")


def downtime_of(result: "Result") -> float:
    return math.nan if why_unknown(result) else math.fsum(p.seconds for p in result.pauses)


def pauses_of(result: "Result") -> list[Pause]:
    """In order. Those of jobs or hosts that ran at once are joined where they overlap."""
    spans: list[tuple[float, float]] = []
    for start, seconds in sorted(_recorded(result)):
        begin, end = max(start, 0.0), min(start + seconds, result.seconds)
        if spans and begin <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        elif begin < end:
            spans.append((begin, end))
    return [Pause(begin, end - begin) for begin, end in spans]


def _recorded(result: "Result") -> Iterator[Pause]:
    if "stalls" in result.details:
        for stall in result.details["stalls"]:
            began = datetime.fromisoformat(stall["time"])
            yield Pause((began - result.started).total_seconds(), stall["seconds"])
        return
    offset = 0.0
    for stage in filter(None, _stages(result)):
        first = min(part.started for part in stage)
        starts = [offset + (part.started - first).total_seconds() for part in stage]
        for start, part in zip(starts, stage, strict=True):
            yield from (Pause(start + pause.start, pause.seconds) for pause in part.pauses)
            offset = max(offset, start + part.seconds)


def _stages(result: "Result") -> list[list["Result"]]:
    """Its parts, in groups that follow each other on its timeline."""
    if result.runs:
        return [[run] for run in result.runs]
    if not result.jobs:
        return [list(result.hosts.values())]
    stages: Iterable[Iterable[str]] = result.workload.get("stages") or [result.jobs]
    return [[result.jobs[name] for name in stage if name in result.jobs] for stage in stages]


def details_for_period(result: "Result") -> Details:
    """A period is cut without the parts that place its pauses, so it lists them itself."""
    if not (result.runs or result.jobs or result.hosts):
        return result.details
    stalls = [
        stall_at(result.started + timedelta(seconds=start), seconds)
        for start, seconds in result.pauses
    ]
    return {**result.details, "stalls": stalls}


def stall_at(time: datetime, seconds: float) -> Stall:
    return {"time": time.isoformat(timespec="milliseconds"), "seconds": seconds}


def with_stalls(result: "Result", blames_storage: bool) -> "Result":
    """Of the pauses that the engine saw, keeps those that are far longer than an operation."""
    details = result.details.copy()
    stalls = details.pop("stalls", [])
    if stalls and result.workload.get("end_fsync") and "sync" in result:
        flush = result.started + timedelta(seconds=result.seconds - TICK)
        stalls = [stall for stall in stalls if _end_of(stall) < flush]
    least = STALL_FACTOR * _usual_latency(result) if stalls and blames_storage else math.inf
    stalls = [stall for stall in stalls if stall["seconds"] >= least]
    if not stalls:
        return replace(result, details=details)
    result = replace(result, details={**details, "stalls": stalls})
    return result.with_findings([finding("stall", describe_stalls(stalls))])


def describe_stalls(stalls: list[Stall]) -> str:
    longest = sorted(stalls, key=lambda stall: -stall["seconds"])[:STALLS_NAMED]
    named = ", ".join(
        f"for {format_duration(stall['seconds'])} from {stall['time'][:22].replace('T', ' ')} UTC"
        for stall in stalls
        if stall in longest
    )
    others = len(stalls) - len(longest)
    more = f', and {plural(others, "shorter time")} that details["stalls"] lists' if others else ""
    return (
        f"The storage completed nothing {named}{more}. Look for a failover, a snapshot or a "
        "network fault at that time."
    )


def ends_in_stall(result: "Result") -> bool:
    """Then its last intervals are empty, and what was in flight may be in no latency."""
    end = result.started + timedelta(seconds=result.seconds - TICK)
    return any(_end_of(stall) >= end for stall in result.details.get("stalls", ()))


def _end_of(stall: Stall) -> datetime:
    return datetime.fromisoformat(stall["time"]) + timedelta(seconds=stall["seconds"])


def _usual_latency(result: "Result") -> float:
    """Of the slowest kind of operation, without any wait for its turn in a schedule."""
    names = [name for name in result.by_op if is_counted(name) or (name == "sync" and result.syncs)]
    parts = (result[f"{name}.service" if f"{name}.service" in result else name] for name in names)
    # A mix of sizes has many slow operations, but in a short run so may a stall itself.
    usual = (min(part.latency.p90, 20 * part.latency.p50) for part in parts if part.ops)
    return max(usual, default=math.inf)
