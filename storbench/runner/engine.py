"""A load on one of the C engines: the plan going in, and the Result coming out."""

import math
import time
from array import array
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from storbench import _engine
from storbench.base.errors import PreparationFailed
from storbench.base.progress import Counts
from storbench.linux.process import throttled_seconds, throttled_since
from storbench.results.downtime import judge_pauses, stall_at
from storbench.results.interval import Cell
from storbench.results.measurement import Details, ThreadUsage
from storbench.results.result import Result
from storbench.results.series import Ints, np
from storbench.results.timeline import TICK, Samples, Timeline
from storbench.runner.context import SLICE, RunContext
from storbench.workloads.workload import Workload

CERTAIN = 2**32  # probabilities cross as fractions of this
NEVER = 2**64 - 1


def _ns(seconds: float | None) -> int:
    return round((seconds or 0) * 1e9)


def _text(message: bytes) -> str:
    return message.decode(errors="replace")


def _periods(packed: bytes) -> Ints:
    """A row for each period, with its start and end in nanoseconds."""
    return np.frombuffer(packed, np.int64).reshape(-1, 2)


def _thread_usage(times: Sequence[int], counts: tuple[int, ...]) -> ThreadUsage:
    seconds, user, system, backlog, run_delay = (ns / 1e9 for ns in times)
    ops, moved, switches, preemptions, read, written, major_faults, minor_faults = counts
    return ThreadUsage(
        seconds=seconds,
        user=user,
        system=system,
        backlog=backlog,
        ops=ops,
        bytes=moved,
        switches=switches,
        preemptions=preemptions,
        device_read=read,
        device_written=written,
        major_faults=major_faults,
        minor_faults=minor_faults,
        run_delay=run_delay,
    )


class EngineHandle:
    """Starts the threads, which set up and wait to be released.

    `workload` is resolved, and gives the common options. `fields` are the engine's own. `series`
    names what the engine records, in its order: the operations first, and then the timings whose
    names have a dot or a colon, such as `get.ttfb`.
    """

    def __init__(
        self,
        engine: str,
        workload: Workload,
        series: Sequence[str],
        fields: Mapping[str, object],
        expected_ops: int = 0,
    ) -> None:
        self._workload = workload
        self._series = series
        self._epoch = time.time_ns() - time.monotonic_ns()
        self._measures_from = 0
        self._throttled_before: dict[Path, float] = {}
        self._throttled: float | None = None
        self._ops = [name for name in series if name.isidentifier()]
        self._seconds: float | None = None
        self._described = workload.describe()
        common = {
            "threads": workload.threads,
            "series": len(series),
            "op_series": len(self._ops),
            "counted_series": sum(name != "sync" for name in self._ops),
            "in_flight": math.ceil(workload.depth / workload.threads),
            "flushes": False,
            "warmup": _ns(workload.warmup),
            "cooldown": _ns(workload.cooldown),
            "duration": _ns(workload.duration) or NEVER,
            "timeout": _ns(workload.timeout),
            "expected_ops": min(expected_ops, NEVER),
            "seed": workload.seed or 0,
            "open_loop": workload.rate is not None,
            "poisson": workload.arrivals == "poisson",
            "prefetch": _ns(workload.prefetch),
            "rate": workload.rate or workload.max_rate or 0.0,
            "max_error_rate": workload.max_error_rate,
            "cpus": array("Q", workload.cpus),
        }
        self.run = _engine.Run(engine, {**common, **fields})

    def ready(self, timeout: float) -> bool:
        """Wait until every thread is at the start line, or the load has failed."""
        return self.run.ready(timeout)

    def release(self, start_ns: int) -> None:
        """Start at that time of the monotonic clock."""
        self._measures_from = start_ns + _ns(self._workload.warmup)
        self._throttled_before = throttled_seconds()
        self.run.release(start_ns)

    def wait(self, timeout: float) -> bool:
        """Wait until the load is over."""
        until_measured = self._measures_from - time.monotonic_ns()
        if 0 < until_measured < _ns(2 * SLICE):
            self._throttled_before = throttled_seconds()  # leaves out the warm-up
        over = self.run.wait(timeout)
        if over and self._throttled is None:
            self._throttled = throttled_since(self._throttled_before)
        return over

    def stop(self, abort: bool) -> None:
        """Issue nothing more. With `abort`, the load is over within a second."""
        self.run.stop(abort)

    def counts(self) -> Counts:
        """The counts so far, warm-up included."""
        ops, moved, errors, failure = self.run.progress()
        return Counts(ops, moved, errors, _text(failure))

    def take_recent(self, is_measured: bool, until: float) -> list[Cell]:
        """What is new before that many seconds of the warm-up, or of the time after it."""
        tick = max(0, int(min(until / TICK + 1e-6, NEVER // 2)))
        cells = self.run.take_recent(is_measured, tick)
        return [(self._series[series], sums, first, n) for series, _, sums, first, n in cells]

    def seconds_measured(self) -> float:
        """Of a load that is over."""
        if self._seconds is None:
            snapshot = self.run.snapshot()
            self._seconds = snapshot["elapsed"] / 1e9 if snapshot["warmed"] else 0.0
        return self._seconds

    def log_outcome(self) -> tuple[int, int, list[str], list[str]]:
        """The records kept, an errno, and the names for the numbers of series and errors."""
        snapshot = self.run.snapshot()
        kept, error = snapshot["log"]
        error_kinds = [_text(kind) for kind, *_ in snapshot["errors"]]
        return kept, error, self._ops, error_kinds

    def first_error(self) -> tuple[str, str] | None:
        """Its kind, such as "404 NoSuchKey", and what the storage said of it."""
        for kind, _, _, cause in self.run.snapshot()["errors"]:
            return _text(kind), _text(cause)
        return None

    def _time_of(self, monotonic_ns: int) -> datetime:
        return datetime.fromtimestamp((self._epoch + monotonic_ns) / 1e9, UTC)

    def result(self) -> Result:
        """The figures so far, with no findings yet."""
        is_over = self.run.wait(0)
        snapshot = self.run.snapshot()
        failure = self.counts().failure
        threads = tuple(_thread_usage(times, counts) for times, counts in snapshot["workers"])
        errors = [
            (_text(kind), count, _text(first)) for kind, count, first, _ in snapshot["errors"]
        ]
        issued = zip(self._series, snapshot["issued"], strict=True)
        cpu_seconds = sum(t.user + t.system for t in threads) + snapshot["monitor_cpu"] / 1e9
        timeline = Timeline.from_cells(
            self._series, snapshot["cells"], snapshot["interval"], snapshot["elapsed"]
        )
        if snapshot["warmed"] and snapshot["window"]["length"]:
            timeline = timeline.with_work(self._series, snapshot["window"])
        return Result(
            workload=self._described,
            status="failed" if failure else "complete",
            reason=failure,
            started=self._time_of(snapshot["began"] or time.monotonic_ns()),
            samples=Samples.from_table(self._ops, *snapshot["samples"]),
            timeline=timeline,
            # A thread gives its usage as it ends.
            cpu_seconds=cpu_seconds if is_over and not snapshot["abandoned"] else math.nan,
            threads=threads,
            error_kinds={kind: count for kind, count, _ in errors if count},
            counters={_text(name): count for name, count, *_ in snapshot["events"]},
            details={
                "error_examples": {kind: first for kind, _, first in errors},
                "issued": {name: {"ops": n, "bytes": size} for name, (n, size) in issued if n},
                "warmed": snapshot["warmed"],
                "abandoned": snapshot["abandoned"],
                "suspended_seconds": snapshot["suspended"] / 1e9,
                "throttled_seconds": self._throttled or 0.0,
                **self._pauses(snapshot),
            },
        )

    def _pauses(self, snapshot: "_engine.Snapshot") -> Details:
        seen, start = snapshot["pauses"], snapshot["began"]
        periods = _periods(seen["ended"] + seen["open"]) - start
        suspensions = _periods(seen["suspensions"]) - start
        if not (len(periods) or len(suspensions)):
            return {"unobserved_seconds": 0.0}
        cells = [cell for phase in seen["cells"] for cell in phase]
        timeline = Timeline.from_cells(self._series, cells, snapshot["interval"], 0)
        pauses, unobserved = judge_pauses(
            periods / 1e9,
            suspensions / 1e9,
            seconds=snapshot["elapsed"] / 1e9,
            all_phases=Result(timeline, workload=self._described),
            held=dict(zip(self._series, array("Q", seen["held"]), strict=True)),
        )
        stalls = [stall_at(self._time_of(start + _ns(at)), seconds) for at, seconds in pauses]
        return {"stalls": stalls, "unobserved_seconds": unobserved}


def abort_and_wait(load: EngineHandle) -> None:
    """End a load now. That takes under a second, so a further Ctrl-C has nothing to add."""
    load.stop(True)
    while True:
        try:
            if load.wait(SLICE):
                return
        except KeyboardInterrupt:
            continue


def run_setup(load: EngineHandle, context: RunContext, label: str, total_bytes: int) -> Result:
    """Run a load that makes or checks data, under a progress bar."""
    try:
        with context.progress.task(label, total_bytes) as task:
            while not load.ready(SLICE):
                context.check_interrupt()
            context.check_interrupt()
            load.release(time.monotonic_ns())
            while not load.wait(SLICE):
                context.check_interrupt()
                counts = load.counts()
                task.update(counts.bytes, counts)
    finally:
        abort_and_wait(load)
    result = load.result()
    if result.status != "complete":
        raise PreparationFailed(f"{label} failed: {result.reason}")
    return result
