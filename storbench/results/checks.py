"""The judgements that any result gets, whichever engine ran."""

from collections.abc import Iterator
from dataclasses import replace

from storbench.results.environment import describe_host
from storbench.results.findings import Finding, finding, too_short
from storbench.results.load_checks import (
    client_bound,
    client_stalled,
    depth_not_reached,
    rate_missed,
)
from storbench.results.result import Result
from storbench.results.shape_checks import capped, unsteady

WRONG_DATA = ("corrupt", "misplaced", "stale")  # the kinds of error that verification counts


def judge(result: Result) -> Result:
    """Add the host to a single job's environment, and the findings that its figures show."""
    host = describe_host()
    versions = host["versions"] | result.environment.get("versions", {})
    environment = {**host, **result.environment, "versions": versions}
    result = _judge_errors(replace(result, environment=environment))
    result = result.with_findings(_unmeasured(result))
    checks = [rate_missed, client_bound]
    if stalled := client_stalled(result):
        result = result.with_findings([stalled])
    else:  # these would take the client's pauses for the storage's doing
        checks += [depth_not_reached, unsteady, capped]
    if not result.ops:
        return result
    return result.with_findings(
        found for check in [*checks, _too_short_for_p99] if (found := check(result))
    )


def _unmeasured(result: Result) -> Iterator[Finding]:
    workload = result.workload
    if result.status != "complete" or "duration" not in workload or workload.get("layout_only"):
        return
    if not result.ops:
        remedy = "Mend its errors." if result.errors else "Run longer, or at a higher rate."
        yield finding("unmeasured", f"No operation succeeded in the measured time. {remedy}")
    elif workload.get("warmup") and not result.details.get("warmed", True):
        yield finding(
            "unmeasured",
            "The run ended within its warm-up, so these are the warm-up's figures. "
            "Run longer, or use a shorter warmup.",
        )


def _too_short_for_p99(result: Result) -> Finding | None:
    # A transfer has no duration to choose: it is as long as its files.
    return too_short(result.ops, 99) if "duration" in result.workload else None


def _judge_errors(result: Result) -> Result:
    """Wrong data fails a run whatever its error budget."""
    examples = result.details.get("error_examples", {})
    wrong = [kind for kind in WRONG_DATA if kind in examples]
    if wrong:
        count = max(1, sum(result.error_kinds.get(kind, 0) for kind in wrong))
        code = "corrupt"
        message = (
            f"{count:,} read{'s' * (count > 1)} gave wrong data, first {examples[wrong[0]]}. "
            "Don't trust this storage, unless something else wrote to it meanwhile."
        )
    elif result.error_rate > result.workload.get("max_error_rate", 0):
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in result.error_kinds.items())
        code, has_budget = "errors", "max_error_rate" in result.workload
        message = (
            f"{result.errors:,} of {result.ops + result.errors:,} operations failed ({kinds}). "
            f"Mend the cause{', or raise max_error_rate if errors are expected' * has_budget}."
        )
    else:
        return result
    if result.status == "complete":
        result = replace(result, status="failed", reason=message)
    return result.with_findings([finding(code, message)])
