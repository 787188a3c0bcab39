"""The one place where a pass or a fail is decided, for results, sweeps, comparisons and tests."""

import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, Protocol, Self, TypeAlias

from storbench.base.errors import GateWarning
from storbench.base.text import printable
from storbench.results.measurement import Measurement

Outcome: TypeAlias = Literal["pass", "fail", "inconclusive", "invalid"]
_GRAVEST_FIRST: tuple[Outcome, ...] = ("invalid", "fail", "inconclusive", "pass")
_HEADINGS = {"invalid": "this result can't pass any gate:", "fail": "a limit is not met:"}


class Checked(Protocol):
    """A limit beside what was measured, or a metric's change in a comparison."""

    @property
    def outcome(self) -> Outcome: ...


@dataclass(frozen=True, kw_only=True)
class Verdict:
    checks: tuple[Checked, ...] = ()
    parts: tuple[tuple[str, "Verdict"], ...] = ()  # such as a sweep's runs, each with its label
    objections: tuple[str, ...] = ()  # why the measurement can't be believed
    failures: tuple[str, ...] = ()  # what is wrong however fast the storage is
    doubts: tuple[str, ...] = ()  # weak evidence, of which a pass warns
    unknown: tuple[str, ...] = ()  # codes of the findings that could not be checked
    notes: tuple[str, ...] = ()  # what may explain anything but a pass
    summary: str = ""  # the objections or failures in one line
    result: Measurement | None = None  # that the checks were made on

    @property
    def outcome(self) -> Outcome | None:
        """None if nothing was checked, and nothing is wrong."""
        found = {check.outcome for check in self.checks} | {v.outcome for _, v in self.parts}
        if self.objections:
            found.add("invalid")
        if self.failures:
            found.add("fail")
        return next((outcome for outcome in _GRAVEST_FIRST if outcome in found), None)

    @staticmethod
    def unknown_whether(code: str) -> str:
        """The words for a finding that could not be checked."""
        return f"unknown whether {code}"

    def with_unknown(self, answer: str) -> str:
        """The words for a pass, followed by what could not be checked."""
        return "; ".join([answer, *map(self.unknown_whether, self.unknown)])

    def stops(self, strict: bool = False) -> bool:
        """Whether a gate must stay shut."""
        return self.outcome in ("invalid", "fail") or (strict and self.outcome == "inconclusive")

    def with_parts(self) -> Iterator["Verdict"]:
        yield self
        for _, part in self.parts:
            yield from part.with_parts()

    def __str__(self) -> str:
        if self.parts:
            shut = (f"{printable(label)}: {part}" for label, part in self.parts if part.stops())
            return "\n".join([*map(printable, (*self.objections, *self.failures)), *shut])
        heading = _HEADINGS.get(self.outcome or "", "") if self.result else ""
        reasons = [*self.objections, *self.failures, *map(str, self.checks), *self.notes]
        return "\n  ".join(map(printable, dict.fromkeys([heading or self.summary, *reasons])))

    def enforce(self, strict: bool = False, explanation: object = None) -> None:
        """Raise AssertionError, or warn, with `explanation` or else the verdict's own text."""
        __tracebackhide__ = True
        watcher = referee.get()
        for part in self.with_parts():
            watcher.saw(part)
        if not (watcher.enforces or self.failures):
            return
        text = self if explanation is None else explanation
        if self.stops(strict):
            raise AssertionError(str(text))
        doubts = [doubt for part in self.with_parts() for doubt in part.doubts]
        if self.outcome == "inconclusive":
            doubts = [str(text)]
        for doubt in doubts:
            warnings.warn(doubt, GateWarning, stacklevel=3)


class Judged:
    """What can be held to limits."""

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        """Unless it `is_gate`, a run that did no I/O and has no limits is not objected to."""
        raise NotImplementedError

    def require(self, *limits: str, accept: str | Iterable[str] = ()) -> Self:
        """Raise AssertionError unless it is whole and valid, and meets these limits and its own."""
        __tracebackhide__ = True
        self.judge(*limits, accept=accept).enforce()
        return self


class Referee:
    """Sees each `require`. The pytest plugin puts its own in place for the length of a test."""

    enforces = True

    def saw(self, verdict: Verdict) -> None:
        pass


referee: ContextVar[Referee] = ContextVar("referee", default=Referee())  # noqa: B039 (no state)
