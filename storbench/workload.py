"""What all workloads share: the common options, and the three steps that the runner takes."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from storbench.errors import Refused, suggest
from storbench.options import Option, choice, flag, items, within
from storbench.results.findings import Finding, parse_codes
from storbench.units import parse_count, parse_duration, parse_rate, parse_share, parse_size

if TYPE_CHECKING:
    from storbench.job import Job, Scope

T = TypeVar("T")

DEFAULT_DURATION = 10.0
MAX_THREADS = 1024
YEAR = 365 * 86400.0
LARGEST = 2**60

_time = within(parse_duration, 0.0, YEAR)
_some_time = within(parse_duration, 0.001, YEAR)
_rate = within(parse_rate, 0.001, 1e9)


def _cpus(value: object) -> tuple[int, ...]:
    cpus: list[int] = []
    for item in items(value):
        first, _, last = str(item).partition("-")
        number = within(parse_count, 0, 1023)
        if number(last or first) < number(first):
            raise Refused(f"{item!r} runs backwards; write it as 0-3")
        cpus += range(number(first), number(last or first) + 1)
    return tuple(cpus)


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return "0x" + value.hex() if isinstance(value, bytes) else value


class Host(NamedTuple):
    """One of the hosts that run a workload together."""

    run: int  # the same on all of them
    number: int  # from 0
    among: int


@dataclass(frozen=True, kw_only=True, repr=False)
class Workload(ABC):
    """A description of a load. Making one touches nothing."""

    kind: ClassVar[str]
    inapplicable: ClassVar[frozenset[str]] = frozenset()  # common options that a kind lacks

    duration: Option[float | None] = Option(
        None, _some_time, "TIME", "How long to measure. Default: 10s, or until an amount is done."
    )
    warmup: Option[float | None] = Option(
        None,
        _time,
        "TIME",
        "Unmeasured load first. Default: a tenth of the duration up to 1s; none with an amount.",
    )
    cooldown: Option[float] = Option(0.0, _time, "TIME", "Unmeasured load after the duration.")
    delay: Option[float] = Option(0.0, _time, "TIME", "Idle time before the load starts.")
    stop_others: Option[bool] = Option(
        False, flag, "", "In a plan: when this job ends, stop the rest of its stage."
    )
    passes: Option[int | None] = Option(
        None, within(parse_count, 1, 10**9), "N", "Stop after this many times over the data."
    )
    ops: Option[int | None] = Option(
        None, within(parse_count, 1, LARGEST), "N", "Stop after this many operations in all."
    )
    total_bytes: Option[int | None] = Option(
        None, within(parse_size, 1, LARGEST), "SIZE", "Stop after moving this much in all."
    )
    threads: Option[int] = Option(1, within(parse_count, 1, MAX_THREADS), "N", "Worker threads.")
    cpus: Option[tuple[int, ...]] = Option(
        (), _cpus, "LIST", "Pin the threads to these CPUs in turn, such as 0-3,8."
    )
    rate: Option[float | None] = Option(
        None, _rate, "N", "Open loop: operations a second in all, each timed from when it was due."
    )
    arrivals: Option[str] = Option(
        "even", choice("even", "poisson"), "even|poisson", "How operations are spaced at a rate."
    )
    max_rate: Option[float | None] = Option(
        None, _rate, "N", "Closed loop: the most operations a second in all."
    )
    max_error_rate: Option[float] = Option(
        0.0, within(parse_share, 0.0, 1.0), "SHARE", "The share of operations that may fail."
    )
    timeout: Option[float] = Option(
        60.0, _some_time, "TIME", "How long the storage may stay silent.", identity=False
    )
    verify: Option[bool] = Option(False, flag, "", "Check that data reads back as it was written.")
    seed: Option[int | None] = Option(
        None,
        within(parse_count, 0, 2**64 - 1),
        "N",
        "Repeat the same offsets and keys, never the same data. Default: a new one each run.",
        identity=False,
    )
    accept: Option[tuple[str, ...]] = Option(
        (), parse_codes, "CODE", "Findings that shall not invalidate the run.", identity=False
    )
    # What prepare() made. It survives replace(), so that the data serves many runs.
    prepared: Any = field(default=None, compare=False)
    host: Host | None = field(default=None, compare=False)  # set by for_host()
    # Findings that are known before the run, such as that a dialect had to lower the depth.
    notes: tuple[Finding, ...] = field(default=(), compare=False)

    def __new__(cls, *args: object, **options: object) -> Self:
        for name in options.keys() - {known.name for known in dataclasses.fields(cls)}:
            raise Refused(f"{cls.__name__} has no option {name}; {suggest(name, cls.options())}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name in self.inapplicable:
            if getattr(self, name) != getattr(type(self), name):
                raise Refused(f"{name} does not apply to {type(self).__name__}; leave it out")
        if self.rate and self.max_rate:
            raise Refused("rate is a schedule and max_rate a ceiling; give only one")
        if self.arrivals != "even" and not (self.rate or self.max_rate):
            raise Refused("arrivals spaces the operations of a rate; give rate too")

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, option in self.options().items()
            if not option.secret and getattr(self, name) != option.default
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def options(cls) -> dict[str, Option[Any]]:
        """The declared options by name, the kind's own first."""
        found: dict[str, Option[Any]] = {}
        for base in cls.__mro__:
            for name, option in vars(base).items():
                if isinstance(option, Option) and name not in cls.inapplicable:
                    found.setdefault(name, option)
        return found

    def replace(self, **options: Any) -> Self:
        return dataclasses.replace(self, **options)

    def describe(self) -> dict[str, Any]:
        """The options as JSON values, without secrets."""
        shown = (name for name, option in self.options().items() if not option.secret)
        return {"kind": self.kind, **{name: _plain(getattr(self, name)) for name in shown}}

    @property
    def has_amount(self) -> bool:
        """Whether the work runs out by itself."""
        return bool(self.passes or self.ops or self.total_bytes)

    def with_timing(self, until_stopped: bool = False) -> Self:
        """A copy with duration, warm-up and seed decided. No duration then means no time limit."""
        open_ended = self.has_amount or until_stopped
        duration = self.duration or (None if open_ended else DEFAULT_DURATION)
        warmup = 0.0 if open_ended or duration is None else min(1.0, duration / 10)
        # 48 bits, so that the seed survives JSON readers that have only doubles.
        decided = {"duration": duration, "warmup": warmup, "seed": int.from_bytes(os.urandom(6))}
        open_options = decided.keys() & self.options().keys()
        return self.replace(
            **{name: decided[name] for name in open_options if getattr(self, name) is None}
        )

    def anchored(self) -> Self:
        """A copy whose paths mean what they do now, whatever becomes the current folder."""
        return self

    def compared_with(self, others: Sequence[Self]) -> Self:
        """A copy that settles what is left to storbench, such as the engine, as `others` will."""
        return self

    def for_host(self, host: Host) -> Self:
        """This host's part, which no other host's overwrites. Called there; changes nothing."""
        seed = None if self.seed is None else (self.seed + host.number) % 2**64
        return self.replace(host=host, seed=seed)

    def watched(self, step: Callable[["Scope"], T], scope: "Scope", only_looks: bool = False) -> T:
        """Take one of the steps below. A kind whose calls have no timeout gives them one here."""
        return step(scope)

    def check(self) -> None:
        """Raise Refused if this can't or mustn't run here. Changes nothing."""
        for cpu in set(self.cpus) - os.sched_getaffinity(0):
            allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
            raise Refused(f"cpus: this process may not use CPU {cpu}; choose among {allowed}")

    @classmethod  # noqa: B027
    def check_together(cls, workloads: Sequence[Self]) -> None:
        """The same for several of this kind, which each passed alone."""

    @classmethod  # noqa: B027
    def check_at_once(cls, jobs: Mapping[str, Self]) -> None:
        """The same for those of them that share a stage."""

    @abstractmethod
    def prepare(self, scope: "Scope") -> Self:
        """Make the data that is still missing, and return a copy with only `prepared` changed.

        What should not be kept is removed when the scope closes.
        """

    @abstractmethod
    def job(self, scope: "Scope") -> "Job":
        """One run of this prepared workload, with its threads setting up."""
