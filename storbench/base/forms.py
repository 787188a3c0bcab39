"""Between plain data, such as a file's JSON, and the msgspec structs that declare its form.

The standard library reads and writes the text. msgspec's own parser can't carry a file name that is
not UTF-8, and does not take the UTF-16 that Windows saves. Importing msgspec takes several
milliseconds, so a run that saves nothing must not import this module.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from storbench.base.errors import Refused

T = TypeVar("T")

MAX_DEPTH = 32
MAX_NUMBER = 2**100  # above any sum of nanoseconds, and far from overflowing when multiplied
# What reading damaged data can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

# By msgspec's name for each type: ours, and what JSON gives for it.
_TYPES: dict[str, tuple[str, type]] = {
    "null": ("null", type(None)),
    "bool": ("true or false", bool),
    "int": ("a whole number", int),
    "float": ("a number", float),
    "str": ("text", str),
    "array": ("a list", list),
    "object": ("an object", dict),
}
_ANY_KEY = "*"


class _Versioned(msgspec.Struct):
    format: int


def convert(data: object, form: type[T], field: str = "", nouns: Mapping[str, str] = {}) -> T:
    """Raises ValueError, which names the wrong field.

    `field` is where `data` lies in its file. `nouns` say, by a field's name, what belongs in it.
    """
    with suppress(msgspec.ValidationError):
        return msgspec.convert(data, form)
    data = _with_integers(data)  # some JSON tools write 4096 as 4096.0
    try:
        return msgspec.convert(data, form)
    except msgspec.ValidationError as error:
        raise ValueError(_explained(str(error), data, field, nouns)) from None


def to_plain(form: object) -> Any:
    return msgspec.to_builtins(form, enc_hook=_as_builtin)


def to_text(form: object) -> str:
    return json.dumps(to_plain(form), allow_nan=False) + "\n"


def null_if_unknown(number: float) -> float | None:
    """JSON has no NaN."""
    return number if math.isfinite(number) else None


def nan_if_null(number: float | None) -> float:
    return math.nan if number is None else number


def check_format(data: object, known: int) -> None:
    """This comes first, since a later format may differ in any field."""
    if (found := convert(data, _Versioned).format) != known:
        raise Refused(f"its format is {found}, not {known}; upgrade storbench")


def check_bounds(value: object, field: str = "", depth: int = 0) -> None:
    """Limits that hold for every field, including those that no form declares."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, dict):
        for key, item in value.items():
            check_bounds(item, f"{field}.{key}" if field else key, depth + 1)
    elif isinstance(value, list):
        is_counts = set(map(type, value)) == {int}  # a long run has millions
        for item in (min(value), max(value)) if is_counts else value:
            check_bounds(item, field, depth + 1)
    elif isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
        raise ValueError(f"{field} has a number that is not finite, or is too large")


def _as_builtin(value: object) -> object:
    """msgspec does not know their subclasses, such as NumPy's float64."""
    for kind in (float, int, str):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__} can't be saved as JSON")


def _with_integers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _explained(error: str, data: object, field: str, nouns: Mapping[str, str]) -> str:
    """msgspec's error has no value, and leaves a mapping's keys out of its path: find both."""
    problem, _, path = error.partition(" - at `$")
    steps = re.findall(r"[^.\[\]`]+", path.replace("[...]", f".{_ANY_KEY}"))
    missing = re.fullmatch(r"Object missing required field `(.*)`", problem)
    mistyped = re.fullmatch(r"Expected `(.*)`, got `(.*)`", problem)
    unknown = re.fullmatch(r"Invalid enum value (.*)", problem)
    outer = [field] if field else []
    for keys, value in _values_at(data, steps):
        name = ".".join([*outer, *keys]) or "it"
        if missing and isinstance(value, dict) and missing[1] not in value:
            return f"{name} has no {missing[1]!r}"
        if unknown and repr(value) == unknown[1]:
            return f"{name} is {json.dumps(value):.40}, and such a {steps[-1]} is not known"
        if mistyped and mistyped[2] in _TYPES and type(value) is _TYPES[mistyped[2]][1]:
            wanted = " or ".join(_TYPES[kind][0] for kind in mistyped[1].split(" | "))
            noun = next((nouns[step] for step in steps if step in nouns), wanted)
            return f"{name} is {json.dumps(value, default=str):.40}, not {noun}"
    return f"{'.'.join([*outer, *steps]) or 'it'} is wrong ({problem})"


def _values_at(value: object, steps: Sequence[str]) -> Iterator[tuple[list[str], object]]:
    """Each value that the steps can lead to, with the keys on the way."""
    if not steps:
        yield [], value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if steps[0] in (_ANY_KEY, str(key)):
                for keys, found in _values_at(item, steps[1:]):
                    yield [str(key), *keys], found
