"""A forked child inherits the runs of its parent, but must neither end them nor hold them open."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

# The signal for asynchronous I/O is kept with the open file, so as a tag it also marks the
# engine's duplicates. It is never sent, since O_ASYNC is off, and no program would choose this one.
_TAG = signal.SIGSTKFLT
_tagged = False
_owners: WeakSet[object] = WeakSet()


@contextmanager
def not_inherited(descriptor: int) -> Iterator[int]:
    """Keep an open file from forked children, where it would keep its locks or its device."""
    global _tagged
    _tagged = True
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, _TAG)
    yield descriptor


@contextmanager
def owned(descriptor: int) -> Iterator[int]:
    """As `not_inherited`, and close it on leaving."""
    try:
        with not_inherited(descriptor):
            yield descriptor
    finally:
        os.close(descriptor)


def never_finalize_in_child(owner: object) -> None:
    """For what holds context managers: a generator runs its clean-up when it is collected."""
    _owners.add(owner)


def _drop_descriptors() -> None:
    """They are not closed: whatever still has a number must not reach another file through it."""
    with open(os.devnull, "r+b", buffering=0) as null:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own is closed
                if fcntl.fcntl(descriptor, fcntl.F_GETSIG) == _TAG:
                    os.dup2(null.fileno(), descriptor, inheritable=False)


def _disown() -> None:
    if _tagged:
        _drop_descriptors()
    if owners := list(_owners):
        import ctypes

        # A reference that is never dropped. A global would be, when the interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owners))


os.register_at_fork(after_in_child=_disown)
