"""Threads for calls that may never return."""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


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
