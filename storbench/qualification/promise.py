"""A promise is met only by a rate that lasts, and missed only if the client asked for enough."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from storbench.base.findings import Finding, finding
from storbench.base.units import format_count, format_duration
from storbench.qualification.depth import MAX_LATENCY, DepthSearch, deepest_useful
from storbench.results.limits import Check, Limit
from storbench.results.result import Result
from storbench.results.series import Floats
from storbench.results.shape_checks import change_point

LEAST_SECONDS = 5.0  # a shorter job is judged on its mean
FINAL_SECONDS = 2.0  # the least that its final part lasts
MAX_PAUSE = 2.0
MAX_DOWNTIME = 0.05  # of the job
_WINDOW = 0.5  # seconds: five of a throttle's slices
_NOISE_WINDOWS = 12  # the fewest that the noise is taken from
_ERRORS = 3  # standard errors that chance may explain
_DIPS = 2  # a fall must be this many times as deep as a dip that the job recovered from


def held_to_last(check: Check, job: Result, limit: Limit, search: DepthSearch) -> Check:
    """A check of a least rate, failed if the job's mean hides that. `limit` is the job's own."""
    if math.isnan(check.value):
        return check
    breach = _outage(job.approach or job)
    if limit is search.promised_iops:
        breach = breach or _slowness(job, limit, search)
    if check.holds:
        breach = breach or _fall(job, limit)
    return replace(check, breach=breach)


def _outage(job: Result) -> str:
    """By the pauses that were seen, even where a suspension of the client may have hidden more."""
    pauses = [pause.seconds for pause in job.pauses]
    if max(pauses, default=0) >= MAX_PAUSE or sum(pauses) > MAX_DOWNTIME * job.seconds:
        return f"downtime of {format_duration(sum(pauses))} in {format_duration(job.seconds)}"
    return ""


def _slowness(job: Result, limit: Limit, search: DepthSearch) -> str:
    quick = [trial for trial in search.trials if trial["latency"] <= MAX_LATENCY]
    if limit.allows(job.iops):
        depth = deepest_useful(limit)
        quick = [trial for trial in quick if limit.allows(trial["iops"]) or trial["depth"] >= depth]
    if job.latency.mean > MAX_LATENCY and not quick:
        return f"mean latency of {format_duration(job.latency.mean)}"
    return ""


def _fall(job: Result, limit: Limit) -> str:
    figures = limit.metric.figures(job)
    seconds = figures.timeline.done.seconds
    if seconds.sum() < LEAST_SECONDS - 0.01:
        return ""
    amounts = getattr(figures.timeline, limit.metric.figure) * seconds
    if not (fall := final_shortfall(amounts, seconds, max(figures.ops, 1), limit.bound)):
        return ""
    rate, lasted = fall
    return f"{limit.format(rate)} in the last {format_duration(lasted)}"


def final_shortfall(
    amounts: Floats, seconds: Floats, ops: int, bound: float
) -> tuple[float, float] | None:
    """The rate and the length of the final part of these intervals, if it is below the bound."""
    # Windows of one width, counted back from the end.
    width, ends = max(_WINDOW, float(seconds.max())), np.cumsum(seconds)
    edges = ends[-1] - width * np.arange(int(ends[-1] / width + 1e-6), -1, -1)
    done = np.interp(edges, np.append(0, ends), np.append(0, np.cumsum(amounts)))
    final = final_part(np.diff(done) / width, math.ceil(FINAL_SECONDS / width), bound)
    if not len(final):
        return None
    rate, lasted = float(final.mean()), len(final) * width
    # Its edge may just miss an operation, or a wave of them, which matters at a slow rate.
    last = amounts[ends > ends[-1] - lasted + 1e-6]
    wave = last.sum() / max(np.count_nonzero(last), 1) - last.mean()
    missed = max(amounts.sum() / ops, wave)
    return (rate, lasted) if rate + missed / lasted < bound else None


def final_part(rates: Floats, least: int, bound: float) -> Floats:
    """The windows at the last level, if that is below the bound by more than noise; else none."""
    final = rates
    while len(final) > least:
        split = min(change_point(final, least=1), len(final) - least)
        before, after = final[:split], final[split:]
        chance = _ERRORS * _noise(rates, len(after)) * math.sqrt(1 / len(before) + 1 / len(after))
        if abs(after.mean() - before.mean()) <= chance * max(before.mean(), after.mean()):
            break
        final = after
    level, earlier = final.mean(), rates[: len(rates) - len(final)]
    is_below = level * (1 + _ERRORS * _noise(rates, len(final)) / math.sqrt(len(final))) < bound
    if is_below and len(earlier) and level < earlier.mean() * _dip(earlier, len(final)) ** _DIPS:
        return final
    return final[:0]


def _noise(rates: Floats, count: int) -> float:
    """A window's relative standard deviation near the end, from steps, which a cliff can't sway."""
    last = rates[-max(count, _NOISE_WINDOWS) :]
    steps = np.abs(np.diff(last)) / np.maximum((last[1:] + last[:-1]) / 2, 1e-9)
    return float(np.median(steps)) / 0.954


def _dip(rates: Floats, count: int) -> float:
    """The lowest that the mean of so many windows was, as a share of a level before and after."""
    count = max(1, min(count, len(rates) // 3))
    means = np.convolve(rates, np.ones(count) / count, "valid")
    around = np.minimum(np.maximum.accumulate(means), np.maximum.accumulate(means[::-1])[::-1])
    return float(np.min(means[around > 0] / around[around > 0], initial=1.0))


def with_evidence_of_storage(job: Result, promise: Check) -> Result:
    """A job is `cached` if it meets its promise only by the I/O that a cache answered."""
    shares = job.details.get("reached_device", {}).values()
    share = min((each for each in shares if isinstance(each, float)), default=1.0)
    buffered = next((found for found in job.findings if found.code == "buffered"), None)
    if not (buffered and promise.holds) or promise.rule.allows(promise.value * share):
        return job
    message = (
        f"{buffered.sentences[0]} The promise is met only by what a cache answered. Test the "
        "storage under that cache, or use a `size` that is larger than it."
    )
    return job.without_findings(["buffered"]).with_findings([finding("cached", message)])


def with_evidence_of_load(job: Result, search: DepthSearch, is_short: bool) -> Result:
    """A job with its trials, and with what they and its options say of a mean that `is_short`."""
    trials = search.trials
    if trials:
        job = replace(job, details={**job.details, "trials": trials})
        is_deeper = job.options.depth > trials[0]["depth"]
        if is_deeper and job.latency.mean < 1.1 * trials[0]["latency"]:  # so nothing queues
            job = job.without_findings(["capped"])
    return job.with_findings(_too_little_load(job, search)) if is_short else job


def _too_little_load(job: Result, search: DepthSearch) -> Iterator[Finding]:
    if op_caps := job.capped_by_options():
        yield finding(
            "under-loaded",
            f"The job's own options hold it to {format_count(min(op_caps.values()))} operations "
            "per second, so the storage may be faster. Remove its rate or think time.",
        )
    elif search.cut_short:
        advice = "The storage may give more to several clients at once."
        yield finding("under-loaded", f"{search.cut_short} {advice}")
    deepest = max(search.trials, key=lambda trial: trial["depth"], default=None)
    is_known = any(found.code in ("client-bound", "capped") for found in job.findings)
    if deepest and deepest["client_bound"] and not is_known:
        yield finding(
            "client-bound",
            f"The client was short of CPU in the trial at a depth of {deepest['depth']:,}, so the "
            "storage may be faster. A client with more or faster cores could ask for more.",
        )
