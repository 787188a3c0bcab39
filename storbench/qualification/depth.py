"""Holding a job to its promise: the search for the depth that it needs, and judging its rate.

A promise is met only by a rate that lasts, and missed only if the client asked for enough.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from storbench.base.errors import Refused, RunFailed
from storbench.base.findings import (
    SUSPECTED_CLIENT_BOUND,
    USE_FASTER_CORES,
    Finding,
    finding,
    is_overruled,
    short_of_cpu,
)
from storbench.base.progress import Labelled, Progress
from storbench.base.units import format_count, format_duration
from storbench.linux.process import usable_cores
from storbench.results.checks import change_point
from storbench.results.limits import Check, Limit, check_all
from storbench.results.result import Result
from storbench.results.series import Floats
from storbench.runner.run import prepare, run
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3
from storbench.workloads.workload import MAX_THREADS

Load = Block | Files | S3

MAX_LATENCY = 1.0  # seconds; IOPS that take a longer queue than this are of no use
TRIAL_SHARE = 1 / 20  # of the job's duration
LEAST_TRIAL_SECONDS = 0.5
_STEP = 4
_GAIN = 1.03  # less than this from a step is not worth the deeper queue
_RISE = 1.2  # and more than this is no chance of a short trial
_MET = 1.02  # times the limit
_LARGE = 128 * 2**10
# The first depth, and the last one that is tried without a rise. Large I/Os need less.
_DEPTHS, _LARGE_DEPTHS = (4, 1024), (2, 128)
_DEPTHS_PER_THREAD = 8  # of the last depth, so that a thread has 128 small I/Os in flight
_FIRST_THREADS = 64  # the most, until they have been seen to help


def trial_seconds(job: Load) -> float:
    return max(LEAST_TRIAL_SECONDS, (job.duration or 0) * TRIAL_SHARE)


def deepest_useful(limit: Limit) -> int:
    """By Little's law, meeting the limit at this depth takes a latency of MAX_LATENCY at most."""
    return max(1, math.floor(limit.bound * MAX_LATENCY))


@dataclass
class DepthSearch:
    """Short trials of one job. Afterwards `job` has the lightest load that gave the best rate."""

    job: Load
    name: str
    limits: Sequence[Limit]  # the least rates that it is held to
    promised_iops: Limit | None  # one of those
    progress: Progress
    seconds: float  # of each trial
    trials: list[dict[str, Any]] = field(default_factory=list)
    cut_short: str = ""  # why it ended while the rate was short and still rising

    def search(self, from_lightest: bool) -> None:
        """From the lightest load up to the plateau, or from the job's own until it has enough."""
        with prepare(self.job, progress=self.progress) as ready:
            best = self._climb(ready, from_lightest)
        self.job = self.job.with_depth(best.options.depth, best.options.threads)

    def check_latency(self) -> None:
        """Try a lighter queue if no trial met the promise quickly enough.

        A deep queue is slow on any capped volume, so it says nothing of the volume's latency.
        """
        limit = self.promised_iops
        if limit and self.job.depth > (depth := deepest_useful(limit)):
            met = [trial for trial in self.trials if trial["iops"] >= limit.bound]
            if not self.trials or (met and all(trial["latency"] > MAX_LATENCY for trial in met)):
                self._try(self.job.with_depth(depth, min(depth, self.job.threads or 1)))

    def _climb(self, job: Load, from_lightest: bool) -> Result:
        first, usual = _LARGE_DEPTHS if max(job.sizes) >= _LARGE else _DEPTHS
        per_thread = usual // _DEPTHS_PER_THREAD
        trial = best = self._measure(job.with_depth(first, 1) if from_lightest else job, None)
        gain, most_threads, has_tried_threads = math.inf, 0, False
        enough = math.inf if from_lightest else _RISE
        while self._share(best) < enough:
            is_slow = not trial.latency.mean <= MAX_LATENCY
            if (is_slow or gain < _RISE) and not has_tried_threads:
                has_tried_threads = True
                threaded = self._on_threads(job, trial)
                if threaded and threaded.iops > _RISE * best.iops:
                    most_threads = usable_cores() if _is_client_bound(trial) else MAX_THREADS
                    trial, best, gain = threaded, threaded, math.inf
                    continue
            doubling_is_enough = 2 * self._share(best) > enough
            depth = trial.options.depth * (2 if doubling_is_enough else _STEP)
            if not self._goes_on(best, gain, is_slow, is_beyond_usual=depth > usual):
                break
            depth = min(depth, job.max_depth)
            threads = most_threads or min(usable_cores(), math.ceil(depth / per_thread))
            try:
                if depth <= trial.options.depth:
                    raise Refused("that is the most that it tries")
                trial = self._measure(job.with_depth(depth, min(depth, threads)), best)
            except (Refused, RunFailed) as error:
                # Errors are how a store says that it has too many requests. A disk has no excuse.
                if isinstance(error, RunFailed) and not isinstance(job, S3):
                    raise
                if gain >= _RISE:
                    self.cut_short = (
                        f"The rate was still rising at a depth of {trial.options.depth:,}, with "
                        f"{format_count(trial.iops)} operations per second, when the search had "
                        f"to end: {str(error).rstrip('.')}."
                    )
                break
            gain = trial.iops / best.iops if best.iops else math.inf
            if gain > _GAIN or self._share(best) < _MET <= self._share(trial):
                best = trial
        return best

    def _goes_on(self, best: Result, gain: float, is_slow: bool, is_beyond_usual: bool) -> bool:
        if not self.limits or self._share(best) >= _MET:
            return gain > _GAIN and not (is_slow or is_beyond_usual)
        if is_slow and self.promised_iops:
            return False
        # Short of a limit it tries every usual depth, so that none is to blame.
        return gain >= _RISE or not (is_slow or is_beyond_usual)

    def _on_threads(self, job: Load, trial: Result) -> Result | None:
        """Where submitting blocks, or takes a whole core, only more threads add load."""
        depth = trial.options.depth
        threads = min(depth, usable_cores() if _is_client_bound(trial) else _FIRST_THREADS)
        threaded = job.with_depth(depth, threads)
        if not isinstance(threaded, Block) or threaded.threads <= trial.options.threads:
            return None
        try:
            return self._try(threaded)
        except Refused:  # such as for a range too small to share out
            return None

    def _share(self, trial: Result) -> float:
        """Of its limits' rates, the least share that a trial reached."""
        checks = check_all(trial, (limit.text for limit in self.limits if limit.bound))
        shares = (0.0 if math.isnan(c.value) else c.value / c.bound for c in checks)
        return min(shares, default=0.0)

    def _measure(self, job: Load, best: Result | None) -> Result:
        """A trial that a stall may have spoiled is run again, or it would end the search."""
        trial = self._try(job)
        is_poor = (trial.iops * _RISE < best.iops) if best else (trial.latency.mean > MAX_LATENCY)
        if is_poor or trial.pauses:
            return max(trial, self._try(job), key=lambda each: each.iops)
        return trial

    def _try(self, job: Load) -> Result:
        seconds = self.seconds
        brief = job.replace(
            duration=seconds, warmup=seconds / 4, steady=None, steady_window=None, op_log=None
        )
        trial = run(brief, progress=Labelled(self.progress, f"{self.name}, depth {job.depth}"))
        self.trials.append(
            {
                "depth": trial.options.depth,
                "threads": trial.options.threads,
                "iops": trial.iops,
                "throughput": trial.throughput,
                "latency": trial.latency.mean if trial.ops else seconds,
                "client_bound": _is_client_bound(trial),
            }
        )
        return trial


def _is_client_bound(trial: Result) -> bool:
    return trial.find("client-bound") is not None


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
    # Downtime takes ten times the usual latency, which a deep queue makes many seconds.
    silence, usual = _longest_silence(job), job.latency.p50
    if usual + max(usual, MAX_PAUSE) <= silence <= job.latency.max:
        return f"no operation ended for {format_duration(silence)}"
    return ""


def _longest_silence(job: Result) -> float:
    edges, busy = job.timeline.edges, np.flatnonzero(job.timeline.ops)
    starts, ends = np.append(edges[0], edges[busy + 1]), np.append(edges[busy], edges[-1])
    return float(np.max(ends - starts))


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
    """The relative standard deviation of a window near the end.

    It is taken from the median step between neighbours, which a single cliff does not change.
    """
    last = rates[-max(count, _NOISE_WINDOWS) :]
    steps = np.abs(np.diff(last)) / np.maximum((last[1:] + last[:-1]) / 2, 1e-9)
    return float(np.median(steps)) / 0.954  # that median, in standard deviations of normal noise


def _dip(rates: Floats, count: int) -> float:
    """The deepest dip that the job recovered from, in the mean of `count` windows.

    It is given as a share of the rate that was reached both before and after it.
    """
    count = max(1, min(count, len(rates) // 3))
    means = np.convolve(rates, np.ones(count) / count, "valid")
    around = np.minimum(np.maximum.accumulate(means), np.maximum.accumulate(means[::-1])[::-1])
    return float(np.min(means[around > 0] / around[around > 0], initial=1.0))


def with_evidence_of_storage(job: Result, promise: Check) -> Result:
    """A job is `cached` if it meets its promise only by the I/O that a cache answered."""
    shares = job.details.get("reached_device", {}).values()
    share = min((each for each in shares if isinstance(each, float)), default=1.0)
    buffered = job.find("buffered")
    if promise.rule.metric.is_latency:  # the I/O that reached a device took at most all the time
        uncached = promise.value / share if share else math.inf
    else:
        uncached = promise.value * share
    if not (buffered and promise.holds) or promise.rule.allows(uncached):
        return job
    evidence, *advice = buffered.sentences
    message = " ".join([evidence, "Only the cache meets the promise.", *advice])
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
    is_known = is_overruled(SUSPECTED_CLIENT_BOUND, job.findings)
    if deepest and deepest["client_bound"] and not is_known:
        evidence = f"The client was short of CPU in the trial at a depth of {deepest['depth']:,}"
        yield short_of_cpu(evidence, USE_FASTER_CORES)
