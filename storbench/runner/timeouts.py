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

from storbench.base import signals
from storbench.base.errors import refusing_os_errors
from storbench.base.text import printable
from storbench.base.threads import start_thread
from storbench.runner.context import SLICE, RunContext
from storbench.workloads.workload import Workload

T = TypeVar("T")
_LEAST_TIMEOUT = 2.0  # seconds; a busy machine can keep a thread waiting for less
_GRACE = 0.3  # seconds of silence that Ctrl-C waits out
_STUCK_GRACE = 0.1  # the same for a clean-up on storage that is known to hang
_log = logging.getLogger(__name__)


class _StepThread(threading.Thread, Generic[T]):
    """A step on its own thread. One that the caller gave up cleans up when the storage answers."""

    def __init__(self, step: Callable[[RunContext], T], outer: RunContext, read_only: bool) -> None:
        super().__init__(daemon=read_only)
        self.step = step
        self.context = outer.inner()
        self.context.shared = outer.shared
        self.outcome: Future[T] = Future()
        self._clock: int | None = None
        self._cpu = 0
        self._silence = 0.0
        self._checked_at = time.monotonic()

    def run(self) -> None:
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        with suppress(InvalidStateError):
            try:
                value = self.step(self.context)
            except BaseException as error:
                self.outcome.set_exception(error)
            else:
                self.outcome.set_result(value)
        if self.outcome.cancelled():
            try:
                self.close(None, None, None)
            except OSError as error:
                signals.report_leftover(error)

    def close(self, *error: Any) -> None:
        """On the caller's thread, however long it takes."""
        ExitStack.__exit__(self.context, *error)

    def silence(self) -> float:
        """How long it has been asleep in one call. Long work is no hang: it uses some CPU."""
        now = time.monotonic()
        # Counted slice by slice, so that time in which the process was stopped is left out.
        self._silence += min(now - self._checked_at, 2 * SLICE)
        self._checked_at = now
        with suppress(OSError):  # the clock goes with the thread
            cpu = time.clock_gettime_ns(self._clock) if self._clock else 0
            if not cpu or cpu != self._cpu:
                self._cpu, self._silence = cpu, 0.0
        return self._silence


def call_with_timeout(
    step: Callable[[RunContext], T], context: RunContext, timeout: float, path: str, read_only: bool
) -> T:
    """`step(context)` on another thread, so that Ctrl-C and the timeout still work on this one."""
    thread = _StepThread(step, context, read_only)
    interrupt = context.cancellation.interrupt
    timeout = max(timeout, _LEAST_TIMEOUT)
    try:
        start_thread(thread)
        while not (thread.outcome.done() or interrupt.is_set() or thread.silence() > timeout):
            wait([thread.outcome], SLICE)
        context.check_interrupt()
    except BaseException:
        interrupt.set()
        # A step that changes things soon sees the interrupt, and needs time to put them in order.
        while not read_only and thread.is_alive() and thread.silence() < _GRACE:
            with suppress(KeyboardInterrupt):
                thread.join(SLICE)
        raise
    finally:
        if thread.outcome.cancel():
            interrupt.set()
            context.cancellation.stuck.set()
        elif read_only:
            context.push(thread.close)
        else:
            context.push(partial(_close, thread, timeout, path))
    if not thread.outcome.cancelled():
        return thread.outcome.result()
    raise TimeoutError(
        errno.ETIMEDOUT,
        f"the storage hangs: no answer for {timeout:g} s; check the device, or raise `timeout` if "
        "it is that slow",
        path,
    )


def _close(step: _StepThread[Any], timeout: float, path: str, *error: Any) -> None:
    """Even an unlink can hang. It ends when the storage answers, but the result can't wait."""
    cancellation = step.context.cancellation
    closing = _StepThread(lambda _: step.close(*error), step.context, read_only=False)
    try:
        start_thread(closing)
    except OSError:
        step.close(*error)
        return
    if cancellation.stuck.is_set():
        timeout = _STUCK_GRACE / (1 + len(cancellation.hanging))  # many targets must not add up
    interrupted = False
    while not closing.outcome.done() and closing.silence() < timeout:
        try:
            wait([closing.outcome], min(SLICE, timeout))
        except KeyboardInterrupt:
            interrupted = True
        if interrupted or signals.requested():
            timeout = min(timeout, _LEAST_TIMEOUT)
    if closing.outcome.done():
        closing.outcome.result()
    else:
        cancellation.stuck.set()
        closing.outcome.add_done_callback(_report_failure)
        if path not in cancellation.hanging:
            cancellation.hanging.add(path)
            _log.warning(
                "clean-up of %s will finish only when its storage answers", printable(path)
            )
    if interrupted:
        raise KeyboardInterrupt


def _report_failure(outcome: Future[None]) -> None:
    if isinstance(error := outcome.exception(), Exception):
        signals.report_leftover(error)


TIMEOUT: float = Workload.options()["timeout"].default


def probe_with_timeout(step: Callable[[], T]) -> T:
    """Take a step that changes nothing. Ctrl-C and the default timeout can end the wait."""
    context = RunContext()
    with refusing_os_errors():
        return call_with_timeout(lambda _: step(), context, TIMEOUT, "a target", read_only=True)
