"""Student's t distribution, for any degrees of freedom above zero."""

import math
from functools import lru_cache

_TINY = 1e-300


def tail(t: float, degrees: float) -> float:
    """The chance of a value above `t`."""
    square = t * t
    both = _beta_share(degrees / (degrees + square), square / (degrees + square), degrees / 2, 0.5)
    return both / 2 if t > 0 else 1 - both / 2


@lru_cache(maxsize=256)
def critical(chance: float, degrees: float) -> float:
    """The value that is exceeded with this chance, which is at most a half."""
    low, high = 0.0, 1.0
    while tail(high, degrees) > chance:
        low, high = high, 2 * high
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if tail(middle, degrees) > chance else (low, middle)
    return high


def _beta_share(x: float, rest: float, a: float, b: float) -> float:
    """The regularised incomplete beta function. `rest` is 1 - x, without its rounding error."""
    if not x or not rest:
        return x
    if x > (a + 1) / (a + b + 2):  # the fraction converges quickly only below this point
        return 1 - _beta_share(rest, x, b, a)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * _fraction(x, a, b))


def _fraction(x: float, a: float, b: float) -> float:
    """Its continued fraction, 1 + d1 / (1 + d2 / ...), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 1000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m))
        term /= (a + step - 1) * (a + step)
        upper = (1 + term / upper) or _TINY
        lower = 1 / ((1 + term * lower) or _TINY)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return value
