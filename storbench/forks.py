"""A forked child inherits the runs of its parent, but must neither end them nor hold them open."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

_descriptors: set[int] = set()
_owners: WeakSet[object] = WeakSet()


@contextmanager
def not_inherited(descriptor: int) -> Iterator[int]:
    """Keep an open file from children forked in the block, where it would keep its locks."""
    _descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        _descriptors.discard(descriptor)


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


def _disown() -> None:
    if _descriptors:
        # Not closed: whatever still has the number must not reach another file through it.
        null = os.open(os.devnull, os.O_RDWR)
        while _descriptors:
            os.dup2(null, _descriptors.pop(), inheritable=False)
        os.close(null)
    if owners := list(_owners):
        import ctypes

        # A reference that is never dropped. A global would be, when the interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owners))


os.register_at_fork(after_in_child=_disown)
