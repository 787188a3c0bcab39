"""The three ways in which a run does not complete."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Refused(ValueError):
    """Bad input, or a job that would be unsafe. Nothing was touched."""


class _WithResult(BaseException):
    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result  # a Result; from a sweep or a validation, one of those

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class RunFailed(_WithResult, Exception):
    """The run could not go on. `result` holds what was measured until then."""


class Interrupted(_WithResult, KeyboardInterrupt):
    """The run was interrupted. `result` holds what was measured until then."""


class GateWarning(UserWarning):
    """A gate did not fail, but its evidence was too weak to pass it firmly."""


class PreparationFailed(Exception):
    """Raised by a workload that has begun to touch storage; the runner makes it RunFailed."""


def describe_os_error(error: OSError) -> str:
    """One line, without Python's `[Errno 2]`."""
    remedies: dict[int | None, str] = {
        errno.EACCES: "check the permissions, or run as a user who has them",
        errno.EIO: "check the device and the kernel's log",
        errno.EMFILE: "use fewer files or threads, or raise `ulimit -n`",
        errno.ENOENT: "check the path",
        errno.ENOSPC: "free some space, or use a smaller size",
    }
    if _is_out_of_inodes(error):
        remedies[errno.ENOSPC] = "its file system is out of inodes (see df -i); remove some files"
    subject = "" if error.filename is None else f"{error.filename}: "
    remedy = f"; {remedies[error.errno]}" if error.errno in remedies else ""
    return f"{subject}{error.strerror or error}{remedy}"


def _is_out_of_inodes(error: OSError) -> bool:
    if error.errno != errno.ENOSPC or not error.filename:
        return False
    try:
        system = os.statvfs(os.path.dirname(error.filename) or ".")
    except OSError:
        return False
    return system.f_files > 0 and system.f_favail == 0


@contextmanager
def refusing_os_errors() -> Iterator[None]:
    """For steps that touch nothing."""
    try:
        yield
    except OSError as error:
        raise Refused(describe_os_error(error)) from None


@contextmanager
def refusals_about(subject: object) -> Iterator[None]:
    """A refusal in this block begins by naming the option, job or file that it is about."""
    try:
        yield
    except Refused as error:
        raise Refused(f"{subject}: {error}") from None


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Calls on a descriptor fail without saying on which file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt name."""
    from difflib import get_close_matches

    names = list(known)
    close = get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(names)}"


class MissingExtra(Refused, ImportError):
    """An ImportError to Python, and a refusal to the command line."""


@contextmanager
def needing_plot_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs {error.name}, of storbench's plot extra; run `pip install matplotlib "
            "pandas`, or `pip install '.[plot]'` in storbench's directory"
        ) from None


def describe_error(error: BaseException) -> str:
    return describe_os_error(error) if isinstance(error, OSError) else str(error)
