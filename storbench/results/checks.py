"""What is added to any result, whichever engine ran: its host, its errors and its findings."""

import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import storbench
from storbench.base.errors import PreparationFailed
from storbench.base.findings import Finding, finding, is_overruled, too_short, without_overruled
from storbench.base.units import plural
from storbench.linux.process import cpu_model, physical_memory, queue_libraries
from storbench.results.downtime import ends_in_stall, with_stalls
from storbench.results.load_checks import (
    client_bound,
    client_stalled,
    depth_not_reached,
    rate_missed,
)
from storbench.results.metrics import latency_samples
from storbench.results.result import Result
from storbench.results.shape_checks import capped, unsteady

_ALLOW_ERRORS = " If errors are expected, raise max_error_rate."
WRONG_DATA = ("corrupt", "misplaced", "stale")  # the kinds of error that verification counts


def with_host(result: Result) -> Result:
    host = describe_host()
    versions = host["versions"] | result.environment.get("versions", {})
    environment = {**host, **result.environment, "versions": versions}
    return replace(result, environment=environment)


def with_run_findings(whole: Result, cut: Callable[[Result], Result] | None = None) -> Result:
    """A single job's result with the findings that its figures show.

    `cut` gives the part to report. Errors, pauses and CPU time are judged over the whole run.
    """
    whole = _with_error_findings(with_host(whole))
    stalled = client_stalled(whole)
    if stalled:
        whole = whole.with_findings([stalled])
    whole = with_stalls(whole, blames_storage=not is_overruled("stall", whole.findings))
    result = cut(whole) if cut else whole
    result = result.with_findings(_unmeasured(result))
    if not result.ops:
        return result
    checks = [rate_missed, client_bound, capped, _too_short_for_p99]
    if not ends_in_stall(result):
        checks += [depth_not_reached, unsteady]
    found = (finding for check in checks if (finding := check(result)))
    return result.with_findings(without_overruled(found, result.findings))


def _unmeasured(result: Result) -> Iterator[Finding]:
    workload = result.workload
    if result.status != "complete" or "duration" not in workload or workload.get("layout_only"):
        return
    if not result.ops:
        remedy = "Fix its errors." if result.errors else "Use a longer `duration`."
        yield finding("unmeasured", f"No operation succeeded in the measured time. {remedy}")
    elif result.options.warmup and not result.details.get("warmed", True):
        yield finding(
            "unmeasured",
            "The run ended within its warm-up, so these metrics are from the warm-up. Run "
            "longer, or use a shorter `warmup`.",
        )


def _too_short_for_p99(result: Result) -> Finding | None:
    # A transfer has no duration to choose: it is as long as its files.
    return too_short(latency_samples(result), 99) if "duration" in result.workload else None


def _with_error_findings(result: Result) -> Result:
    """Wrong data fails a run whatever its error budget."""
    examples = result.details.get("error_examples", {})
    wrong = [kind for kind in WRONG_DATA if kind in examples]
    if wrong:
        count = max(1, sum(result.error_kinds.get(kind, 0) for kind in wrong))
        code = "corrupt"
        message = (
            f"{plural(count, 'read')} gave wrong data, first {examples[wrong[0]]}. "
            "Don't trust this storage, unless something else wrote to it meanwhile."
        )
    elif result.error_rate > result.options.max_error_rate:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in result.error_kinds.items())
        code, has_budget = "errors", "max_error_rate" in result.workload
        message = (
            f"{result.errors:,} of {result.ops + result.errors:,} operations failed ({kinds}). "
            f"Fix the cause.{_ALLOW_ERRORS if has_budget else ''}"
        )
    else:
        return result
    if result.status == "complete":
        result = replace(result, status="failed", reason=message)
    return result.with_findings([finding(code, message)])


def describe_host() -> dict[str, Any]:
    system = os.uname()
    return {
        "host": system.nodename,
        "kernel": system.release,
        "machine": system.machine,
        "cpu": cpu_model(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory": physical_memory(),
        "versions": {
            "storbench": storbench.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            **queue_libraries(),
        },
    }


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
