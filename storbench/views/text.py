"""The wording that all views share."""

import operator
from collections.abc import Container, Mapping, Sequence
from typing import Any

from storbench.units import format_count, format_size


def printable(text: str) -> str:
    """Names and servers' messages can't move a cursor, or break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows of cells as lines; `right` says which columns hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return ["  ".join(map(operator.call, pads, row, widths)).rstrip() for row in rows]


def _sizes(value: Any) -> str:
    if isinstance(value, int | float):  # some JSON tools write 4096 as 4096.0
        return format_size(value)
    return "/".join(format_size(size) for size, _ in value)


def _mix(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(f"{op}={share:g}" for op, share in value)


def _places(value: Any) -> str:
    return value if isinstance(value, str) else f"{value[0]} and {len(value) - 1} more"


# What a headline shows of the options that a workload has, in this order.
_HEADLINE: dict[str, Any] = {
    "pattern": str,
    "op": _mix,
    "path": _places,
    "url": _places,
    "read_percent": lambda percent: f"{percent:g}% reads",
    "block_size": _sizes,
    "object_size": _sizes,
    "objects": lambda count: f"{count:,} objects",
    "size": lambda size: f"over {format_size(size)}",
    "threads": lambda count: f"{count} thread{'s' * (count > 1)}",
    "queue_depth": lambda depth: f"depth {depth}",
    "concurrency": lambda count: f"concurrency {count}",
    "rate": lambda rate: f"at {format_count(rate)}/s",
    "max_rate": lambda rate: f"at most {format_count(rate)}/s",
    "engine": str,
    "client": str,
    "direct": lambda direct: "direct" if direct else "buffered",
}


def headline(workload: Mapping[str, Any]) -> str:
    """A resolved workload in one line."""
    if "stages" in workload:
        stages = (" + ".join(stage) for stage in workload["stages"])
        return printable(", then ".join(stages))
    shown = [show(workload[n]) for n, show in _HEADLINE.items() if workload.get(n) is not None]
    kind = [] if {"pattern", "op"} & workload.keys() else [workload.get("kind", "")]
    return printable(", ".join(kind + shown))
