"""Traffic through boto3, as its users run it: one client, and a thread for each request in flight.

Its settings are the engine's: no retries, redirects, checksums, proxy or `Expect`.
"""

import os
import resource
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from botocore.exceptions import ClientError

from storbench.job import SLICE, Counts
from storbench.native import NEVER
from storbench.results.result import Result
from storbench.s3.boto_bodies import check_hurry
from storbench.s3.boto_faults import LOST_ANSWERS, Fault, as_fault
from storbench.s3.boto_ledger import Ledger
from storbench.s3.boto_operation import Context, Operation
from storbench.s3.boto_picker import Picker
from storbench.s3.journal import Journal
from storbench.s3.store import Store
from storbench.s3.traffic import Traffic
from storbench.s3.workload import StoreWorkload

_GRACE = 400_000_000  # nanoseconds that a hurried load waits for its threads
_NAP = 0.001
_FIRST_REST = 0.1  # seconds before a retry; it doubles


def _thread_cpu() -> tuple[float, float]:
    time.thread_time_ns()  # makes the kernel account for the time since its last tick
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_utime, usage.ru_stime


@contextmanager
def _without_queueing(lock: "threading.RLock") -> Iterator[None]:
    """A thread that queues for a lock gets it before the GIL, and then all others must queue."""
    while not lock.acquire(blocking=False):
        time.sleep(_NAP)
    try:
        yield
    finally:
        lock.release()


def _follow_no_redirect(context: dict[str, Any], **_: object) -> None:
    context.setdefault("s3_redirect", {})["redirected"] = True


class BotoLoad:
    """A `Load`. One lock guards all that its threads share."""

    def __init__(
        self, workload: StoreWorkload, store: Store, traffic: Traffic, journal: Journal | None
    ) -> None:
        self._workload, self._journal, self._endpoints = workload, journal, store.endpoints
        self._hurry = threading.Event()
        self._context = Context(store.bucket, traffic, self._hurry, self._note_upload)
        series = traffic.series(workload.rate is not None, store.endpoints)
        self._ledger = Ledger(workload, series, traffic.expected_ops)
        self._picker = Picker(traffic, workload.seed or 0)
        self._lock = threading.RLock()
        self._work_came = threading.Condition(self._lock)
        self._milestone = threading.Condition(self._lock)
        self._open: set[Operation] = set()
        self._ready: deque[Operation] = deque()  # those with a request to send
        self._busy = self._connected = self._running = self._ended = 0
        self._hurried = self._drained = NEVER
        self._has_timekeeper = False
        self._clients = [self._new_client(store, url) for url in store.settings.endpoints or [None]]
        self._start_threads()

    @property
    def versions(self) -> dict[int, int]:
        """Of the objects that a verifying load left."""
        with self._lock:
            return self._picker.versions if self._context.traffic.verify else {}

    def ready(self, timeout: float) -> bool:
        with self._lock:
            return self._milestone.wait_for(
                lambda: self._connected == self._workload.concurrency or self._hurry.is_set(),
                timeout,
            )

    def release(self, start_ns: int) -> None:
        with self._lock:
            self._ledger.begin(start_ns)
            self._work_came.notify_all()

    def wait(self, timeout: float) -> bool:
        with self._lock:
            self._milestone.wait_for(lambda: self._ended, timeout)
            if time.monotonic_ns() > self._hurried + _GRACE:
                self._end()
            return bool(self._ended)

    def stop(self, hurry: bool) -> None:
        if hurry:
            self._hurry.set()
        with self._lock:
            self._ledger.deadline = min(self._ledger.deadline, time.monotonic_ns())
            if hurry:
                self._hurried = min(self._hurried, time.monotonic_ns())
            self._work_came.notify_all()

    def counts(self) -> Counts:
        with self._lock:
            return self._ledger.counts()

    def result(self) -> Result:
        with self._lock:
            return self._ledger.result(
                self._ended, abandoned=bool(self._running), work_remains=not self._picker.exhausted
            )

    def _new_client(self, store: Store, url: str | None) -> Any:
        def before_send(request: Any, **_: object) -> None:
            check_hurry(self._hurry)
            request.headers.pop("Expect", None)

        client = store.new_client(
            url,
            max_pool_connections=self._workload.concurrency,
            s3={"payload_signing_enabled": self._workload.signed_payload},
        )
        client.meta.events.register("before-call.s3", _follow_no_redirect)
        client.meta.events.register("before-send.s3", before_send)
        return client

    def _start_threads(self) -> None:
        try:
            for number in range(self._workload.concurrency):
                with self._lock:
                    threading.Thread(target=self._work, args=[number], daemon=True).start()
                    self._running += 1
        except RuntimeError:
            self._fail("boto3 needs a thread for each request, and got too few; lower concurrency")
        except BaseException:
            self.stop(True)
            raise

    def _fail(self, reason: str) -> None:
        with self._lock:
            if not self._hurry.is_set():
                self._ledger.failure = self._ledger.failure or reason
            self.stop(True)

    def _end(self) -> None:
        """A thread that is stuck in a request is left behind, and counts nothing more."""
        if self._ended:
            return
        self._ended = min(time.monotonic_ns(), self._hurried, self._drained)
        for operation in self._open:
            if operation.awaits_answer:
                self._note_unanswered(operation)
            if operation.file:
                operation.file.discard()
        for client in self._clients:
            client.close()
        self._milestone.notify_all()

    def _note_upload(self, key: str, upload_id: str, unfinished: bool) -> None:
        with self._lock:
            if self._journal and not self._ended:
                self._journal.note_upload(key, upload_id, unfinished)

    def _note_unanswered(self, operation: Operation) -> None:
        if self._journal:
            key, creates = operation.task.target.key, operation.step.makes == "upload"
            self._journal.note_unanswered(key, creates)

    def _work(self, number: int) -> None:
        try:
            if cpus := self._workload.cpus:
                os.sched_setaffinity(0, [cpus[number % len(cpus)]])
            endpoint = number % len(self._clients)
            self._connect(endpoint)
            self._serve(endpoint)
        except Exception as error:
            fault = as_fault(error)
            self._fail(f"{self._endpoints[number % len(self._clients)]}: {fault}; {fault.remedy}")
        finally:
            with self._lock:
                self._running -= 1
                self._work_came.notify_all()
                if not self._running:
                    self._end()

    def _connect(self, endpoint: int) -> None:
        """Before the clock starts, as the engine does. Any answer will do."""
        with suppress(ClientError):
            self._clients[endpoint].head_bucket(Bucket=self._context.bucket)
        with self._lock:
            self._connected += 1
            self._milestone.notify_all()

    def _serve(self, endpoint: int) -> None:
        user, system = _thread_cpu()
        with self._lock:
            taken = self._next_request(time.monotonic_ns())
        while taken:
            operation, part, began = taken
            outcome = self._send(operation, part, endpoint)
            now, cpu = time.monotonic_ns(), _thread_cpu()
            with _without_queueing(self._lock):
                if self._hurry.is_set():
                    return
                tally = self._ledger.phase(now)
                tally.user += cpu[0] - user
                tally.system += cpu[1] - system
                self._record_request(operation, outcome, endpoint, began, now)
                self._advance(operation, now)
                taken = self._next_request(now)
            user, system = cpu

    def _send(self, operation: Operation, part: int, endpoint: int) -> int | Fault:
        tries = 0
        while True:
            try:
                return operation.send(self._clients[endpoint], part)
            except Exception as error:
                fault = as_fault(error)
            if operation.step.makes and fault.kind in LOST_ANSWERS:
                with self._lock:
                    self._note_unanswered(operation)
            may_retry = fault.passing and tries < self._context.traffic.retries
            if not may_retry or self._hurry.wait(_FIRST_REST * 2**tries):
                return fault
            tries += 1
            with self._lock:
                self._ledger.counters["retries"] += 1

    def _next_request(self, now: int) -> tuple[Operation, int, int] | None:
        """Waits for one. An operation that is under way goes before a new one.

        `now` is when the thread came free. Its wait for the lock since then is really a wait for
        the interpreter, which boto3's users have too, so that is timed.
        """
        while not self._hurry.is_set():
            if self._ready or self._begin(now):
                self._work_came.notify()
                return *self._assign(self._ready[0]), now
            if not self._open and (self._picker.exhausted or now >= self._ledger.deadline):
                self._drained = min(self._drained, time.monotonic_ns())
                break
            self._idle((self._ledger.due - time.monotonic_ns()) / 1e9, self._ledger.due > now)
            now = time.monotonic_ns()
        return None

    def _idle(self, until_due: float, is_early: bool) -> None:
        """Only one thread watches the clock, or all would wake for each operation."""
        if self._has_timekeeper:
            self._work_came.wait()
            return
        self._has_timekeeper = True
        self._work_came.wait(min(max(0, until_due), SLICE) if is_early else SLICE)
        self._has_timekeeper = False

    def _begin(self, now: int) -> bool:
        ledger = self._ledger
        if not ledger.due <= now < ledger.deadline or self._busy >= self._workload.concurrency:
            return False
        if task := self._picker.pick():
            self._ready.append(Operation(task, self._context, ledger.take_turn(now), now))
            self._open.add(self._ready[-1])
        return task is not None

    def _assign(self, operation: Operation) -> tuple[Operation, int]:
        self._busy += 1 + operation.step.promises
        operation.in_flight += 1
        operation.sent += 1
        if operation.sent == operation.step.parts:
            self._ready.popleft()
        return operation, operation.sent - 1

    def _record_request(
        self, operation: Operation, outcome: int | Fault, endpoint: int, began: int, now: int
    ) -> None:
        step, tally = operation.step, self._ledger.phase(now)
        by_endpoint = [f"endpoint:{self._endpoints[endpoint]}"] * (len(self._clients) > 1)
        if not isinstance(outcome, Fault):
            for series in filter(None, [step.series, *by_endpoint] * step.works):
                tally.record(series, now, now - began, outcome)
            return
        for series in by_endpoint:
            tally.record_error(series, now, outcome.kind)
        if not operation.failed:
            operation.failed = True
            self._ledger.failed(operation, outcome, now)
            if operation.sent < step.parts:
                self._ready.remove(operation)
                operation.sent = step.parts
        if self._ledger.failure:
            self.stop(True)

    def _advance(self, operation: Operation, now: int) -> None:
        self._busy -= 1 + operation.step.promises
        operation.in_flight -= 1
        if operation.in_flight or operation.sent < operation.step.parts:
            return
        if operation.advance():
            (self._ready.append if operation.step.parts > 1 else self._ready.appendleft)(operation)
            return
        self._open.remove(operation)
        self._picker.settle(operation.task, not operation.failed)
        if not operation.failed:
            self._ledger.succeeded(operation, now)
