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
_COURIER = "storbench-courier"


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


class Courier:
    """Passes things to a function on a thread of its own, so that the sender never waits for it.

    With `skips`, it passes over those that are out of date by then. Leaving waits for the rest.
    Without, a signal cuts that wait short.
    """

    def __init__(self, deliver: Callable[[Any], object], skips: bool = False) -> None:
        self._deliver, self._skips = deliver, skips
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()  # safe in a signal handler
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    @staticmethod
    def is_delivering() -> bool:
        """Whether the caller is a function that a courier called."""
        return threading.current_thread().name == _COURIER

    def send(self, item: object) -> None:
        self._queue.put(item)
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=_COURIER, daemon=True)
                with suppress(RuntimeError):  # out of threads; the run itself can go on
                    self._thread.start()

    def _run(self) -> None:
        while True:
            items = [self._queue.get()]
            while self._skips and not self._queue.empty():
                items.append(self._queue.get())
            wanted = [item for item in items if not isinstance(item, threading.Event | None)]
            for item in wanted[-1:]:
                try:
                    self._deliver(item)
                except Exception:
                    logging.getLogger(__name__).exception("a watcher of the run failed")
            for item in items:
                if isinstance(item, threading.Event):
                    item.set()
            if any(item is None for item in items):
                return

    def wait(self, timeout: float) -> None:
        """For what has been sent so far."""
        if self._thread and self._thread.is_alive():
            self._queue.put(delivered := threading.Event())
            delivered.wait(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._queue.put(None)
        if not (self._thread and self._thread.is_alive()):
            return
        if self._skips:  # a checkpoint that was left behind could replace the final result
            self._thread.join()
        else:
            wait_for_reader(self._is_done, isinstance(error, KeyboardInterrupt))

    def _is_done(self, timeout: float) -> bool:
        if self._thread:
            self._thread.join(timeout)
        return not (self._thread and self._thread.is_alive())
