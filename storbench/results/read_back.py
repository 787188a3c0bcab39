"""Adds to a verifying run's result what an untimed reading of its writes found."""

from collections.abc import Callable
from dataclasses import replace

from storbench.errors import PreparationFailed
from storbench.results.checks import WRONG_DATA
from storbench.results.result import Result


def with_read_back(result: Result, read: Callable[[], Result], counter: str) -> Result:
    """`counter` gets the number of things that `read` found intact."""
    try:
        check = read()
    except PreparationFailed as error:
        return replace(result, status="failed", reason=str(error))
    result = replace(result, counters={**result.counters, counter: check.ops})
    if not check.errors:
        return result
    examples = check.details["error_examples"]
    first = next((kind for kind in WRONG_DATA if kind in examples), next(iter(examples)))
    kinds = {k: result.error_kinds.get(k, 0) + count for k, count in check.error_kinds.items()}
    return replace(
        result,
        status="failed",
        reason=f"reading back found {examples[first]}",
        error_kinds={**result.error_kinds, **kinds},
        details={**result.details, "error_examples": examples | result.details["error_examples"]},
    )
