"""Which rate to try next, given how the earlier ones went. It runs nothing itself."""

from collections.abc import Sequence
from dataclasses import dataclass

Trial = tuple[float, bool]  # a rate, and whether it met the limits

_GROWTH = 1.25  # past a closed loop's rate, which a busy moment may have lowered


@dataclass(frozen=True)
class Bisection:
    start: float
    lowest: float
    highest: float
    precision: float  # how close the rates that met and missed must come, as a share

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
            return min(rounded(low * _GROWTH), self.highest)
        if high is not None:
            middle = rounded((low + high) / 2)
            if high - low > self.precision * high and low < middle < high:
                return middle
            if len(outcomes[high]) == 1:
                return high
        return None if _confirmed(outcomes[low]) else low

    def _lower_than(self, rate: float) -> float | None:
        return max(rounded(rate / 2), self.lowest) if rate > self.lowest else None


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
    """The lowest rate whose last run missed, and before it the highest rate below that."""
    high = min((rate for rate, met in outcomes.items() if not met[-1]), default=None)
    return max((rate for rate in outcomes if high is None or rate < high), default=None), high


def _confirmed(outcomes: list[bool]) -> bool:
    return outcomes[-2:] == [True, True]
