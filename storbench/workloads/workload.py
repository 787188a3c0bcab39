"""The options that all workloads share, and the rule by which a load counts as steady."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, linear_regression
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from storbench.base.errors import Refused
from storbench.base.findings import CODES, Finding, parse_codes
from storbench.base.inputs import Input
from storbench.base.options import (
    Group,
    Option,
    anchor,
    choice,
    flag,
    items,
    parse_path,
    suggest_option,
    within,
)
from storbench.base.units import parse_count, parse_duration, parse_rate, parse_share, parse_size

DEFAULT_DURATION = 10.0
MAX_THREADS = 1024
YEAR = 365 * 86400.0
LARGEST = 2**60

# Steady state
ROUNDS = 5
LEAST_WINDOW = 1.0  # seconds
MOST_WINDOW = 3600.0
DEFAULT_WINDOW = 60.0
MOST_WINDOWS = 5  # in a run whose duration is not given: 25 rounds, as in SNIA's tests


@dataclass(frozen=True, kw_only=True)
class SteadyRule:
    """SNIA's two tests, on the rates of the five rounds that make up a window."""

    window: float
    limit: float  # on the drift across the window, as a share of the mean; the range gets twice it
    metric: str = "iops"  # or throughput, or latency
    rounds: int = ROUNDS
    ramp: float = 0.0  # seconds that are never part of a window
    interval: float | None = None  # between tests; by default, a small part of a round
    group: str = ""  # the jobs of one group are judged by their sum
    is_measurement: bool = True  # the window is the result, and the stage's jobs end together

    def holds(self, values: Sequence[float]) -> bool:
        spread, drift = self.shares(values)
        return spread <= 2 * self.limit and drift <= self.limit

    def shares(self, values: Sequence[float]) -> tuple[float, float]:
        """The range, and the change of the least-squares line, as shares of the mean."""
        mean = fmean(values)
        if not mean:
            return math.inf, math.inf
        spread = max(values) - min(values)
        drift = abs(slope_of(values)) * (len(values) - 1)
        return spread / mean, drift / mean


def slope_of(values: Sequence[float]) -> float:
    """The least-squares slope, per step from one value to the next."""
    return linear_regression(range(len(values)), values).slope if len(values) > 1 else 0.0


_time = within(parse_duration, 0.0, YEAR)
_some_time = within(parse_duration, 0.001, YEAR)
_rate = within(parse_rate, 0.001, 1e9)
_cpu = within(parse_count, 0, 1023)

Rules: TypeAlias = list[tuple[object, str]]  # for each, whether it is broken, and what to say then


def check_rules(rules: Rules) -> None:
    for is_broken, message in rules:
        if is_broken:
            raise Refused(message)


def _cpus(value: object) -> tuple[int, ...]:
    cpus: list[int] = []
    for item in items(value):
        start, _, end = str(item).partition("-")
        last = _cpu(end or start)
        first = _cpu(start)
        if last < first:
            raise Refused(f"{item!r} runs backwards; write it as 0-3")
        cpus += range(first, last + 1)
    return tuple(cpus)


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return "0x" + value.hex() if isinstance(value, bytes) else value


class Host(NamedTuple):
    """One of the hosts that run a workload together."""

    run: int  # the same on all of them
    number: int  # from 0
    among: int  # how many there are


class Prepared:
    """Data that a driver has made for a workload. Each driver has its own subclass."""

    @property
    def hosts(self) -> int:
        """How many hold it, and so will run the workload."""
        return 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Workload:
    """A description of a load. Making one touches nothing."""

    kind: ClassVar[str]
    inapplicable: ClassVar[frozenset[str]] = frozenset()  # common options that a kind lacks
    depth_options: ClassVar[tuple[str, ...]] = ("threads",)  # they set the requests in flight

    duration: Option[float | None] = Option(
        None,
        _some_time,
        "TIME",
        "How long to measure. Default: 10s; no time limit if the run is limited by bytes, "
        "operations or passes.",
        Group.LENGTH,
        common=True,
    )
    warmup: Option[float | None] = Option(
        None,
        _time,
        "TIME",
        "Run the load for this long before measuring. Default: 10% of the duration, at most 1s; 0 "
        "if the run is limited by bytes, operations or passes.",
        Group.LENGTH,
    )
    steady: Option[float | None] = Option(
        None,
        within(parse_share, 0.0001, 0.5),
        "SHARE",
        "Run until the rate is steady, for at most the duration, and report only the last window. "
        "Over that window its slope is within this share of its mean, and its range within twice "
        "that. SNIA's rule is 10%.",
        Group.LENGTH,
    )
    steady_window: Option[float | None] = Option(
        None,
        within(parse_duration, LEAST_WINDOW, MOST_WINDOW),
        "TIME",
        "How long the rate must be steady for. Default: 60s, or a fifth of a duration under 5m.",
        Group.LENGTH,
    )
    cooldown: Option[float] = Option(
        0.0, _time, "TIME", "Keep the load running for this long after measuring.", Group.LENGTH
    )
    delay: Option[float] = Option(
        0.0, _time, "TIME", "Wait this long before starting the load.", Group.LENGTH
    )
    stop_others: Option[bool] = Option(
        False,
        flag,
        "",
        "In a plan, stop the other jobs of the stage when this job ends.",
        Group.LENGTH,
    )
    passes: Option[int | None] = Option(
        None,
        within(parse_count, 1, 10**9),
        "N",
        "Stop after this many passes over the data.",
        Group.LENGTH,
    )
    ops: Option[int | None] = Option(
        None,
        within(parse_count, 1, LARGEST),
        "N",
        "Stop after this many operations, counted over all threads.",
        Group.LENGTH,
    )
    total_bytes: Option[int | None] = Option(
        None,
        within(parse_size, 1, LARGEST),
        "SIZE",
        "Stop after transferring this many bytes, counted over all threads.",
        Group.LENGTH,
    )
    threads: Option[int] = Option(
        1, within(parse_count, 1, MAX_THREADS), "N", "The number of worker threads.", common=True
    )
    cpus: Option[tuple[int, ...]] = Option(
        (),
        _cpus,
        "LIST",
        "Pin the threads to these CPUs, round-robin, such as 0-3,8.",
        Group.ENGINE,
    )
    rate: Option[float | None] = Option(
        None,
        _rate,
        "N",
        "Issue this many operations per second on a fixed schedule (open loop). Latency counts "
        "from the time each was due.",
        Group.RATE,
        common=True,
    )
    arrivals: Option[str] = Option(
        "even",
        choice("even", "poisson"),
        "even|poisson",
        "Space the operations of a fixed rate evenly, or as a Poisson process.",
        Group.RATE,
    )
    max_rate: Option[float | None] = Option(
        None,
        _rate,
        "N",
        "Limit the load to this many operations per second (closed loop).",
        Group.RATE,
    )
    prefetch: Option[float | None] = Option(
        None,
        within(parse_duration, 0.001, 3600.0),
        "TIME",
        "Under max_rate, make up for this much of a stall, as a reader that prefetches can. The "
        "rest is lost. Default: 50ms.",
        Group.RATE,
    )
    max_error_rate: Option[float] = Option(
        0.0,
        within(parse_share, 0.0, 1.0),
        "SHARE",
        "The fraction of operations that may fail before the run does.",
        Group.CHECKS,
    )
    timeout: Option[float] = Option(
        60.0,
        _some_time,
        "TIME",
        "Give up when the storage does not respond for this long.",
        Group.CHECKS,
        identity=False,
    )
    verify: Option[bool] = Option(
        False, flag, "", "Check that data reads back as it was written.", Group.DATA
    )
    seed: Option[int | None] = Option(
        None,
        within(parse_count, 0, 2**64 - 1),
        "N",
        "Seed for offsets and keys, so that a run can be repeated. The data written is always "
        "new. Default: a random seed.",
        Group.DATA,
        identity=False,
    )
    accept: Option[tuple[str, ...]] = Option(
        (),
        parse_codes,
        "CODE",
        "Codes of findings that should not invalidate the run.",
        Group.CHECKS,
        choices=CODES,
        identity=False,
    )
    op_log: Option[str | None] = Option(
        None,
        parse_path,
        "FILE",
        "Record every operation in this file, for result.operations() to read.",
        Group.OUTPUT,
        identity=False,
    )
    # For a dialect: its own rule in place of `steady`, and the seconds that each sample covers.
    steady_rule: SteadyRule | None = None
    sample_width: float | None = None
    # For a suite: its one pass writes the files or objects that the plan's later jobs read.
    makes_dataset: bool = False
    # It survives replace(), so that the data serves many runs.
    prepared: Prepared | None = field(default=None, compare=False)
    host: Host | None = field(default=None, compare=False)  # in a cluster run
    # Findings that are known before the run, such as that a dialect had to lower the depth.
    notes: tuple[Finding, ...] = field(default=(), compare=False)

    def __new__(cls, /, *args: object, **options: object) -> Self:
        if unknown := options.keys() - cls._field_names():
            raise cls.refusal_of(min(unknown))
        return super().__new__(cls)

    @classmethod
    def refusal_of(cls, name: str) -> Refused:
        """For an option that this kind does not have."""
        remedy = suggest_option(name, cls.options())
        return Refused(f"{cls.__name__} has no option {name}; {remedy}")

    def __post_init__(self) -> None:
        for name in self.inapplicable:
            if getattr(self, name) != getattr(type(self), name):
                raise Refused(f"{name} does not apply to {type(self).__name__}; leave it out")
        if self.rate and self.max_rate:
            raise Refused("`rate` sets a fixed schedule and max_rate an upper limit; give only one")
        if self.arrivals != "even" and not self.is_paced:
            raise Refused("`arrivals` applies only to a fixed rate; give `rate` too")
        if self.steady_window and not self.steady:
            raise Refused("steady_window applies only with `steady`; give that too, as in 10%")
        if self.steady:
            self._check_steady()

    def _check_steady(self) -> None:
        if self.has_io_limit and not (self.passes or self.ops or self.total_bytes):
            raise Refused(
                "`steady` needs a load that can go on, and this one ends when its files or "
                "objects are all created or deleted; change `op`, or leave out `steady`"
            )
        if self.has_io_limit or self.cooldown:
            raise Refused(
                "`steady` decides when the run ends; leave out `passes`, `ops`, total_bytes and "
                "`cooldown`, and limit it with `duration`"
            )
        window = self._window()
        if self.duration and self.duration < window:
            raise Refused(
                f"`duration` is shorter than the steady window of {window:g} s; raise it, or lower "
                "steady_window"
            )

    def _window(self) -> float:
        """In whole eighths of a second, which is how finely the engines count."""
        usual = DEFAULT_WINDOW
        if self.duration:
            usual = max(LEAST_WINDOW, min(usual, self.duration / MOST_WINDOWS))
        return math.floor((self.steady_window or usual) * 8) / 8

    @property
    def rule_for_steady(self) -> SteadyRule | None:
        if self.steady:
            return SteadyRule(window=self._window(), limit=self.steady)
        return self.steady_rule

    # Written once, since generating these for each kind would slow every command's start.
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Workload):
            return NotImplemented
        return self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> tuple[object, ...]:
        fields = dataclasses.fields(self)
        return type(self), *(vars(self)[field.name] for field in fields if field.compare)

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, option in self.options().items()
            if not option.secret and getattr(self, name) != option.default
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    @cache
    def _field_names(cls) -> frozenset[str]:
        return frozenset(known.name for known in dataclasses.fields(cls))

    @classmethod
    @cache
    def options(cls) -> dict[str, Option[Any]]:
        """The declared options by name, the kind's own first."""
        found: dict[str, Option[Any]] = {}
        for base in cls.__mro__:
            for name, option in vars(base).items():
                if isinstance(option, Option) and name not in cls.inapplicable:
                    found.setdefault(name, option)
        return found

    def replace(self, /, **options: Any) -> Self:
        """A copy with these options changed. Only those are parsed again, for speed."""
        copy = self.__new__(type(self), **options)
        vars(copy).update((name, vars(self)[name]) for name in self._field_names())
        for name, value in options.items():
            object.__setattr__(copy, name, value)
        copy.__post_init__()
        return copy

    def describe(self) -> dict[str, Any]:
        """The options as JSON values, without secrets."""
        shown = (name for name, option in self.options().items() if not option.secret)
        return {"kind": self.kind, **{name: _plain(getattr(self, name)) for name in shown}}

    @classmethod
    def described_by(cls, description: Mapping[str, Any]) -> Self:
        """From a result's options, unchecked. It can be queried, but must not be run."""
        workload = object.__new__(cls)
        for known in dataclasses.fields(cls):
            default = getattr(cls, known.name, None)
            vars(workload)[known.name] = description.get(known.name, default)
        return workload

    @classmethod
    def inputs_of(cls, options: Mapping[str, Any]) -> Iterator[Input]:
        """The local files that a job uses. `options` may be a stored result's, and lack some."""
        if options.get("op_log"):
            yield Input(options["op_log"])

    @property
    def inputs(self) -> list[Input]:
        return list(self.inputs_of(vars(self)))

    @property
    def is_paced(self) -> bool:
        return bool(self.rate or self.max_rate)

    @property
    def caps(self) -> dict[str, float]:
        """The rate limits that its options set, by operation. The key "" limits the total."""
        most = self.rate or self.max_rate
        return {"": most} if most else {}

    @property
    def depth(self) -> int:
        """The requests that it may have in flight, over all threads."""
        return self.threads

    @property
    def max_depth(self) -> int:
        return MAX_THREADS

    def with_depth(self, depth: int, threads: int) -> Self:
        """A copy with that many requests in flight, on that many threads if it has a choice."""
        return self.replace(threads=depth)

    @property
    def keeps_queue_full(self) -> bool:
        return not self.caps

    @property
    def measures(self) -> bool:
        """False if it only prepares data."""
        return True

    @property
    def uses_storage(self) -> bool:
        return True

    @property
    def python_client(self) -> str:
        """The library that sends its requests, if it is not the engine itself."""
        return ""

    @property
    def advice_on_slow_submits(self) -> list[str]:
        """Sentences for a job whose threads are blocked in the call that submits."""
        return []

    @property
    def waits_for_syncs(self) -> bool:
        """Whether its writes are followed by syncs that are timed separately."""
        return False

    @property
    def writes_through(self) -> bool:
        """Whether each write includes its own sync."""
        return False

    @property
    def has_io_limit(self) -> bool:
        """Whether the work runs out by itself."""
        return bool(self.passes or self.ops or self.total_bytes)

    def with_timing(self, until_stopped: bool = False) -> Self:
        """A copy with duration, warm-up and seed decided. No duration then means no time limit."""
        open_ended = self.has_io_limit or until_stopped
        usual = MOST_WINDOWS * self._window() if self.steady else DEFAULT_DURATION
        duration = self.duration or (None if open_ended else usual)
        warmup = 0.0 if open_ended or duration is None else min(1.0, duration / 10)
        decided = {
            "duration": duration,
            "warmup": warmup,
            # 48 bits, so that the seed survives JSON readers that have only doubles.
            "seed": int.from_bytes(os.urandom(6)),
            "steady_window": self._window() if self.steady else None,
        }
        unset = [name for name in decided if name in self.options() and getattr(self, name) is None]
        return self.replace(**{name: decided[name] for name in unset})

    def anchored(self) -> Self:
        """A copy whose paths mean what they do now, whatever becomes the current directory."""
        return self.replace(op_log=anchor(self.op_log)) if self.op_log else self

    def with_own_log(self, suffix: str) -> Self:
        """For one of many runs or hosts, which would replace each other's log."""
        return self.replace(op_log=f"{self.op_log}.{suffix}") if self.op_log else self

    def compared_with(self, others: Sequence[Self]) -> Self:
        """A copy that makes the same automatic choices as `others`, such as the engine."""
        return self
