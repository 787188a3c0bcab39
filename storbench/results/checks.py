"""What is added to any result, whichever engine ran: its host, its errors and its findings."""

import math
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import storbench
from storbench.base.errors import PreparationFailed
from storbench.base.findings import (
    USE_FASTER_CORES,
    USE_IDLE_CORES,
    Finding,
    finding,
    is_overruled,
    short_of_cpu,
    too_short,
    without_overruled,
)
from storbench.base.units import format_count, format_duration, format_throughput, plural
from storbench.linux.process import cpu_model, physical_memory, queue_libraries
from storbench.results.downtime import downtime_by_interval, ends_in_stall, with_stalls
from storbench.results.measurement import Metrics, ThreadUsage
from storbench.results.metrics import latency_samples
from storbench.results.result import Result
from storbench.results.series import Floats, np
from storbench.results.timeline import TICK, is_counted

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
    checks = [rate_missed, client_bound, capped, _too_short_for_p99, depth_not_reached, unsteady]
    found = (finding for check in checks if (finding := check(result)))
    return result.with_findings(without_overruled(found, result.findings))


def _unmeasured(result: Result) -> Iterator[Finding]:
    is_timed = "duration" in result.workload and result.options.measures
    if result.status != "complete" or not is_timed:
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


# Whether the load that was asked for is the load that the storage got.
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
    if library := result.options.python_client:
        which, evidence = library, "kept a core busy, and Python runs one thread at a time"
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
    if options.depth == 1 or not timed or not options.uses_storage:
        return None
    if ends_in_stall(result):  # what is still in flight is in no latency, so it can't be counted
        return None
    working = sum(thread.seconds for thread in result.threads)
    in_submit = result.counters.get("submit_ns", 0) / 1e9 / working if working else 0
    if in_submit >= STUCK_IN_SUBMIT and options.depth > options.threads:
        evidence = (
            f"{min(in_submit, 1):.0%} of the time was spent in the submit call, so the storage "
            f"seldom had {options.depth // options.threads} I/Os from a thread."
        )
        on_threads = "Use more `threads` at a lower `queue_depth`."
        advice = options.advice_on_slow_submits
    else:
        in_flight = _mean_in_flight(result)
        if not options.keeps_queue_full or in_flight >= DEPTH_REACHED * options.depth:
            return None
        asked = f"of the {options.depth:,} asked for"
        evidence = f"On average {in_flight:.1f} requests were in flight, {asked}."
        on_threads = "Add `threads`."
        advice = ["Give the run enough work to keep them all busy."]
    if not client_bound(result):  # which says itself whether more threads would help
        advice.append(on_threads)
    return finding("depth-not-reached", " ".join([evidence, *advice]))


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


# What the shape of a run's timeline says: a rate that moved, or was held still.
LEAST_OPS = 20  # in a window
LEAST_WINDOWS, MOST_WINDOWS = 6, 40
CHANGE = 0.2  # of the higher level
FLAT = 0.02  # most windows are this close to the median
DEAD_FLAT = 0.002  # closer than storage stays by itself
ROUND = 0.005
DEEP_QUEUE = 24
IN_WAVES = 0.1  # how far the completions in a window stray from their median
# The leading digits of the limits that are sold, in operations, MB or MiB a second.
_ROUND_NUMBERS = (*range(100, 300, 10), *range(300, 1001, 50), 125, 128, 256, 512, 640)


def _windows(result: Result, amounts: Floats, width: float) -> tuple[Floats, Floats]:
    """Edges and rates of windows of whole intervals; none if the run is too slight to judge."""
    timeline = result.timeline
    group = max(math.ceil(width / max(timeline.edges[1], TICK)), len(timeline) // MOST_WINDOWS)
    edges = timeline.edges[::group]
    if len(edges) <= LEAST_WINDOWS or result.ops < LEAST_OPS * len(edges):
        return edges, np.zeros(0)
    return edges, np.diff(np.append(0, np.cumsum(amounts))[::group]) / np.diff(edges)


class RateShift(NamedTuple):
    """A lasting change in a job's operations per second."""

    before: float
    after: float
    seconds: float  # when it came
    is_step: bool  # or else a drift

    @property
    def ends_burst(self) -> bool:
        return self.is_step and self.after < self.before


def rate_shift(result: Result) -> RateShift | None:
    # A transfer's files differ in size, and a schedule that is missed has its own finding.
    if "duration" in result.options.inapplicable or result.options.rate or result.options.steady:
        return None
    width = 0.5 if result.seconds >= 4 else 0.25
    edges, rates = _windows(result, result.timeline.ops.astype(float), width)
    if len(rates) and result.pauses:  # which `stall` explains
        is_up = np.equal(downtime_by_interval(result.pauses, edges), 0)
        edges, rates = edges[:-1][is_up], rates[is_up]
    if len(rates) < 8:
        return None
    split = change_point(rates, least=3)
    before, after = float(np.median(rates[:split])), float(np.median(rates[split:]))
    change = abs(after - before)
    # Steps between neighbours measure the noise, and hardly see a drift or a single cliff.
    if change <= max(CHANGE * max(before, after), 2 * float(np.median(np.abs(np.diff(rates))))):
        return None
    # A throttle's slices make neighbouring windows alternate, and a median would be one extreme.
    first, last, is_step = rates[:split], rates[split:], _is_step(rates, split)
    # The window in which a rate falls holds some of each level.
    if is_step and after < before and last[0] > last[1:].max():
        last = last[1:]
    return RateShift(float(first.mean()), float(last.mean()), float(edges[split]), is_step)


def unsteady(result: Result) -> Finding | None:
    if not (shift := rate_shift(result)):
        return None
    before, after = format_count(shift.before), format_count(shift.after)
    levels = f"from {before} to {after} operations per second"
    if shift.after > shift.before:
        change = f"rose {levels}"
    elif shift.is_step:
        when = format_duration(shift.seconds)
        change = f"fell {levels} after {when}, as when burst credits or a cache run out"
    else:
        change = f"drifted down {levels}"
    return finding(
        "unsteady",
        f"The rate {change}. The mean describes neither rate. To measure only the later one, use a "
        "longer `warmup`.",
    )


def change_point(rates: Floats, least: int) -> int:
    """The split that best explains the rates as two levels, each of `least` windows or more."""
    splits = np.arange(least, len(rates) - least + 1)
    excess = np.cumsum(rates - rates.mean())[splits - 1]
    return int(splits[np.argmax(excess**2 / (splits * (len(rates) - splits)))])


def _is_step(rates: Floats, split: int) -> bool:
    """Whether two levels fit the rates better than a slope does."""
    places = np.arange(len(rates))
    step, slope = (abs(np.corrcoef(shape, rates)[0, 1]) for shape in (places < split, places))
    return bool(step > slope)


def capped(result: Result) -> Finding | None:
    if result.options.caps:
        return None
    timeline = result.timeline
    ops, ops_spread = _level(result, timeline.iops * timeline.widths)
    moved, moved_spread = _level(result, timeline.throughput * timeline.widths)
    is_round = (ops_spread <= FLAT and _is_round(ops)) or (
        moved_spread <= FLAT and (_is_round(moved) or _is_round(moved / 2**20))
    )
    is_dead_flat = min(ops_spread, moved_spread) <= DEAD_FLAT
    # Storage that is merely steady can show any one of these by chance.
    if sum((is_round, is_dead_flat, is_throttled(result))) < 2 or _is_set_by_latency(result):
        return None
    return finding(
        "capped",
        f"The rate stayed flat at {format_count(ops)} operations per second and "
        f"{format_throughput(moved)}. That is the mark of a provisioned limit, at which latency "
        "is mostly time spent queueing. To measure latency, set a `rate` below it.",
    )


def _level(result: Result, amounts: Floats) -> tuple[float, float]:
    """The median rate, and how far from it three windows in four stay, as a share."""
    rates = _windows(result, amounts, 0.5)[1][:-1]  # in the last, the queue drains
    level = float(np.median(rates)) if len(rates) else 0.0
    if not level:
        return 0.0, math.inf
    return level, float(np.quantile(np.abs(rates / level - 1), 0.75, method="higher"))


def _is_round(number: float) -> bool:
    digits = number / 10 ** (math.floor(math.log10(number)) - 2)
    return bool(np.abs(np.divide(digits, _ROUND_NUMBERS) - 1).min() <= ROUND)


def is_throttled(result: Metrics) -> bool:
    """A token bucket lets some operations straight through, and makes others wait for a refill."""
    latency = result.latency
    return latency.mean > 50 * latency.min or latency.mean > 3 * latency.p50


def has_fixed_latency(result: Metrics) -> bool:
    return result.latency.min > 0.7 * result.latency.p50


def _is_set_by_latency(result: Result) -> bool:
    """Storage of a fixed latency is flat too, but nothing in it queues.

    A limit that spaces its operations evenly looks the same, but only behind a deep queue, whose
    operations then complete one by one, and not in waves.
    """
    if not has_fixed_latency(result):
        return False
    in_waves = _level(result, result.timeline.ops.astype(float))[1] > IN_WAVES
    return in_waves or result.iops * result.latency.mean < DEEP_QUEUE
