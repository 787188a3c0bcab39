"""A search for the highest rate: which rate it tries next, the verdict on each, and the answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from storbench.base.findings import Finding
from storbench.base.text import printable
from storbench.base.units import format_count
from storbench.results.metrics import jobs_of
from storbench.results.result import Result
from storbench.results.verdict import Verdict
from storbench.sweeps.sweep import Point, Sweep, doubts, parse_limits

Trial = tuple[float, bool]  # a rate, and whether it met the limits


_GROWTH = 1.25  # past a closed loop's rate, which a busy moment may have lowered


@dataclass(frozen=True)
class Bisection:
    start: float
    lowest: float
    highest: float
    precision: float  # how close the rates that met and missed must come, as a share
    is_whole: bool = False  # it tries only whole numbers

    def next_rate(self, trials: Sequence[Trial]) -> float | None:
        """None when the search is over.

        Both ends of the last bracket are run twice: the upper so that one stall does not decide
        the answer, and the lower until it has met the limits twice in a row.
        """
        outcomes = _by_rate(trials)
        low, high = _bracket(outcomes)
        if low is None:
            return self.start if high is None else self._lower_than(high)
        if high is None and low < self.highest:
            step = 1 if self.is_whole else 0
            return min(self.rounded(max(low * _GROWTH, low + step)), self.highest)
        if high is not None:
            middle = self.rounded((low + high) / 2)
            if high - low > self.precision * high and low < middle < high:
                return middle
            if len(outcomes[high]) == 1:
                return high
        return None if _confirmed(outcomes[low]) else low

    def _lower_than(self, rate: float) -> float | None:
        return max(self.rounded(rate / 2), self.lowest) if rate > self.lowest else None

    def rounded(self, rate: float) -> float:
        return rounded(rate // 1 if self.is_whole else rate)


def confirmed_rate(trials: Sequence[Trial]) -> float | None:
    """The highest rate that met the limits twice in a row, with none below it that missed."""
    outcomes = _by_rate(trials)
    low, _ = _bracket(outcomes)
    rates = (rate for rate in outcomes if low and rate <= low and _confirmed(outcomes[rate]))
    return max(rates, default=None)


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def _by_rate(trials: Sequence[Trial]) -> dict[float, list[bool]]:
    outcomes: dict[float, list[bool]] = {}
    for rate, met in trials:
        outcomes.setdefault(rate, []).append(met)
    return outcomes


def _bracket(outcomes: dict[float, list[bool]]) -> tuple[float | None, float | None]:
    """The rates on either side of the answer.

    The upper is the lowest rate whose last run missed. The lower is the highest rate below it.
    """
    high = min((rate for rate, met in outcomes.items() if not met[-1]), default=None)
    low = max((rate for rate in outcomes if high is None or rate < high), default=None)
    return low, high


def _confirmed(outcomes: list[bool]) -> bool:
    return outcomes[-2:] == [True, True]


SHORTFALL = 0.02  # of the operations due, that a sustained rate may lack


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitSearch(Sweep):
    """A sweep over the rates that were tried. Its first run is the closed loop, with no rate."""

    limits: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<LimitSearch: {self.conclusion}>"

    @cached_property
    def rate(self) -> float | None:
        """Operations a second, over all jobs and hosts; None if the search has no answer."""
        return confirmed_rate(self.trials) if self.status == "complete" else None

    @property
    def result(self) -> Result | None:
        """The run that confirmed the rate."""
        for point in reversed(self.points):
            if self.rate and point.options["rate"] == self.rate:
                return point.result
        return None

    @property
    def trials(self) -> list[Trial]:
        paced = (p for p in self.points if p.options["rate"] and p.result.status != "interrupted")
        return [(point.options["rate"], not self.misses(point)) for point in paced]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of the answer, if there is one: the rates above it were meant to fail."""
        if self.result is None:
            return super().findings
        return self.result.with_findings(self._doubts).findings

    @property
    def _doubts(self) -> list[Finding]:
        metrics = (limit.metric for limit in parse_limits(self.limits))
        return doubts(metrics, self.result) if self.result else []

    @property
    def knees(self) -> list[Point]:
        """None: the rates crowd around the answer, and trace too little of the curve."""
        return []

    @property
    def conclusion(self) -> str:
        limits = printable(" and ".join(self.limits))
        if self.rate:
            hosts = len(self[0].hosts)
            rate = f"{format_count(self.rate)} ops/s"
            if hosts > 1:
                rate += f" over {hosts:,} hosts"
            unsure = ", on too few operations to be sure" if self._doubts else ""
            return f"{rate} is the highest rate that meets {limits}{unsure}"
        if self.status != "complete":
            return f"the search for the highest rate that meets {limits} did not finish"
        if not self.trials:
            return f"no rate was tried against {limits}, since the workload can't pass any gate"
        lowest = format_count(min(self.trials)[0])
        once = any(met for _, met in self.trials)
        return f"no rate down to {lowest} ops/s met {limits}" + (" twice in a row" if once else "")

    def misses(self, point: Point) -> list[str]:
        """Why a run does not count as meeting the limits; empty if it does."""
        run, rate = point.result, point.options["rate"]
        if run.status == "interrupted" or not run.ops:
            return [run.reason or "no operations"]
        reasons = [str(limit.metric) for limit in parse_limits(self.limits) if not limit.holds(run)]
        # Accepted or not, a rate that was missed was not sustained.
        if run.find("rate-missed") or (rate and _fell_short(run, rate)):
            reasons.append("rate-missed")
        reasons += (finding.code for finding in run.invalidating())
        return list(dict.fromkeys(reasons)) or run.objections()

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        """A rate must have been found, and its run must meet these limits too."""
        if self.result is not None:
            return self.result.judge(*self.limits, *limits, accept=accept)
        if self.status == "complete" and self.trials:
            return Verdict(failures=(self.conclusion,), summary=self.conclusion)
        return Verdict(objections=(self.conclusion,), summary=self.reason or self.conclusion)


def _fell_short(run: Result, rate: float) -> bool:
    """Whether too few operations completed.

    An overloaded short trial can still meet a lax latency limit, as its queue is still short.
    """
    jobs = [job.options for job in jobs_of(run).values()]
    due = rate * run.seconds
    chance = 3 * due**0.5 if any(job.arrivals == "poisson" for job in jobs) else 0
    # Without a warm-up to fill the queue, nothing can complete in a run's first moments.
    filling = max(0, run.latency.min - min(job.warmup or 0 for job in jobs)) * rate
    rounding = sum(job.threads or 1 for job in jobs) * (len(run.hosts) or 1)
    allowed = SHORTFALL * due + chance + (filling + rounding) * max(1, len(run.runs))
    return bool(due - run.iops * run.seconds - run.errors > allowed)
