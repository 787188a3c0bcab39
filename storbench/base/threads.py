"""Threads for calls that may never return."""

import errno
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from storbench.base.ending import wait_for_reader

T = TypeVar("T")
_CALLBACK_THREAD = "storbench-callback"


def start_thread(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError:
        advice = "can't start a thread; use fewer threads or raise `ulimit -u`"
        raise OSError(errno.EAGAIN, advice) from None


def in_background(call: Callable[[], T]) -> Future[T]:
    """On a daemon thread, since a call that hangs can't be interrupted."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    start_thread(threading.Thread(target=run, daemon=True))
    return future


class CallbackThread:
    """Calls a function on a thread of its own, so that the sender never waits for it.

    Leaving the block waits for the calls that remain, unless a signal is ending the process.
    With `latest_only`, items that a newer one has overtaken are dropped, and leaving always waits.
    """

    def __init__(self, function: Callable[[Any], object], latest_only: bool = False) -> None:
        self._function = function
        self._latest_only = latest_only
        # Holds items, events to set, and None at the end. It is safe in a signal handler.
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=_CALLBACK_THREAD, daemon=True)
        self._starter = threading.Lock()

    @staticmethod
    def is_current() -> bool:
        """Whether the caller runs on such a thread."""
        return threading.current_thread().name == _CALLBACK_THREAD

    def send(self, item: object) -> None:
        self._queue.put(item)
        if self._starter.acquire(blocking=False):  # only the first sender gets it
            with suppress(RuntimeError):  # out of threads; the run itself can go on
                self._thread.start()

    def _run(self) -> None:
        while True:
            entries = [self._queue.get()]
            while self._latest_only and not self._queue.empty():
                entries.append(self._queue.get())
            items = [each for each in entries if not isinstance(each, threading.Event | None)]
            if items:
                self._call(items[-1])
            for entry in entries:
                if entry is None:
                    return
                if isinstance(entry, threading.Event):
                    entry.set()

    def _call(self, item: object) -> None:
        try:
            self._function(item)
        except Exception:
            logging.getLogger(__name__).exception("a callback of the run failed")

    def wait(self, timeout: float) -> None:
        """For what has been sent so far."""
        if self._thread.is_alive():
            delivered = threading.Event()
            self._queue.put(delivered)
            delivered.wait(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._queue.put(None)
        if not self._thread.is_alive():
            return
        if self._latest_only:  # a checkpoint that was left behind could replace the final result
            self._thread.join()
        else:
            wait_for_reader(self._join, isinstance(error, KeyboardInterrupt))

    def _join(self, timeout: float) -> bool:
        self._thread.join(timeout)
        return not self._thread.is_alive()
