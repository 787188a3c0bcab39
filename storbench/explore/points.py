"""The runs of a sweep, each with the options that set it apart, and the curves that they form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from storbench.results.findings import too_short
from storbench.results.result import Result
from storbench.views.options import option_text

# The options that press harder as they grow, and so trace a curve of latency against throughput.
LOAD_OPTIONS = ("rate", "max_rate", "queue_depth", "concurrency", "threads")


@dataclass(frozen=True)
class Point:
    options: Mapping[str, Any]  # the swept ones, as JSON values
    result: Result

    @property
    def label(self) -> str:
        return label_of(self.options)


def label_of(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={option_text(name, value)}" for name, value in options.items())


def load_option(names: Sequence[str]) -> str | None:
    return next((name for name in LOAD_OPTIONS if name in names), None)


def curves(points: Sequence[Point], along: str) -> dict[str, list[Point]]:
    """Points that differ only in `along`, in its order, by the label of what they share."""
    grouped: dict[str, list[Point]] = {}
    for point in points:
        others = {name: value for name, value in point.options.items() if name != along}
        grouped.setdefault(label_of(others), []).append(point)
    if along in LOAD_OPTIONS:
        for curve in grouped.values():  # no rate at all is the heaviest load
            curve.sort(key=lambda point: point.options[along] or float("inf"))
    return grouped


def knee_of(curve: Sequence[Point]) -> Point | None:
    """The lightest valid load that gets nine tenths of the best rate: more only adds latency.

    None if the curve has not bent: the heaviest load is needed for that, or still has the most
    throughput for its latency. A heavier run that is invalid shows a bend only if the storage could
    not keep up with it.
    """
    valid = [point for point in curve if is_sound(point.result)]
    if len(valid) < 3:
        return None
    best = max(point.result.iops for point in valid)
    knee = next(point for point in valid if point.result.iops >= 0.9 * best)
    keenest = max(valid, key=lambda point: point.result.iops / point.result.latency.mean)
    heaviest = [p for p in curve if is_sound(p.result) or _overloaded(p.result)][-1]
    return None if heaviest is knee or heaviest is keenest else knee


def is_sound(run: Result) -> bool:
    """Whether it can be on a curve: the knee rests on its rate and on its typical latency."""
    return run.valid and not too_short(run.ops, 50)


def _overloaded(run: Result) -> bool:
    codes = {finding.code for finding in run.invalidating()}
    return run.status != "interrupted" and bool(codes & {"errors", "rate-missed"})
