"""Finding the queue depth at which a volume gives all that it has."""

import os

from storbench.base.progress import Labelled, Progress
from storbench.runner.run import run
from storbench.workloads.block import Block

TRIAL_SHARE = 1 / 20  # of the job's duration
LEAST_TRIAL_SECONDS = 0.5
_GAIN = 1.03  # less than this from four times the load is a plateau
_LARGE = 128 * 2**10
# Threads, and the depth of each. Large I/Os need less, and their buffers add up.
_LOADS = ((1, 4), (1, 16), (1, 64), (2, 128), (8, 128))
_LARGE_LOADS = ((1, 2), (1, 8), (1, 32), (4, 32))


def trial_seconds(job: Block) -> float:
    return max(LEAST_TRIAL_SECONDS, (job.duration or 0) * TRIAL_SHARE)


def with_best_depth(job: Block, name: str, wanted: float, progress: Progress) -> Block:
    """Short of `wanted` operations per second it tries every depth, so that none is to blame."""
    best, best_rate = job, 0.0
    seconds = trial_seconds(job)
    for threads, depth in _LARGE_LOADS if job.sizes[-1] >= _LARGE else _LOADS:
        few = min(threads, len(os.sched_getaffinity(0)))
        trial = job.replace(threads=few, queue_depth=depth * threads // few)
        brief = trial.replace(
            duration=seconds, warmup=seconds / 4, steady=None, steady_window=None, op_log=None
        )
        rate = run(brief, progress=Labelled(progress, f"{name}, depth {threads * depth}")).iops
        if rate > best_rate * _GAIN or best_rate < wanted <= rate:
            best, best_rate = trial, rate
        elif best_rate >= wanted:
            break
    return best
