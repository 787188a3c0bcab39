"""What a run holds while it lasts, how another thread stops it, and the status it ends with."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from storbench.base import signals
from storbench.base.errors import Interrupted, RunFailed, describe_error
from storbench.base.forks import never_finalize_in_child
from storbench.base.progress import Progress

P = ParamSpec("P")
T = TypeVar("T")
Subject = TypeVar("Subject", bound=Any)  # a Result or a Sweep

SLICE = 0.05  # seconds between looks at signals and progress


class Cancellation:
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


class Shared:
    """What the jobs of a context must hold only once, kept by its class."""

    def __init__(self) -> None:
        self._instances: dict[object, Any] = {}

    def get(self, kind: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """The one instance of a class, which the first caller's arguments make."""
        if kind not in self._instances:
            self._instances[kind] = kind(*args, **kwargs)
        instance: T = self._instances[kind]
        return instance


class RunContext(ExitStack):
    """The life of some prepared data, or of one stage: what it holds ends when it closes.

    Only the process that made it can close it. In a forked child, closing does nothing.
    """

    def __init__(
        self,
        progress: Progress | None = None,
        cancellation: Cancellation | None = None,
        until_stopped: bool = False,
    ) -> None:
        super().__init__()
        self.progress = progress or Progress()
        self.cancellation = cancellation or Cancellation()
        self.until_stopped = until_stopped
        self.shared = Shared()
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
                signals.report_leftover(error)

        self.push(call)
        return callback

    def __exit__(self, *error: Any) -> bool | None:
        if os.getpid() != self._process:
            return None
        with signals.uninterrupted(bounded=True):
            return super().__exit__(*error)

    def inner(self) -> "RunContext":
        return RunContext(self.progress, self.cancellation, self.until_stopped)

    def check_interrupt(self) -> None:
        if self.cancellation.interrupt.is_set():
            raise KeyboardInterrupt


def ended_by(error: BaseException, subject: Subject) -> Subject:
    """The same figures, with the status that this error gives. An earlier failure is kept."""
    if isinstance(error, KeyboardInterrupt):
        changes = {"status": "interrupted", "reason": "interrupted"}
    elif subject.status == "complete":
        changes = {"status": "failed", "reason": describe_error(error)}
    else:
        changes = {"reason": f"{subject.reason}; then {describe_error(error)}"}
    ended: Subject = replace(subject, **changes)
    return ended


def exception_for(subject: Any) -> Interrupted | RunFailed:
    """For a result or a sweep that is not complete."""
    if subject.status == "failed":
        return RunFailed(subject.reason, subject)
    interrupted = Interrupted(subject.reason, subject)
    if number := signals.requested():
        interrupted.add_note(f"The process got signal {number} ({signal.strsignal(number)}).")
    return interrupted


def raise_unless_complete(subject: Subject) -> Subject:
    if subject.status != "complete":
        raise exception_for(subject) from None
    return subject
