"""Sizes, counts, times and shares as people write them. What does not parse whole is an error."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from fractions import Fraction
from numbers import Real

from storbench.base.errors import Refused

_QUANTITY = re.compile(
    r"\s*((?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?)\s*(\S*)\s*", re.ASCII | re.IGNORECASE
)
_PREFIXES = list(enumerate("kmgtp", start=1))
_SIZE_UNITS = {
    "": 1,
    "b": 1,
    **{prefix + end: 1024**power for power, prefix in _PREFIXES for end in ("", "i", "ib")},
    **{prefix + "b": 1000**power for power, prefix in _PREFIXES},
}
_COUNT_UNITS = {"": 1, **{prefix: 1000**power for power, prefix in _PREFIXES}}
_TIME_UNITS: dict[str, Fraction | int] = {
    "ns": Fraction(1, 10**9),
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), Fraction(1, 10**6)),
    "ms": Fraction(1, 1000),
    **dict.fromkeys(("", "s", "sec"), 1),
    **dict.fromkeys(("m", "min"), 60),
    "h": 3600,
    "d": 86400,
}
_THROUGHPUT_UNIT = re.compile(r"([kKMGT]i?)?B/s")
_chosen_unit = ContextVar("chosen_unit", default="")  # of throughput


def _quantity(value: object, units: Mapping[str, Fraction | int], wanted: str) -> Fraction:
    if type(value) is int and 0 <= value < 2**64:  # most values, and far quicker than the rest
        return Fraction(value)
    if isinstance(value, str):
        match = _QUANTITY.fullmatch(value) if len(value) < 64 else None
        if match and match[2].lower() in units:
            return Fraction(match[1].replace("_", "")) * units[match[2].lower()]
    elif isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):  # an integer that no float can hold
            if 0 <= float(value) < math.inf:
                return Fraction(str(value))
    raise Refused(f"{value!r} is not {wanted}")


def _whole(value: object, units: Mapping[str, int], wanted: str) -> int:
    quantity = _quantity(value, units, wanted)
    if quantity.denominator != 1:
        raise Refused(f"{value!r} comes to {float(quantity):g}, which is not a whole number")
    return int(quantity)


def parse_size(value: object) -> int:
    """Bytes. `4k`, `4K` and `4 KiB` are 4,096; `4kB` is 4,000."""
    return _whole(value, _SIZE_UNITS, "a size, such as 4k, 100G or 500MB")


def parse_count(value: object) -> int:
    """A whole number. `75k` is 75,000."""
    return _whole(value, _COUNT_UNITS, "a count, such as 64 or 75k")


def parse_number(value: object) -> float:
    return float(_quantity(value, _COUNT_UNITS, "a number, such as 0.5 or 75k"))


def parse_rate(value: object) -> float:
    """Operations a second."""
    number = value.strip().removesuffix("/s") if isinstance(value, str) else value
    return float(_quantity(number, _COUNT_UNITS, "a number of operations per second, such as 20k"))


def parse_throughput(value: object) -> float:
    """Bytes a second, from a size with or without `/s`."""
    size = value.strip().removesuffix("/s") if isinstance(value, str) else value
    return float(_quantity(size, _SIZE_UNITS, "a throughput, such as 1400MiB/s"))


def parse_duration(value: object) -> float:
    """Seconds, which a bare number is."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return float(_quantity(seconds, _TIME_UNITS, "a time, such as 10s, 2m or 5ms"))


def parse_share(value: object) -> float:
    """A fraction of one, from `0.001` or `0.1%`."""
    return float(_quantity(value, {"": 1, "%": Fraction(1, 100)}, "a share, such as 0.1% or 0.001"))


def parse_percent(value: object) -> float:
    """A number of percent, from `70` or `70%`."""
    return float(_quantity(value, {"": 1, "%": 1}, "a percentage, such as 70"))


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    if math.isnan(value):
        return "-"
    for unit in units:
        if abs(value) < step - 0.5 or unit == units[-1]:
            break
        value /= step
    if abs(value) >= 99.95:
        return f"{value:.0f}{unit}"
    digits = 1 if abs(value) >= 9.995 else 2
    return f"{value:.{digits}f}".rstrip("0").rstrip(".") + unit


def format_size(size: float) -> str:
    return _scaled(size, 1024, (" B", " KiB", " MiB", " GiB", " TiB", " PiB"))


def exact_size(size: int) -> str:
    """Such as 4K or 2300, which fio, DiskSpd and storbench all read alike."""
    for power, unit in ((40, "T"), (30, "G"), (20, "M"), (10, "K")):
        if size and not size % 2**power:
            return f"{size >> power}{unit}"
    return str(size)


def format_decimal_size(size: float) -> str:
    return _scaled(size, 1000, (" B", " kB", " MB", " GB", " TB", " PB"))


def format_in(scaled: float, unit: str) -> str:
    """A figure in a unit that the user chose. Empty if it would all but vanish in that unit."""
    if not 0.01 <= scaled < 1e6:
        return ""
    return f"{scaled:,.0f} {unit}" if scaled >= 100 else f"{scaled:.3g} {unit}"


def throughput_unit_of(limits: Iterable[str]) -> str | None:
    """That of the first limit on throughput, so that the figures beside it can be compared."""
    for limit in limits:
        unit = re.sub(r".*[\d.]\s*", "", limit).strip()
        if _THROUGHPUT_UNIT.fullmatch(unit):
            return unit
    return None


@contextmanager
def throughput_in(unit: str | None) -> Iterator[None]:
    """Show throughput in this unit, unless an enclosing block chose one. None changes nothing."""
    if unit is not None and not _THROUGHPUT_UNIT.fullmatch(str(unit)):
        raise Refused(f"unit: {unit!r} is not known; use one such as MiB/s or MB/s")
    token = _chosen_unit.set(_chosen_unit.get() or unit or "")
    try:
        yield
    finally:
        _chosen_unit.reset(token)


def is_decimal() -> bool:
    """Whether the unit of throughput that was chosen is a power of 1,000."""
    unit = _chosen_unit.get()
    return bool(unit) and "i" not in unit


def format_moved(size: float) -> str:
    """In the same powers as the throughput beside it."""
    return format_decimal_size(size) if is_decimal() else format_size(size)


def format_throughput(rate: float) -> str:
    if math.isnan(rate):
        return "-"
    unit = _chosen_unit.get()
    chosen = unit and format_in(rate / parse_throughput(f"1{unit}"), unit)
    return chosen or format_moved(rate) + "/s"


def format_count(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T"))


def format_duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, (" ns", " us", " ms", " s")) if seconds else "0 s"


def listed(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
