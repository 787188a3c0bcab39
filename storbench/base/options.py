"""A workload's option, declared once: its default, its parser, its help and its place there."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING
from enum import Enum
from typing import Any, Generic, TypeAlias, TypeVar

from storbench.base.errors import Refused, suggest

T = TypeVar("T")
Number = TypeVar("Number", int, float)
Sizes: TypeAlias = int | tuple[tuple[int, float], ...]  # one size, or each with its weight


class Group(Enum):
    """The headings under which the help and the manual list options, in this order."""

    COMMAND = "Options"
    LOAD = "Load"
    RATE = "Rate"
    LENGTH = "Length of the run"
    OFFSETS = "Offsets"
    FILES = "Files"
    OBJECTS = "Objects"
    DATA = "Data and verification"
    CACHE = "Page cache and syncs"
    ENGINE = "Engine and CPUs"
    ACCESS = "Server and credentials"
    CHECKS = "Pass or fail"
    OUTPUT = "Output"


class Option(Generic[T]):
    """A dataclass field that takes what users write and holds the parsed value.

    `metavar` names the value on the command line; an option parsed by `flag` has none.
    A `secret` stays out of results and reprs, and has no flag. An option that says only where or
    as whom to run is not part of a workload's `identity`, on which baselines match.
    `--help` shows only the `common` options. `choices` are the values that a shell completes.
    """

    def __init__(
        self,
        default: Any,
        parse: Callable[[Any], T],
        metavar: str,
        help: str,
        group: Group = Group.LOAD,
        *,
        common: bool = False,
        choices: Iterable[str] = (),
        secret: bool = False,
        identity: bool = True,
    ) -> None:
        self.default = default
        self.parse = parse
        self.metavar = metavar
        self.help = help
        self.group = group
        self.common = common
        self.choices = parse.names if isinstance(parse, _Choice) else tuple(choices)
        self.secret = secret
        self.identity = identity and not secret

    @property
    def is_switch(self) -> bool:
        return self.parse is flag

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None and self.default is MISSING:
            raise AttributeError(self.name)  # how dataclasses learn that there is no default
        value: T = self.default if instance is None else instance.__dict__[self.name]
        return value

    # mypy gives an inherited option the type of `value`, so plain Any would leave it unchecked.
    def __set__(self, instance: object, value: T | Any) -> None:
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


class _Choice:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def __call__(self, value: object) -> str:
        if value not in self.names:
            raise Refused(f"{value!r} is not known; {suggest(str(value), self.names)}")
        return str(value)


def choice(*names: str) -> Callable[[Any], str]:
    return _Choice(names)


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


# fio's names, and ours for the same. A kind of workload has the first of ours that it declares.
_FOR_FIO = {
    "bs blocksize bssplit": "block_size object_size part_size",
    "bsrange": "block_size object_size",
    "rw readwrite": "pattern op",
    "rwmixread": "read_percent op",
    "rwmixwrite": "read_percent",
    "iodepth": "queue_depth concurrency threads",
    "iodepth_batch iodepth_batch_submit": "batch",
    "iodepth_low": "refill_depth",
    "numjobs thread": "threads",
    "runtime time_based": "duration",
    "ramp_time": "warmup",
    "startdelay": "delay",
    "loops": "passes",
    "io_size io_limit": "total_bytes",
    "number_ios": "ops",
    "steadystate ss": "steady",
    "steadystate_duration ss_dur": "steady_window",
    "exitall": "stop_others",
    "rate_iops": "max_rate",
    "rate_iops_min": "min_read_rate",
    "rate_process": "arrivals",
    "thinktime": "think_time",
    "thinktime_blocks": "burst",
    "filename directory": "path url target",
    "nrfiles": "files objects",
    "filesize": "file_size object_size",
    "openfiles": "open_files",
    "file_service_type": "file_order",
    "fallocate": "layout",
    "create_only": "layout_only",
    "ioengine": "engine",
    "hipri": "polled",
    "buffered": "direct",
    "size": "object_size file_size",
    "sync": "write_through fsync",
    "invalidate": "drop_cache",
    "fadvise_hint": "cache_hint",
    "norandommap": "repeats",
    "randseed randrepeat": "seed",
    "blockalign ba": "align",
    "percentage_random": "random_percent",
    "random_distribution": "zipf",
    "buffer_pattern zero_buffers": "data",
    "buffer_compress_percentage": "compress_percent",
    "dedupe_percentage": "dedupe_percent",
    "do_verify": "verify",
    "cpus_allowed": "cpus",
    "prio prioclass": "io_priority",
    "continue_on_error": "max_error_rate",
    "output output_format": "save",
    "write_lat_log": "op_log",
    "write_bw_log write_iops_log": "live",
    "name direct group_reporting stonewall refill_buffers eta": "",
}
_OPPOSITES = ("buffered", "rwmixwrite")


def ours_for_fio(name: str, spellings: Mapping[str, str]) -> str | None:
    """Of our options, as each is spelled, the one that does what fio's does.

    It is empty if none does, and None if the name is not fio's.
    """
    for theirs, candidates in _FOR_FIO.items():
        if name not in theirs.split():
            continue
        for ours in candidates.split():
            if ours in spellings:
                return spellings[ours] + (", its opposite" if name in _OPPOSITES else "")
        return ""
    return None


def suggest_option(name: str, known: Iterable[str]) -> str:
    """The remedy for a keyword that a workload does not have."""
    spellings = {option: option for option in known}
    ours = ours_for_fio(name, spellings)
    if ours is None:
        return suggest(name, spellings)
    if ours:
        return f"that is fio's name, so use {ours}"
    return "that is fio's name, and nothing here corresponds to it, so leave it out"
