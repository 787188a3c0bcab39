"""A workload's option, declared once: its default, its parser and its line of help."""

import os
from collections.abc import Callable, Iterable
from dataclasses import MISSING
from typing import Any, Generic, TypeAlias, TypeVar

from storbench.base.errors import Refused, suggest

T = TypeVar("T")
Number = TypeVar("Number", int, float)
Sizes: TypeAlias = int | tuple[tuple[int, float], ...]  # one size, or each with its weight


class Option(Generic[T]):
    """A dataclass field that takes what users write and holds the parsed value.

    `metavar` names the value on the command line; an option parsed by `flag` has none.
    A `secret` stays out of results and reprs, and has no flag. An option that says only where or
    as whom to run is not part of a workload's `identity`, on which baselines match.
    """

    def __init__(
        self,
        default: Any,
        parse: Callable[[Any], T],
        metavar: str,
        help: str,
        *,
        secret: bool = False,
        identity: bool = True,
    ) -> None:
        self.default = default
        self.parse = parse
        self.metavar = metavar
        self.help = help
        self.secret = secret
        self.identity = identity and not secret

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None and self.default is MISSING:
            raise AttributeError(self.name)  # how dataclasses learn that there is no default
        value: T = self.default if instance is None else vars(instance)[self.name]
        return value

    def __set__(self, instance: object, value: Any) -> None:
        try:
            parsed = None if value is None and self.default is None else self.parse(value)
        except Refused as error:
            raise Refused(f"{self.name}: {error}") from None
        vars(instance)[self.name] = parsed


def within(parse: Callable[[Any], Number], least: Number, most: Number) -> Callable[[Any], Number]:
    def parse_within(value: object) -> Number:
        number = parse(value)
        if not least <= number <= most:
            raise Refused(f"{value!r} is out of range; use {least:,} to {most:,}")
        return number

    return parse_within


def choice(*names: str) -> Callable[[Any], str]:
    def parse_choice(value: object) -> str:
        if value not in names:
            raise Refused(f"{value!r} is not known; {suggest(str(value), names)}")
        return str(value)

    return parse_choice


def flag(value: object) -> bool:
    # Text is refused because "false" would be true, and one of these flags destroys data.
    if isinstance(value, str) or value not in (True, False):
        raise Refused(f"{value!r} is not True or False")
    return bool(value)


def text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise Refused(f"{value!r} is not a name")
    return value


def parse_path(value: object) -> str:
    """`~` is expanded, since no shell has seen what a program or a job file gives."""
    name = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else value
    return os.path.expanduser(text(name))


def anchor(path: str) -> str:
    """Absolute, and otherwise as typed: a final slash or a `..` after a link has a meaning."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def items(value: object) -> list[Any]:
    """A list, from a sequence, a single value or comma-separated text."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, Iterable):
        return [item for part in value for item in items(part)]
    return [] if value is None else [value]


def weights(value: object, parse_key: Callable[[Any], T]) -> tuple[tuple[T, float], ...]:
    """Pairs from `a=70,b=30`, a mapping or one key alone, sorted by key."""
    from storbench.base.units import parse_percent

    pairs: Iterable[Any]
    if isinstance(value, dict):
        pairs = value.items()
    elif isinstance(value, list | tuple):
        pairs = [pair if isinstance(pair, list | tuple) else (pair, 1) for pair in value]
    elif isinstance(value, str):
        pairs = [part.split("=") if "=" in part else (part, 1) for part in value.split(",")]
    else:
        pairs = [(value, 1)]
    parsed: dict[Any, float] = {}
    for pair in pairs:
        if len(pair) != 2:
            raise Refused(f"{value!r} is not a list of weights, such as a=70,b=30")
        key = parse_key(pair[0].strip() if isinstance(pair[0], str) else pair[0])
        parsed[key] = parsed.get(key, 0) + parse_percent(pair[1])
    if not any(parsed.values()):
        raise Refused(f"{value!r} has no weight above zero")
    return tuple(sorted(pair for pair in parsed.items() if pair[1]))
