"""The search for how many requests in flight a volume, a file system or a store needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from storbench.base.errors import Refused, RunFailed
from storbench.base.progress import Labelled, Progress
from storbench.base.units import format_count
from storbench.linux.process import usable_cores
from storbench.results.limits import Limit, check_all
from storbench.results.result import Result
from storbench.runner.run import prepare, run
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3
from storbench.workloads.workload import MAX_THREADS

Job = Block | Files | S3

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


def trial_seconds(job: Job) -> float:
    return max(LEAST_TRIAL_SECONDS, (job.duration or 0) * TRIAL_SHARE)


def deepest_useful(limit: Limit) -> int:
    """By Little's law, meeting the limit at this depth takes a latency of MAX_LATENCY at most."""
    return max(1, math.floor(limit.bound * MAX_LATENCY))


@dataclass
class DepthSearch:
    """Short trials of one job. Afterwards `job` has the lightest load that gave the best rate."""

    job: Job
    name: str
    limits: Sequence[Limit]  # the least rates that it is held to
    promised_iops: Limit | None  # one of those
    progress: Progress
    trials: list[dict[str, Any]] = field(default_factory=list)
    cut_short: str = ""  # why it ended while the rate was short and still rising

    def search(self, from_lightest: bool) -> None:
        """From the lightest load up to the plateau, or from the job's own until it has enough."""
        with prepare(self.job, progress=self.progress) as ready:
            best = self._climb(ready, from_lightest)
        self.job = self.job.with_depth(best.options.depth, best.options.threads)

    def check_latency(self) -> None:
        """A deep queue is slow on any capped volume, so that only a lighter one can tell."""
        limit = self.promised_iops
        if limit and self.job.depth > (depth := deepest_useful(limit)):
            met = [trial for trial in self.trials if trial["iops"] >= limit.bound]
            if not self.trials or (met and all(trial["latency"] > MAX_LATENCY for trial in met)):
                self._try(self.job.with_depth(depth, min(depth, self.job.threads or 1)))

    def _climb(self, job: Job, from_lightest: bool) -> Result:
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
            depth = trial.options.depth * (2 if 2 * self._share(best) > enough else _STEP)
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

    def _on_threads(self, job: Job, trial: Result) -> Result | None:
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

    def _measure(self, job: Job, best: Result | None) -> Result:
        """A trial that a stall may have spoiled is run again, or it would end the search."""
        trial = self._try(job)
        is_poor = trial.iops * _RISE < best.iops if best else trial.latency.mean > MAX_LATENCY
        if is_poor or trial.pauses:
            return max(trial, self._try(job), key=lambda each: each.iops)
        return trial

    def _try(self, job: Job) -> Result:
        seconds = trial_seconds(job)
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
    return any(found.code == "client-bound" for found in trial.findings)
