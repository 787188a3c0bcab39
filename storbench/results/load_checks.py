"""Whether the load that was asked for is the load that the storage got."""

import math

import numpy as np

from storbench.base.findings import USE_FASTER_CORES, USE_IDLE_CORES, Finding, finding, short_of_cpu
from storbench.base.units import format_count, format_duration
from storbench.results.measurement import Metrics, ThreadUsage
from storbench.results.result import Result
from storbench.results.timeline import is_counted

BUSY = 0.9  # of a core
LEAST_TIME = 0.1  # seconds; over less, a thread's shares of its time are the scheduler's whim
DEPTH_REACHED = 0.75
STUCK_IN_SUBMIT = 0.75
BEHIND = 0.01  # of the schedule
JITTER = 0.05  # seconds behind that a busy client can always be
HICCUP = 0.25  # and that one pause at the very end can leave it
STALL_SHARE = 0.01  # of the measured time
STALL_SHARE_ON_SCHEDULE = 0.001  # all that falls due in a stall is late, so this much moves p99.9
LEAST_THROTTLED = 0.05  # seconds
LEAST_SUSPENDED = 0.2  # and of these, more than a busy hypervisor takes


def client_stalled(result: Result) -> Finding | None:
    share = STALL_SHARE_ON_SCHEDULE if result.options.rate else STALL_SHARE
    throttled = result.details.get("throttled_seconds", 0)
    suspended = result.details.get("suspended_seconds", 0)
    if throttled >= max(LEAST_THROTTLED, share * result.seconds):
        cause, seconds = "A cgroup CPU quota held storbench back", throttled
        remedy = "Raise or remove the CPU limit of its container or service."
    elif suspended >= max(LEAST_SUSPENDED, share * result.seconds):
        cause, seconds = "storbench was suspended", suspended
        remedy = "Run it again without stopping the process, its container or its virtual machine."
    else:
        return None
    # The kernel adds up the time of every CPU that it throttled.
    stalled = format_duration(min(seconds, result.seconds))
    return finding(
        "client-stalled",
        f"{cause} for up to {stalled} of the {format_duration(result.seconds)} measured, so the "
        f"rate and latency show the client's pauses, not the storage. {remedy}",
    )


def client_bound(result: Result) -> Finding | None:
    busy = [thread for thread in result.threads if _is_saturated(thread)]
    if not busy:
        return None
    share = min(1.0, max((t.user + t.system) / t.seconds for t in busy))
    which = f"{len(busy)} of {len(result.threads)} threads" if result.threads[1:] else "The thread"
    if result.workload.get("client") == "boto3":
        which, evidence = "boto3", "kept a core busy, and Python runs one thread at a time"
        remedy = "Use `client=native` to measure the store."
    elif share >= BUSY:
        evidence = f"used {share:.0%} of a core"
        remedy = USE_FASTER_CORES
        if len(result.threads) < result.environment.get("cpus", math.inf):
            remedy = "Use more `threads`."
    else:
        evidence = f"waited for a CPU and hardly ever for the storage, with {share:.0%} of a core"
        remedy = USE_IDLE_CORES
    return short_of_cpu(f"{which} {evidence}", remedy)


def _is_saturated(thread: ThreadUsage) -> bool:
    if thread.seconds < LEAST_TIME:
        return False
    share = (thread.user + thread.system) / thread.seconds
    # On a crowded machine it gets no whole core, but it still never sleeps by choice.
    return share + thread.run_delay / thread.seconds >= BUSY


def depth_not_reached(result: Result) -> Finding | None:
    options = result.options
    timed = "duration" not in options.inapplicable and result.seconds >= LEAST_TIME
    if options.depth == 1 or not timed or result.workload.get("engine") == "null":
        return None
    working = sum(thread.seconds for thread in result.threads)
    in_submit = result.counters.get("submit_ns", 0) / 1e9 / working if working else 0
    if in_submit >= STUCK_IN_SUBMIT and options.depth > options.threads:
        direct = "" if result.workload.get("direct") else " Or use `direct` I/O."
        return finding(
            "depth-not-reached",
            f"{min(in_submit, 1):.0%} of the time was spent in the submit call, so the storage "
            f"seldom had {options.depth // options.threads} I/Os from a thread. Use more `threads` "
            f"at a lower `queue_depth`.{direct}",
        )
    in_flight = _mean_in_flight(result)
    if not options.keeps_queue_full or in_flight >= DEPTH_REACHED * options.depth:
        return None
    return finding(
        "depth-not-reached",
        f"On average {in_flight:.1f} requests were in flight, of the {options.depth:,} asked for. "
        "Add `threads`, or give the run enough work to keep them all busy.",
    )


def _mean_in_flight(result: Result) -> float:
    """By Little's law. An object that goes in parts is in flight once for each of them."""
    times = {name: float(track.time.sum()) for name, track in result.timeline.series.items()}
    if "delete.batch" in times:  # its keys are in flight together, in one request
        times["delete"] = times["delete.batch"]
    whole = (name for name in times if name.isidentifier())
    return sum(max(times[n], times.get(f"{n}.part", 0)) for n in whole) / 1e9 / result.seconds


def rate_missed(result: Result) -> Finding | None:
    """Judged by the schedule itself, so neither chance nor a stall that was made up for counts."""
    rate = result.options.rate
    if not rate or result.status != "complete" or not result.threads:
        return None
    lag = float(np.mean([thread.backlog for thread in result.threads]))
    if lag <= max(JITTER, BEHIND * result.seconds):
        return None
    # Under steady overload, the median operation waits half as long as the last.
    waited = result.latency.p50 - max((s.latency.p50 for s in _service(result)), default=0)
    if lag <= HICCUP and waited < lag / 4:
        return None
    return finding(
        "rate-missed",
        f"The run did {format_count(result.iops)} of the {format_count(rate)} operations per "
        f"second asked for and ended {format_duration(lag)} behind its schedule, so its latency "
        "would grow with its length. Lower `rate`. If the storage can take more, raise "
        f"`{result.options.depth_options[0]}`.",
    )


def _service(result: Result) -> list[Metrics]:
    names = (f"{name}.service" for name in result.timeline.series if is_counted(name))
    return [result[name] for name in names if name in result]
