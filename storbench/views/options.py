"""The values of swept options as people write them, whichever workload they belong to."""

from collections.abc import Callable
from typing import Any, NamedTuple

from storbench import units
from storbench.views.text import printable


class Quantity(NamedTuple):
    parse: Callable[[object], float]
    format: Callable[[float], str]
    unit: str  # for an axis whose ticks don't say it


def _exact(number: float) -> str:
    return f"{number:,.10g}"


def _size(size: float) -> str:
    """Two sizes never read the same: 4,100 bytes is not shown as 4 KiB."""
    short = units.format_size(size)
    return short if units.parse_throughput(short) == size else f"{_exact(size)} B"


_SIZE = Quantity(units.parse_size, _size, "")
_TIME = Quantity(units.parse_duration, units.format_duration, "")
_RATE = Quantity(units.parse_rate, _exact, "ops/s")
_NUMBER = Quantity(units.parse_number, _exact, "")
_QUANTITIES = {
    **dict.fromkeys(("total_bytes", "offset", "stride", "align"), _SIZE),
    **dict.fromkeys(("duration", "warmup", "cooldown", "delay", "timeout"), _TIME),
    **dict.fromkeys(("rate", "max_rate"), _RATE),
    "queue_depth": _NUMBER._replace(unit="I/Os in flight a thread"),
    "concurrency": _NUMBER._replace(unit="requests in flight"),
}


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
    return printable(str(value))
