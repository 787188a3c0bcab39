"""What the runner and a kind of workload know of each other."""

import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from storbench.errors import PreparationFailed
from storbench.views.progress import Progress
from storbench.workload import Workload

if TYPE_CHECKING:
    from storbench.results.result import Result

SLICE = 0.05  # seconds between looks at signals and progress
TIDYING = 0.1  # seconds that a scope waits for storage that hangs


class Counts(NamedTuple):
    ops: int
    bytes: int
    errors: int
    failure: str


class Load(Protocol):
    """Threads that put load on storage. `NativeLoad` says what each method does."""

    def ready(self, timeout: float) -> bool: ...
    def release(self, start_ns: int) -> None: ...
    def wait(self, timeout: float) -> bool: ...
    def stop(self, hurry: bool) -> None: ...
    def counts(self) -> Counts: ...
    def result(self) -> "Result": ...


class Control:
    """How another thread steers a run."""

    def __init__(self) -> None:
        self.stop = threading.Event()  # end the load, and wait for what is in flight
        self.interrupt = threading.Event()  # as Ctrl-C
        self.stuck = threading.Event()  # I/O was left in flight on storage that hangs

    def start_time(self) -> int:
        """Called when all of a stage is at the start line: when to go, on the monotonic clock."""
        return time.monotonic_ns() + 2_000_000  # time for the threads to wake

    def on_started(self) -> None:
        """Called once a stage's load is on."""


class Scope(ExitStack):
    """The life of some prepared data, or of one stage: what it holds ends when it closes."""

    def __init__(self, progress: Progress, control: Control, until_stopped: bool = False) -> None:
        super().__init__()
        self.progress = progress
        self.control = control
        self.until_stopped = until_stopped
        self.shared: dict[Any, Any] = {}  # for what the jobs of a stage must hold only once

    def __exit__(self, *error: Any) -> bool | None:
        if not self.control.stuck.is_set():
            return super().__exit__(*error)
        # Even an unlink can hang there. It ends when the storage answers; the result can't wait.
        tidying = threading.Thread(target=super().__exit__, args=error, daemon=False)
        tidying.start()
        tidying.join(TIDYING)
        return None

    def inner(self) -> "Scope":
        return Scope(self.progress, self.control, self.until_stopped)

    def check_interrupt(self) -> None:
        if self.control.interrupt.is_set():
            raise KeyboardInterrupt


class Job:
    """One run of one workload. A kind overrides the steps that it needs."""

    expected_bytes: int | None = None  # for the progress bar, if bound by an amount
    expected_ops: int | None = None

    def __init__(self, workload: Workload, load: Load) -> None:
        self.workload = workload  # resolved: what really runs
        self.load = load

    def begin(self) -> None:
        """Called just before the threads are released."""

    def poll(self) -> None:
        """Called every slice while the load runs."""

    def finish(self, result: "Result") -> "Result":
        """Add what the engine's counters lack. Called for partial results too."""
        return result


def halt(load: Load) -> None:
    """End a load now. That takes under a second, so a further Ctrl-C has nothing to add."""
    load.stop(True)
    while True:
        try:
            if load.wait(SLICE):
                return
        except KeyboardInterrupt:
            continue


def run_chore(load: Load, scope: Scope, label: str, total_bytes: int) -> "Result":
    """Run a load that makes or checks data, under a progress bar."""
    try:
        with scope.progress.task(label, total_bytes) as task:
            while not load.ready(SLICE):
                scope.check_interrupt()
            scope.check_interrupt()
            load.release(time.monotonic_ns())
            while not load.wait(SLICE):
                scope.check_interrupt()
                counts = load.counts()
                task.update(counts.bytes, counts)
    finally:
        halt(load)
    result = load.result()
    if result.status != "complete":
        raise PreparationFailed(f"{label} failed: {result.reason}")
    return result
