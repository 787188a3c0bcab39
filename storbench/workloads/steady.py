"""When a load counts as steady."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression

ROUNDS = 5
LEAST_WINDOW = 1.0  # seconds
MOST_WINDOW = 3600.0
DEFAULT_WINDOW = 60.0
MOST_WINDOWS = 5  # in a run whose duration is not given: 25 rounds, as in SNIA's tests


@dataclass(frozen=True, kw_only=True)
class SteadyRule:
    """SNIA's two tests, on the rates of the five rounds that make up a window."""

    window: float
    limit: float  # for the slope across the window, as a share of the mean; twice it for the range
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
        if not (mean := fmean(values)):
            return math.inf, math.inf
        return (max(values) - min(values)) / mean, abs(slope_of(values)) * (len(values) - 1) / mean


def slope_of(values: Sequence[float]) -> float:
    """The change from one to the next."""
    return linear_regression(range(len(values)), values).slope if len(values) > 1 else 0.0
