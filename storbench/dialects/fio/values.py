"""Values in fio's units. What fio would misread without a word is an error."""

import ast
import math
import operator
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

from storbench.base.errors import Refused, suggest
from storbench.linux.process import is_on_node
from storbench.workloads.block import Block
from storbench.workloads.block_options import PATTERNS

T = TypeVar("T")
Parser: TypeAlias = Callable[[str, int], Any]  # of the text, and kb_base
Weights: TypeAlias = dict[int, float]

MAX_SIZES = 1024
MAX_EXPRESSION = 200
_NUMBER = re.compile(r"(0x[0-9a-f]{1,16}|[0-9]{1,20})([a-z]*)", re.ASCII | re.IGNORECASE)
_MICROSECONDS = {
    **dict.fromkeys(("us", "usec"), 1),
    **dict.fromkeys(("ms", "msec"), 10**3),
    "s": 10**6,
    "m": 60 * 10**6,
    "h": 3600 * 10**6,
    "d": 86400 * 10**6,
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def _size_units(base: int) -> dict[str, int]:
    """As in fio, KiB means 1000 bytes if kb_base is 1024, and the reverse."""
    other = 1000 if base == 1024 else 1024
    units = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgtp", start=1):
        units |= dict.fromkeys((prefix, prefix + "b", prefix + "i"), base**power)
        units[prefix + "ib"] = other**power
    return units


def _quantity(text: str, units: Mapping[str, int], wanted: str) -> int:
    if text.startswith("("):
        return evaluate(text, units)
    match = _NUMBER.fullmatch(text)
    if not match or match[2].lower() not in units:
        raise Refused(f"{text!r} is not {wanted}")
    return int(match[1], 16 if match[1][:2].lower() == "0x" else 10) * units[match[2].lower()]


def evaluate(text: str, units: Mapping[str, int]) -> int:
    """Arithmetic with + - * / % ^ and parentheses, rounded down at the end."""

    def plain(number: re.Match[str]) -> str:
        return str(_quantity(number[0], units, "a number"))

    try:
        if len(text) > MAX_EXPRESSION or not re.fullmatch(r"[\w\s.+*/%^()-]+", text, re.ASCII):
            raise SyntaxError
        source = re.sub(r"(?<![\w.])\w++(?!\.)", plain, text).replace("^", "**")
        result = _value(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, ArithmeticError):
        raise Refused(f"can't work out {text!r}; use numbers, + - * / % ^ and ( )") from None
    if result < 0:
        raise Refused(f"{text!r} is below zero; check the arithmetic")
    return int(result)


def _value(node: ast.expr) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        if node.value >= 2**128:
            raise OverflowError
        return Fraction(str(node.value))
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        raise SyntaxError
    left, right = _value(node.left), _value(node.right)
    if isinstance(node.op, ast.Pow) and (abs(right) > 64 or right.denominator != 1):
        raise OverflowError
    result = Fraction(_OPERATORS[type(node.op)](left, right))
    if max(abs(result.numerator), result.denominator) >= 2**128:
        raise OverflowError
    return result


def number(text: str, base: int = 1024) -> int:
    wanted = "a whole number with one of fio's units, such as 1536, 4k or (2*1g)"
    return _quantity(text, _size_units(base), wanted)


def positive(text: str, base: int) -> int:
    if not (value := number(text, base)):
        raise Refused("it must be at least 1")
    return value


def seconds(text: str, base: int) -> float:
    if text.startswith("(") and not re.search("[a-zA-Z]", text):
        raise Refused(f"fio would read {text} as microseconds; give a unit, as in (2*30s)")
    units = {"": 1 if text.startswith("(") else 10**6, **_MICROSECONDS}
    return _quantity(text, units, "a whole number of us, ms, s, m, h or d, such as 90s") / 1e6


def microseconds(text: str, base: int) -> float:
    """In seconds, like any time, but a bare number is microseconds."""
    wanted = "a whole number of us, ms, s, m, h or d, such as 500us"
    return _quantity(text, {"": 1, **_MICROSECONDS}, wanted) / 1e6


def criterion(text: str, base: int) -> tuple[str, float, bool] | None:
    """For steadystate: its name, its limit, and whether that is a percentage."""
    if text == "0":
        return None
    found = re.fullmatch(r"((iops|bw|lat)(?:_slope)?):(?:(\d+\.?\d*|\.\d+)(%?)|(\w+))", text)
    if not found:
        raise Refused(f"{text!r} is not a criterion, such as iops:10% or bw_slope:1m")
    measure, metric, decimal, percent_sign, with_unit = found.groups()
    if metric == "lat" and not percent_sign:
        return measure, microseconds(decimal or with_unit, base) * 1e9, False
    return measure, float(decimal or number(with_unit, base)), bool(percent_sign)


def boolean(text: str, base: int) -> bool:
    if text not in ("0", "1"):
        raise Refused(f"{text!r} is not 0 or 1")
    return text == "1"


def switch(text: str, base: int) -> bool:
    """A boolean that may stand bare."""
    return boolean(text or "1", base)


def percent(text: str, base: int) -> int:
    if (value := number(text.removesuffix("%"))) > 100:
        raise Refused(f"{text!r} is over 100")
    return value


def size_or_share(text: str, base: int) -> int | Fraction:
    """A Fraction is a share of the file."""
    return Fraction(number(text[:-1]), 100) if text.endswith("%") else number(text, base)


def name(text: str, base: int) -> str:
    if not text or "\0" in text:
        raise Refused("it needs a value")
    return text


def anything(text: str, base: int) -> str:
    return text


def paths(text: str, base: int) -> list[str]:
    if re.match(r"[A-Za-z]\\?:\\(?!:)|[A-Za-z]\\:(/|$)|\\\\", text):
        raise Refused(f"{text} is a Windows path; give a Linux one, such as /mnt/data/testfile")
    parts = re.split(r"(?<!\\):", name(text, base))
    if not any(parts):
        raise Refused("it needs a value")
    return [part.replace("\\:", ":") for part in parts if part]


def one_of(meanings: Mapping[str, T], remedy: str = "") -> Callable[[str, int], T]:
    def parse(text: str, base: int) -> T:
        if text not in meanings:
            raise Refused(f"{text!r} is not supported; {remedy or suggest(text, meanings)}")
        return meanings[text]

    return parse


def per_direction(parse: Callable[[str, int], T]) -> Callable[[str, int], list[T | None]]:
    """`read,write,trim` as a list. An empty place is None, and keeps what was set before."""

    def parse_list(text: str, base: int) -> list[T | None]:
        parts = name(text, base).split(",")
        if len(parts) > 3:
            raise Refused(f"{text!r} has more than a value each for read, write and trim")
        parts += [parts[-1]] * (3 - len(parts))  # the last value repeats
        return [parse(part.strip(), base) if part else None for part in parts]

    return parse_list


def block_size(text: str, base: int) -> Weights:
    return {positive(text, base): 1}


def _ends(text: str, base: int) -> tuple[int, int]:
    parts = [text] if "(" in text else re.split("[-:]", text)  # in arithmetic, - subtracts
    ends = sorted(positive(part, base) for part in parts)
    if len(ends) > 2:
        raise Refused(f"{text!r} is not a range, such as 4k-64k")
    return ends[0], ends[-1]


def block_range(text: str, base: int) -> Weights:
    """The multiples of the least size, or as many of them as the limit allows, evenly spread."""
    least, most = _ends(text, base)
    count = min(most // least, MAX_SIZES)
    step = (most // least - 1) / max(1, count - 1)
    return {least * (1 + round(place * step)): 1 for place in range(count)}


def file_size(text: str, base: int) -> int | str:
    """As a Block takes it."""
    least, most = _ends(text, base)
    return f"{least}-{most}" if least < most else least


def file_service(text: str, base: int) -> dict[str, Any]:
    """As a Block takes it."""
    kind, _, count = text.partition(":")
    order = one_of({"roundrobin": "turns", "sequential": "whole", "random": "random"})(kind, base)
    burst = positive(count, base) if count else 1
    return {"file_order": order, "file_burst": 1 if order == "whole" else burst}


def block_split(text: str, base: int) -> Weights:
    """Sizes without a share divide what the others leave."""
    pairs = [part.partition("/")[::2] for part in text.split(":") if part][: MAX_SIZES + 1]
    left = 100 - sum(percent(share, base) for _, share in pairs if share)
    blanks = sum(not share for _, share in pairs)
    if not 0 < len(pairs) <= MAX_SIZES or left < 0 or (left and not blanks):
        raise Refused(f"the shares of {text!r} don't add up to 100; write it as 4k/70:64k/30")
    weights: Weights = {}
    for size, share in pairs:
        weight = percent(share, base) if share else left / blanks
        weights[positive(size, base)] = weights.get(positive(size, base), 0) + weight
    return weights


def percentiles(text: str, base: int) -> list[float]:
    parts = text.split(":")
    if len(parts) > 20 or not all(
        re.fullmatch(r"\d{1,3}(\.\d*)?", part, re.ASCII) and 0 < float(part) <= 100
        for part in parts
    ):
        raise Refused(f"{text!r} is not up to 20 percentiles, such as 50:99:99.9")
    return sorted(set(map(float, parts)))


def pattern(text: str, base: int) -> bytes:
    """Hex, quoted text and decimal numbers, run together."""
    piece = re.compile(r'0[xX]([0-9a-fA-F]+)|"([^"]*)"|(-?[0-9]{1,10})')
    if not text or piece.sub("", text):
        raise Refused(f'{text!r} is not hex, a number or "text"; %o and files are not supported')
    data = b""
    for digits, quoted, decimal in piece.findall(text):
        if decimal:
            data += (int(decimal) % 2**32).to_bytes(4, "little").rstrip(b"\0") or b"\0"
        data += bytes.fromhex("0" * (len(digits) % 2) + digits)
        data += quoted.encode(errors="surrogateescape")
    return data


def cpu_mask(text: str, base: int) -> str:
    mask = positive(text, base)
    return ",".join(str(cpu) for cpu in range(mask.bit_length()) if mask >> cpu & 1)


def numa_cpus(text: str, base: int) -> str:
    """The CPUs of these nodes that this process may use."""
    if not re.fullmatch(r"all|[0-9]{1,3}([,-][0-9]{1,3})*", text):
        raise Refused(f"{text!r} is not a list of nodes, such as 0, 0-1 or all")
    nodes = ["[0-9]*"] if text == "all" else Block.options()["cpus"].parse(text)
    cpus = [
        str(cpu)
        for cpu in sorted(os.sched_getaffinity(0))
        if any(is_on_node(cpu, node) for node in nodes)
    ]
    if not cpus:
        raise Refused(f"this process has no CPU on node {text}; see `lscpu`")
    return ",".join(cpus)


def distribution(text: str, base: int) -> dict[str, object]:
    """As options of a Block. A centre would only move the popular blocks, which are scattered."""
    decimal = r"([0-9]{1,3}\.?[0-9]*|\.[0-9]+)"
    if match := re.fullmatch(rf"(zipf|pareto|normal)(?::{decimal}(?::{decimal})?)?", text):
        if match[1] != "normal":
            return {match[1]: float(match[2] or {"zipf": 1.1, "pareto": 0.2}[match[1]])}
        # fio takes the mean of 12 uniform draws, and adds one more of the given width.
        width = min(float(match[2] or 0), 50)
        return {"normal": round(math.sqrt((100**2 / 12 + width**2) / 12), 3)}
    if match := re.fullmatch(r"zoned((?::(?:[0-9]*/[0-9]*|[0-9]+))+)", text):
        return {"zones": _zones(match[1][1:], base)}
    remedy = "use zipf:1.2, pareto:0.2, normal:10 or zoned:80/20:20/80"
    return one_of({"random": dict[str, object]()}, remedy)(text, base)


def _zones(text: str, base: int) -> list[tuple[float, ...]]:
    """Zones that leave out a percentage divide what the others leave."""
    columns = []
    for column in zip(*(zone.partition("/")[::2] for zone in text.split(":")), strict=True):
        left = max(0, 100 - sum(percent(share, base) for share in column if share))
        columns.append([percent(s, base) if s else left / column.count("") for s in column])
    return list(zip(*columns, strict=True))


def access(text: str, base: int) -> tuple[str, int]:
    """The native pattern, and the bytes to skip after each sequential I/O."""
    kind, _, modifier = text.partition(":")
    kind = one_of({**{known: known for known in PATTERNS}, "readwrite": "rw"})(kind, base)
    if not kind.startswith("rand"):
        skip = number(modifier.removeprefix("-") or "0", base)
        return kind, -skip if modifier.startswith("-") else skip
    if modifier not in ("", "1"):
        raise Refused("runs of sequential I/O are not supported; use percentage_random")
    return kind, 0
