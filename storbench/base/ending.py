"""Waiting for whoever reads our output, who must not keep a signal from ending the process."""

import threading
from collections.abc import Callable

_POLL = 0.05
_LAST_WAIT = 1.0  # seconds

requested = threading.Event()  # by a fatal signal, or by Ctrl-C in the command


def wait_for_reader(wait: Callable[[float], object], is_ending: bool = False) -> bool:
    """`wait` takes a timeout and says whether the wait is over. False if it was given up."""
    while not (is_ending or requested.is_set()):
        if wait(_POLL):
            return True
    return bool(wait(_LAST_WAIT))
