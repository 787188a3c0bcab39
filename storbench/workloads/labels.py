"""A workload and the values of its options as text, from their form in a result."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from storbench.base import units
from storbench.base.text import printable
from storbench.base.units import format_count, format_size, plural
from storbench.workloads.workload import Workload


class Quantity(NamedTuple):
    parse: Callable[[object], float]
    format: Callable[[float], str]
    unit: str  # for an axis whose ticks don't say it


_DIRECTIONS = {"read": {"read", "get"}, "write": {"write", "put", "create"}}


def _exact(number: float) -> str:
    return f"{number:,.10g}"


def _round_size(size: float) -> str:
    """As the user wrote it, so that 100GB is not shown as 93.1 GiB. Empty if it is not round."""
    decimal = [units.format_decimal_size(size)] if size % 1000 == 0 else []
    for short in (format_size(size), *decimal):
        if units.parse_throughput(short) == size:
            return short
    return ""


def _size(size: float) -> str:
    """Two sizes never read the same: 4,100 bytes is not shown as 4 KiB."""
    return _round_size(size) or f"{_exact(size)} B"


def _short_size(size: float) -> str:
    return _round_size(size) or format_size(size)


_SIZE = Quantity(units.parse_size, _size, "")
_TIME = Quantity(units.parse_duration, units.format_duration, "")
_RATE = Quantity(units.parse_rate, _exact, "ops/s")
_NUMBER = Quantity(units.parse_number, _exact, "")
_QUANTITIES = {
    **dict.fromkeys(("total_bytes", "offset", "stride", "align", "verify_interval"), _SIZE),
    **dict.fromkeys(("duration", "warmup", "cooldown", "delay", "timeout", "steady_window"), _TIME),
    **dict.fromkeys(("rate", "max_rate", "max_read_rate", "max_write_rate"), _RATE),
    **dict.fromkeys(("min_rate_window", "prefetch"), _TIME),
    "queue_depth": _NUMBER._replace(unit="I/Os in flight per thread"),
    "concurrency": _NUMBER._replace(unit="requests in flight"),
}


def _size_range(value: object) -> str:
    """Empty for any other value."""
    ends = re.fullmatch(r"(\d+)-(\d+)", value) if isinstance(value, str) else None
    return f"{_size(int(ends[1]))} to {_size(int(ends[2]))}" if ends else ""


def quantity_of(name: str) -> Quantity:
    return _SIZE if name.endswith(("size", "_increment")) else _QUANTITIES.get(name, _NUMBER)


def option_text(name: str, value: Any) -> str:
    """`value` is as in a result's workload."""
    if value is None:
        return "flat out" if quantity_of(name) is _RATE else "default"
    if isinstance(value, list):
        weighted = all(isinstance(item, list) and len(item) == 2 for item in value)
        if weighted and all(isinstance(share, int | float) for _, share in value):
            return ",".join(f"{option_text(name, key)}={share:g}" for key, share in value)
        return ",".join(option_text(name, item) for item in value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value) if name == "seed" else quantity_of(name).format(value)
    size_range = _size_range(value) if quantity_of(name) is _SIZE else ""
    return size_range or printable(str(value))


def _sizes(value: Any) -> str:
    if isinstance(value, int | float):  # some JSON tools write 4096 as 4096.0
        return _short_size(value)
    if isinstance(value, str):
        return _size_range(value) or value
    if len(value) > 6:
        return f"{_short_size(value[0][0])} to {_short_size(value[-1][0])}"
    return "/".join(_short_size(size) for size, _ in value)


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
    "count": str,
    "objects": lambda count: f"{count:,} objects",
    "size": lambda size: f"over {_short_size(size)}",
    "threads": lambda count: plural(count, "thread"),
    "queue_depth": lambda depth: f"depth {depth}",
    "concurrency": lambda count: f"concurrency {count}",
    "rate": lambda rate: f"at {format_count(rate)}/s",
    "max_rate": lambda rate: f"at most {format_count(rate)}/s",
    "engine": str,
    "client": str,
    "delete_batch": lambda count: f"{count:,} keys per request",
    "checksum": lambda kind: f"checksum {kind}",
    "sse": lambda kind: f"sse {kind}",
    "storage_class": str,
    "anonymous": lambda is_on: "anonymous" if is_on else "",
    "insecure": lambda is_on: "certificate not checked" if is_on else "",
    "direct": lambda direct: "direct" if direct else "buffered",
}


def headline(workload: Mapping[str, Any], with_target: bool = True) -> str:
    """A resolved workload in one line."""
    if not with_target:
        workload = {**workload, "path": None, "url": None}
    if "stages" in workload:
        stages = (" + ".join(stage) for stage in workload["stages"])
        return printable(", then ".join(stages))
    if workload.get("kind") == "files":  # its sizes are those of files, not of I/Os
        count = workload.get("files") and plural(workload["files"], "file")
        workload = {
            **workload,
            "block_size": None,
            "object_size": workload.get("file_size"),
            "count": count,
        }
    shown = [show(workload[n]) for n, show in _HEADLINE.items() if workload.get(n) is not None]
    kind = [] if {"pattern", "op"} & workload.keys() else [workload.get("kind", "")]
    return printable(", ".join(filter(None, kind + shown)))


def load_label(workload: Mapping[str, Any]) -> str:
    """What each operation does, without where, how many at once or through what."""
    names = ("kind", "pattern", "op", "read_percent", "block_size", "object_size", "file_size")
    load = {name: workload[name] for name in (*names, "rate", "direct") if name in workload}
    if not str(load.get("pattern")).endswith("rw"):
        load.pop("read_percent", None)
    return headline(load)


def target_label(workload: Mapping[str, Any]) -> str:
    """Empty if it names none, as another tool's report may not."""
    target = workload.get("path") or workload.get("url")
    return _places(target) if target else ""


def direction_of(job: Workload) -> str:
    """`read` or `write`; empty for a job that does both, or neither."""
    operations = set(getattr(job, "mix", ()))
    for direction, own in _DIRECTIONS.items():
        if operations and operations <= own:
            return direction
    return ""
