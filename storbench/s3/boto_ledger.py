"""A boto3 load's clock and books: its phases, schedule, error budget and Result.

Times are nanoseconds of the monotonic clock. The caller holds a lock.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from storbench.job import Counts
from storbench.native import NEVER
from storbench.results.result import Result, ThreadUsage
from storbench.s3.boto_faults import Fault
from storbench.s3.boto_operation import Operation
from storbench.s3.boto_tally import Tally
from storbench.s3.workload import StoreWorkload

# As in csrc/core/pacer.c and conductor.c.
_CEILING_CREDIT = 50_000_000
_ERRORS_TO_JUDGE = 100
_JUDGED_AFTER = 250_000_000


def _ns(seconds: float | None) -> int:
    return round((seconds or 0) * 1e9)


class Ledger:
    def __init__(self, workload: StoreWorkload, series: Sequence[str], expected_ops: int) -> None:
        self.failure = ""
        self.deadline = NEVER  # nothing begins after it
        self.due = float(NEVER)  # when the next operation may begin
        self.counters: Counter[str] = Counter()
        self._backlog = 0  # how late the last operation of an open loop began
        self._workload, self._series, self._expected_ops = workload, series, expected_ops
        self._phases = self._warmup, self._measured, self._cooldown = Tally(), Tally(), Tally()
        self._random = random.Random(workload.seed)
        self._examples: dict[str, str] = {}
        self._issued: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def begin(self, start: int) -> None:
        workload = self._workload
        self.due = self._warmup.begins = start
        self._measured.begins = start + _ns(workload.warmup)
        end = self._measured.begins + (_ns(workload.duration) or NEVER)
        # Without a cool-down, what is in flight at the end is still measured.
        self._cooldown.begins = end if workload.cooldown else NEVER
        self.deadline = min(self.deadline, end + _ns(workload.cooldown))

    def phase(self, now: int) -> Tally:
        if now >= self._cooldown.begins:
            return self._cooldown
        return self._measured if now >= self._measured.begins else self._warmup

    def take_turn(self, now: int) -> int:
        """Moves the schedule on. Returns when the operation's latency starts."""
        workload, due = self._workload, round(self.due)
        self._backlog = max(0, now - due)
        if workload.max_rate:
            self.due = max(due, now - _CEILING_CREDIT)
        if rate := workload.rate or workload.max_rate:
            gaps = self._random.expovariate(1) if workload.arrivals == "poisson" else 1
            self.due += gaps * 1e9 / rate
        return min(due, now) if workload.rate else now

    def succeeded(self, operation: Operation, now: int) -> None:
        tally, verb, length = self.phase(now), operation.task.verb, operation.task.length
        tally.record(verb, now, now - operation.due, length)
        if self._workload.rate:
            tally.record(f"{verb}.service", now, now - operation.began, length)
        if operation.first_byte and length:
            tally.record("get.ttfb", now, operation.first_byte - operation.began, 0)
        if operation.keys:
            self.counters["keys_listed"] += operation.keys
        self._issued[verb].update(ops=1, bytes=length)

    def failed(self, operation: Operation, fault: Fault, now: int) -> None:
        task, measured = operation.task, self._measured
        message = f"{task.verb.upper()} {task.target.key}: {fault}; {fault.remedy}"
        self.phase(now).record_error(task.verb, now, fault.kind)
        self._examples.setdefault(fault.kind, message)
        if fault.final or not self._workload.max_error_rate:
            self.failure = self.failure or message
        elif measured.errors > self._error_budget(now):
            self.failure = self.failure or (
                f"the error budget is spent: {measured.errors} of {measured.ops + measured.errors} "
                f"operations failed, and max_error_rate is {self._workload.max_error_rate * 100:g}%"
            )

    def _error_budget(self, now: int) -> float:
        """The most errors that the whole run could have and pass, at its pace so far."""
        share: float = self._workload.max_error_rate
        done: int = self._measured.ops + self._measured.errors
        if self._expected_ops:
            return share * max(self._expected_ops, done)
        if not self._workload.duration:
            return max(share * done, _ERRORS_TO_JUDGE)
        elapsed = max(1, now - self._measured.begins - _JUDGED_AFTER)
        return share * done * max(1, _ns(self._workload.duration) / elapsed)

    def counts(self) -> Counts:
        totals = ((tally.ops, tally.bytes, tally.errors) for tally in self._phases)
        ops, moved, errors = map(sum, zip(*totals, strict=True))
        return Counts(ops, moved, errors, self.failure)

    def result(self, ended: int, *, abandoned: bool, work_remains: bool) -> Result:
        """A run that never left its warm-up gives the figures of that."""
        warmed = ended >= self._measured.begins
        tally = self._measured if warmed else self._warmup
        began = tally.begins or ended
        timeline = tally.timeline(self._series, min(ended, self._cooldown.begins))
        unissued = max(0.0, min(ended, self.deadline) - self.due)
        behind = unissued if work_remains else self._backlog
        backlog = behind / 1e9 if self._workload.rate else 0.0
        # Python runs one thread at a time, so all of them are judged as one.
        usage = ThreadUsage(
            timeline.seconds, tally.user, tally.system, backlog, tally.ops, tally.bytes, 0, 0, 0, 0
        )
        return Result(
            workload={**self._workload.describe(), "threads": self._workload.concurrency},
            status="failed" if self.failure else "complete",
            reason=self.failure,
            started=datetime.fromtimestamp(time.time() - time.monotonic() + began / 1e9, UTC),
            timeline=timeline,
            cpu_seconds=tally.user + tally.system,
            threads=(usage,),
            error_kinds=dict(tally.error_kinds),
            counters=dict(self.counters),
            details={
                "error_examples": dict(self._examples),
                "issued": {verb: dict(amounts) for verb, amounts in self._issued.items()},
                "warmed": warmed,
                "abandoned": abandoned,
            },
        )
