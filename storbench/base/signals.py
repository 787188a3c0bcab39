"""However the process ends, short of SIGKILL or a crash, its runs clean up first.

While anything is held, the signals that would end the process at once are caught. The first one
acts as Ctrl-C, on the main thread and on every run. Later ones are ignored. The process then ends
by that signal: when the program exits, or else a grace period after the last clean-up. A signal
that the program ignores or handles is left alone.
"""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NoReturn

from storbench import _engine
from storbench.base import ending
from storbench.base.errors import PreparationFailed, describe_error
from storbench.base.text import printable

GRACE = 5.0  # seconds for a program to save its partial result
_POLL = 0.02
# All whose default action ends a process, except those that report a crash.
_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGXCPU, signal.SIGXFSZ, signal.SIGIO, signal.SIGPWR, signal.SIGSTKFLT),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)
_log = logging.getLogger(__name__)

exit_statuses: dict[int, int] = {}  # signals after which the process exits with a status instead


@dataclass(eq=False)
class _Hold:
    busy: bool  # in storbench's own code, whose waits are bounded, so it is waited for
    grace: float = 0.0
    interrupt: threading.Event | None = None
    close: Callable[[], object] | None = None
    thread: threading.Thread = field(default_factory=threading.current_thread)


class _SignalGuard:
    """The holds of one process, and the thread that ends it after a signal."""

    def __init__(self) -> None:
        self.holds: list[_Hold] = []
        self.grace = 0.0
        self.deferrals = 0  # uninterrupted blocks that the main thread is in
        self.pending = False  # the main thread is owed a KeyboardInterrupt
        self.delivered = False
        self.ending = False  # no new run may begin
        self.exiting = False  # nothing is guarded any more
        self._lock = threading.RLock()
        self._watcher: threading.Thread | None = None
        self._handles_main = False
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            # Its children skip atexit, and forget what was registered before they started.
            multiprocessing.register_after_fork(self, _SignalGuard._finalize_with_multiprocessing)
            if sys.modules["multiprocessing"].parent_process():
                self._finalize_with_multiprocessing()

    def _finalize_with_multiprocessing(self) -> None:
        sys.modules["multiprocessing.util"].Finalize(None, _at_exit, exitpriority=0)

    def add(self, hold: _Hold) -> None:
        if self.exiting:
            return
        with self._lock:
            self.holds.append(hold)
            self.grace = max(self.grace, hold.grace)
            self._catch_signals()
        if hold.interrupt and (requested() or self.ending):
            hold.interrupt.set()

    def remove(self, hold: _Hold) -> None:
        with suppress(ValueError):  # it is the parent's, or was ended at exit
            self.holds.remove(hold)
            with self._lock:
                if not (self.holds or requested()):
                    self._release_signals()

    def _catch_signals(self) -> None:
        caught = [number for number in _SIGNALS if _engine.catch_signal(number, False)]
        if _on_main_thread() and not self._handles_main:
            self._handles_main = True
            for number in caught:
                signal.signal(number, _interrupt_main_thread)
                _engine.catch_signal(number, True)
        if self._watcher is None:
            watcher = threading.Thread(target=self._watch, name="storbench-ending", daemon=True)
            try:
                watcher.start()
            except RuntimeError:  # out of threads, which the run itself will report
                self._release_signals()
            else:
                self._watcher = watcher

    def _release_signals(self) -> None:
        self.release_handlers()
        self.grace = 0.0
        watcher = self._watcher
        self._watcher = None
        if watcher and not requested():
            _engine.post_signal(0)
            while watcher.is_alive() and not requested():
                watcher.join(_POLL)

    def release_handlers(self) -> None:
        """Off the main thread, Python's own handler stays registered, but is no longer called."""
        self._handles_main = False
        on_main_thread = _on_main_thread()
        for number in _SIGNALS:
            _engine.release_signal(number)
            if on_main_thread and signal.getsignal(number) is _interrupt_main_thread:
                signal.signal(number, signal.SIG_DFL)

    def _watch(self) -> None:
        _engine.wait_for_signal()
        if not requested():
            return
        ending.requested.set()
        idle_since = time.monotonic()
        while True:
            if self._interrupt_runs():
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since >= self.grace:
                break
            time.sleep(_POLL)
        try:
            self.end_runs()
        finally:
            _die()

    def _interrupt_runs(self) -> bool:
        """Says whether another thread is still at work."""
        holds = self.holds.copy()
        for hold in holds:
            if hold.interrupt:
                hold.interrupt.set()
        threads = {hold.thread for hold in holds if hold.busy} - {threading.current_thread()}
        return any(thread.is_alive() for thread in threads)

    def _wait_for_runs(self) -> None:
        while self._interrupt_runs():
            time.sleep(_POLL)

    def end_runs(self) -> None:
        """Interrupt every run, and close what the program has left open, the newest first."""
        self.ending = True
        self._wait_for_runs()
        for hold in reversed(self.holds.copy()):
            try:
                if hold.close:
                    hold.close()
            except (PreparationFailed, OSError) as error:
                report_leftover(error)
        self._wait_for_runs()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _interrupt_main_thread(number: int, frame: object) -> None:
    if not requested():  # the program saved this handler, and calls it or has put it back
        _engine.post_signal(number)
        if not _guard.holds:
            _die()
    if not _guard.delivered:
        _guard.delivered = True
        if not _guard.deferrals:
            raise KeyboardInterrupt
        _guard.pending = True


def _die() -> NoReturn:
    number = requested()
    flushing = threading.Thread(target=_flush, daemon=True)  # a full pipe would block it
    try:
        flushing.start()
        flushing.join(1)
    except RuntimeError:  # some versions of Python start no thread at exit
        _flush()
    finally:
        if number not in exit_statuses:
            if _on_main_thread():
                signal.signal(number, signal.SIG_DFL)
            _engine.release_signal(number)
            os.kill(os.getpid(), number)
        # The kernel drops that signal if this is a container's first process.
        os._exit(exit_statuses.get(number, 128 + number))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _at_exit() -> None:
    _guard.deferrals += 1
    try:
        _guard.end_runs()
    finally:
        _guard.ending = False
        _guard.exiting = True
        _guard.holds.clear()
        if not requested():
            _guard.release_handlers()
        if requested():
            _die()


def _after_fork() -> None:
    global _guard
    _guard.holds.clear()
    _guard.release_handlers()
    _guard = _SignalGuard()
    ending.requested = threading.Event()


_guard = _SignalGuard()
atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def _held(hold: _Hold) -> Iterator[None]:
    guard = _guard
    try:
        guard.add(hold)
        yield
    finally:
        guard.remove(hold)


def working(
    interrupt: threading.Event | None = None, grace: float = GRACE
) -> AbstractContextManager[None]:
    """Around work that ends and cleans up by itself once `interrupt` is set or `check` raises."""
    return _held(_Hold(busy=True, grace=grace, interrupt=interrupt))


def holding(
    close: Callable[[], object] | None = None, grace: float = GRACE
) -> AbstractContextManager[None]:
    """Around the program's own code. If that has not left the block in time, `close` is called."""
    return _held(_Hold(busy=False, grace=grace, close=close))


@contextmanager
def uninterrupted(bounded: bool) -> Iterator[None]:
    """Around work that a signal must not cut short. It interrupts what follows instead.

    Work whose own waits are `bounded` is waited for. Other work has the grace period.
    """
    guard = _guard
    on_main_thread = _on_main_thread()
    grace = GRACE if on_main_thread or not bounded else 0
    if on_main_thread:
        guard.deferrals += 1
    try:
        with _held(_Hold(busy=bounded, grace=grace)):
            yield
    finally:
        if on_main_thread:
            guard.deferrals -= 1
    if on_main_thread and guard.pending and not guard.deferrals:
        guard.pending = False
        raise KeyboardInterrupt


def requested() -> int:
    """The signal that is ending the process, or 0."""
    return _engine.caught_signal()


def check() -> None:
    """For work on any thread that has no event to be interrupted by."""
    if requested() or _guard.ending:
        raise KeyboardInterrupt


def report_leftover(error: Exception) -> None:
    """For a failed clean-up that no caller will hear of."""
    _log.warning("could not clean up: %s", printable(describe_error(error)))
