"""What the runner and a kind of workload know of each other."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeVar

from storbench import ending
from storbench.errors import PreparationFailed
from storbench.forks import never_finalize_in_child
from storbench.views.progress import Progress
from storbench.workload import Workload

if TYPE_CHECKING:
    from storbench.results.result import Result

P = ParamSpec("P")
T = TypeVar("T")

SLICE = 0.05  # seconds between looks at signals and progress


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
        self.hanging: set[str] = set()  # paths whose clean-up waits for such storage

    def start_time(self) -> int:
        """Called when all of a stage is at the start line: when to go, on the monotonic clock."""
        return time.monotonic_ns() + 2_000_000  # time for the threads to wake

    def on_started(self) -> None:
        """Called once a stage's load is on."""


class Scope(ExitStack):
    """The life of some prepared data, or of one stage: what it holds ends when it closes.

    Only the process that made it can close it. In a forked child, closing does nothing.
    """

    def __init__(self, progress: Progress, control: Control, until_stopped: bool = False) -> None:
        super().__init__()
        self.progress = progress
        self.control = control
        self.until_stopped = until_stopped
        self.shared: dict[Any, Any] = {}  # for what the jobs of a stage must hold only once
        self._process = os.getpid()
        never_finalize_in_child(self)

    def callback(
        self, callback: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[P, T]:
        """A failure is raised if it is the first. Otherwise it is logged, so that none is lost."""

        def call(kind: object, earlier: BaseException | None, traceback: object) -> None:
            try:
                callback(*args, **kwargs)
            except OSError as error:
                if earlier is None:
                    raise
                ending.report_leftover(error)

        self.push(call)
        return callback

    def __exit__(self, *error: Any) -> bool | None:
        if os.getpid() != self._process:
            return None
        with ending.uninterrupted(bounded=True):
            return super().__exit__(*error)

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
