"""Pauses in which operations were in flight or due and none succeeded, and their total."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from storbench.base.findings import finding
from storbench.base.units import format_duration, plural
from storbench.results.measurement import Details, M, Measurement
from storbench.results.series import Floats, np
from storbench.results.timeline import TICK, is_counted

SHORTEST = 0.5  # as in csrc/core/pauses.h
STALL_FACTOR = 10  # times the usual latency
STALLS_NAMED = 5
_MOST_STALLS_ONCE_KEPT = 1024
# A request's own time: of one piece of an operation, or without its wait for a turn.
_REQUEST_SERIES = (".part", ".page", ".service", "")
Stall: TypeAlias = dict[str, Any]  # its `time` and `seconds`


class Pause(NamedTuple):
    start: float  # on the result's timeline
    seconds: float


def judge_pauses(
    periods: Floats,
    suspensions: Floats,
    seconds: float,
    all_phases: Measurement,
    held: Mapping[str, int],
) -> tuple[list[Pause], float]:
    """The pauses among an engine's periods without a success, and the time that it can't judge.

    Each row is a start and an end. `held` counts each series' operations that waited out a period.
    """
    # What fell due in a period goes out in a burst after it, and is slow for that reason too.
    due = (all_phases.options.rate or 0) * np.diff(periods).sum() - all_phases.errors
    backlog = due / max(all_phases.ops, 1)
    # However many operations a period held up, it is one sample of the latency.
    left_out = {
        name: max(held[name], backlog * series.ops) - len(periods)
        for name, series in all_phases.by_op.items()
    }
    least = _shortest_pause(all_phases, left_out)
    periods, stops = (
        rows[(rows[:, 1] >= 0) & (rows[:, 0] < seconds)] for rows in (periods, suspensions)
    )
    lengths, stopped = np.diff(periods)[:, 0], np.diff(stops)[:, 0]
    is_pause = lengths - _covered(stops, periods)[:, 0] >= least
    pauses = list(map(Pause, periods[is_pause, 0].tolist(), lengths[is_pause].tolist()))
    # A suspension can hide a whole pause, or enough of one that the rest is too short to count.
    hidden = max(stopped[stopped >= least].sum(), lengths[(lengths >= least) & ~is_pause].sum())
    return pauses, float(hidden)


def _covered(spans: Floats, edges: Floats) -> Floats:
    """How much of the time between neighbouring edges lies within the spans, which are in order."""
    if not len(spans):
        return np.zeros_like(np.diff(edges))
    so_far = np.append(0, np.cumsum(np.diff(spans))).repeat(2)[1:-1]
    covered: Floats = np.diff(np.interp(edges, spans.ravel(), so_far))
    return covered


def downtime_by_interval(pauses: Iterable[Pause], edges: Floats) -> list[float]:
    spans = [(start, start + seconds) for start, seconds in _joined(pauses, edges[-1])]
    amounts: list[float] = _covered(np.array(spans), edges).tolist()
    return amounts


def _shortest_pause(result: Measurement, left_out: Mapping[str, float]) -> float:
    """By the slowest kind of operation, with so many of each series' slowest left out."""
    usual = 0.0
    for op in result.by_op:
        if not (is_counted(op) or (op == "sync" and result.syncs)):
            continue
        name = next(op + suffix for suffix in _REQUEST_SERIES if op + suffix in result)
        latency = result[name].latency
        if latency.count:
            share = min(max(1 - left_out.get(name, 0) / latency.count, 0), 1)
            # A mix of sizes has many slow operations, but in a short run so may a pause itself.
            p50, p90 = latency.percentile(50 * share), latency.percentile(90 * share)
            usual = max(usual, min(p90, 20 * p50))
    return max(SHORTEST, STALL_FACTOR * usual)


def stall_at(time: datetime, seconds: float) -> Stall:
    return {"time": time.isoformat(timespec="milliseconds"), "seconds": seconds}


def with_stalls(result: M, blames_storage: bool) -> M:
    details = result.details.copy()
    stalls = details.pop("stalls", [])
    if stalls and blames_storage:
        return result.with_findings([finding("stall", describe_stalls(stalls))])
    return replace(result, details=details)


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
        f"No operation succeeded {named}{more}. Look for a failover, a snapshot or a "
        "network fault at that time."
    )


def ends_in_stall(result: Measurement) -> bool:
    """Then its last intervals are empty, and what was in flight may be in no latency."""
    return any(start + seconds >= result.seconds - TICK for start, seconds in pauses_of(result))


def downtime_of(result: Measurement) -> float:
    return math.nan if why_unknown(result) else math.fsum(p.seconds for p in pauses_of(result))


def why_unknown(result: Measurement) -> str:
    """Why this result has no downtime; empty if it has."""
    details = result.details
    if result.timeline.reported is not None or "imported" in details:
        return "the imported report lacks it"
    if result.find("client-stalled") or _unobserved(result):
        return "storbench was itself stalled, and can't tell if the storage paused meanwhile"
    if not _lists_every_pause(result) and len(details.get("stalls", ())) >= _MOST_STALLS_ONCE_KEPT:
        return "the release that saved this result kept only its longest pauses"
    for part in _parts(result):
        if reason := why_unknown(part):
            return reason
    return ""


def _unobserved(result: Measurement) -> float:
    if _lists_every_pause(result):
        return float(result.details["unobserved_seconds"])
    return max(map(_unobserved, _parts(result)), default=0.0)


def _lists_every_pause(result: Measurement) -> bool:
    return "unobserved_seconds" in result.details


def pauses_of(result: Measurement) -> list[Pause]:
    return _joined(_recorded(result), result.seconds)


def _joined(pauses: Iterable[Pause], until: float) -> list[Pause]:
    """In order. Those of jobs or hosts that ran at once are one pause where they overlap."""
    spans: list[tuple[float, float]] = []
    for start, seconds in sorted(pauses):
        begin, end = max(start, 0.0), min(start + seconds, until)
        if spans and begin <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        elif begin < end:
            spans.append((begin, end))
    return [Pause(begin, end - begin) for begin, end in spans]


def _recorded(result: Measurement) -> Iterator[Pause]:
    for stall in result.details.get("stalls", ()):
        began = datetime.fromisoformat(stall["time"])
        yield Pause((began - result.started).total_seconds(), stall["seconds"])
    if _lists_every_pause(result):
        return
    if not _parts(result) and not why_unknown(result):
        yield from _shown_by_timeline(result)
    offset = 0.0
    for stage in filter(None, _stages(result)):
        first = min(part.started for part in stage)
        starts = [offset + (part.started - first).total_seconds() for part in stage]
        for start, part in zip(starts, stage, strict=True):
            yield from (Pause(start + pause.start, pause.seconds) for pause in pauses_of(part))
            offset = max(offset, start + part.seconds)


def _shown_by_timeline(result: Measurement) -> Iterator[Pause]:
    """For a result that was saved before hangs, or runs of errors, were listed as stalls."""
    timeline, least = result.timeline, _shortest_pause(result, {})
    successes = sum((track.ops for track in timeline.series.values()), np.zeros(len(timeline)))
    changes = np.flatnonzero(np.diff(successes == 0, prepend=False, append=False))
    for first, end in changes.reshape(-1, 2).tolist():
        waited = timeline.latency(end).max if end < len(timeline) else 0.0
        edges = timeline.edges[first : end + 1]
        if not waited >= edges[-1] - edges[0]:
            failed = np.flatnonzero(timeline.errors[first:end])
            edges = edges[failed[0] : failed[-1] + 2] if len(failed) > 1 else edges[:1]
        if edges[-1] - edges[0] >= least:
            yield Pause(float(edges[0]), float(edges[-1] - edges[0]))


def _stages(result: Measurement) -> list[list[Measurement]]:
    """Its parts, in groups that follow each other on its timeline."""
    if result.runs:
        return [[run] for run in result.runs]
    if not result.jobs:
        return [list(result.hosts.values())]
    stages: Iterable[Iterable[str]] = result.workload.get("stages") or [result.jobs]
    return [[result.jobs[name] for name in stage if name in result.jobs] for stage in stages]


def _parts(result: Measurement) -> list[Measurement]:
    return [part for stage in _stages(result) for part in stage]


def pause_details(result: Measurement) -> Details:
    """Its pauses, for a copy that lacks the parts or the details that they come from."""
    if _lists_every_pause(result):
        stalls = result.details.get("stalls", [])
    else:
        stalls = [
            stall_at(result.started + timedelta(seconds=start), seconds)
            for start, seconds in pauses_of(result)
        ]
    details: Details = {"unobserved_seconds": _unobserved(result)}
    return {**details, "stalls": stalls} if stalls else details


def details_for_period(result: Measurement) -> Details:
    if why_unknown(result) and not _parts(result):
        return result.details
    return result.details | pause_details(result)
