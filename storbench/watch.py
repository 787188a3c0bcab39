"""Steps that call on storage which may hang, where the kernel lets no signal through."""

import errno
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from storbench import ending
from storbench.job import SLICE, Scope
from storbench.views.text import printable

T = TypeVar("T")
_LEAST_TIMEOUT = 2.0  # seconds; a busy machine can keep a thread waiting for less
_GRACE = 0.3  # seconds of silence that Ctrl-C waits out
_STUCK_GRACE = 0.1  # the same for a clean-up on storage that is known to hang
_log = logging.getLogger(__name__)


class _Step(threading.Thread, Generic[T]):
    """Once given up, it runs on when the storage answers, and then closes its own scope."""

    def __init__(self, step: Callable[[Scope], T], outer: Scope, only_looks: bool) -> None:
        super().__init__(daemon=only_looks)
        self.step = step
        self.scope = outer.inner()
        self.scope.shared = outer.shared
        self.outcome: Future[T] = Future()
        self._clock: int | None = None
        self._cpu, self._silence, self._looked = 0, 0.0, time.monotonic()

    def run(self) -> None:
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        with suppress(InvalidStateError):
            try:
                value = self.step(self.scope)
            except BaseException as error:
                self.outcome.set_exception(error)
            else:
                self.outcome.set_result(value)
        if self.outcome.cancelled():
            try:
                self.close(None, None, None)
            except OSError as error:
                ending.report_leftover(error)

    def close(self, *error: Any) -> None:
        """On the caller's thread, however long it takes."""
        ExitStack.__exit__(self.scope, *error)

    def silence(self) -> float:
        """How long it has been asleep in one call. Long work is no hang: it uses some CPU."""
        now = time.monotonic()
        # Counted slice by slice, so that time in which the process was stopped is left out.
        self._silence += min(now - self._looked, 2 * SLICE)
        self._looked = now
        with suppress(OSError):  # the clock goes with the thread
            cpu = time.clock_gettime_ns(self._clock) if self._clock else 0
            if not cpu or cpu != self._cpu:
                self._cpu, self._silence = cpu, 0.0
        return self._silence


def watch(
    step: Callable[[Scope], T], scope: Scope, timeout: float, path: str, only_looks: bool
) -> T:
    """`step(scope)` on another thread, so that Ctrl-C and the timeout still work on this one."""
    thread, interrupt = _Step(step, scope, only_looks), scope.control.interrupt
    timeout = max(timeout, _LEAST_TIMEOUT)
    try:
        start_thread(thread)
        while not (thread.outcome.done() or interrupt.is_set() or thread.silence() > timeout):
            wait([thread.outcome], SLICE)
        scope.check_interrupt()
    except BaseException:
        interrupt.set()
        # A step that changes things sees that soon, and must leave them in order.
        while not only_looks and thread.is_alive() and thread.silence() < _GRACE:
            with suppress(KeyboardInterrupt):
                thread.join(SLICE)
        raise
    finally:
        if thread.outcome.cancel():
            interrupt.set()
            scope.control.stuck.set()
        elif only_looks:
            scope.push(thread.close)
        else:
            scope.push(partial(_close, thread, timeout, path))
    if not thread.outcome.cancelled():
        return thread.outcome.result()
    raise TimeoutError(
        errno.ETIMEDOUT,
        f"the storage hangs: no answer for {timeout:g} s; "
        "check the device, or raise timeout if it is that slow",
        path,
    )


def _close(step: _Step[Any], timeout: float, path: str, *error: Any) -> None:
    """Even an unlink can hang. It ends when the storage answers, but the result can't wait."""
    control = step.scope.control
    closing = _Step(lambda _: step.close(*error), step.scope, only_looks=False)
    try:
        start_thread(closing)
    except OSError:
        step.close(*error)
        return
    if control.stuck.is_set():
        timeout = _STUCK_GRACE / (1 + len(control.hanging))  # many targets must not add up
    interrupted = False
    while not closing.outcome.done() and closing.silence() < timeout:
        try:
            wait([closing.outcome], min(SLICE, timeout))
        except KeyboardInterrupt:
            interrupted = True
        if interrupted or ending.requested():
            timeout = min(timeout, _LEAST_TIMEOUT)
    if closing.outcome.done():
        closing.outcome.result()
    else:
        control.stuck.set()
        closing.outcome.add_done_callback(_report_failure)
        if path not in control.hanging:
            control.hanging.add(path)
            _log.warning(
                "clean-up of %s will finish only when its storage answers", printable(path)
            )
    if interrupted:
        raise KeyboardInterrupt


def _report_failure(outcome: Future[None]) -> None:
    if isinstance(error := outcome.exception(), Exception):
        ending.report_leftover(error)


def start_thread(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError:
        advice = "can't start a thread; use fewer threads or raise `ulimit -u`"
        raise OSError(errno.EAGAIN, advice) from None
