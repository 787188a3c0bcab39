"""The one place that turns the way a run ended into its status, and a status into an exception."""

import signal
from dataclasses import replace
from typing import Any, TypeVar

from storbench.base import signals
from storbench.base.errors import Interrupted, RunFailed, describe_error

T = TypeVar("T", bound=Any)  # a Result or a Sweep


def ended_by(error: BaseException, subject: T) -> T:
    """A later failure, as of a clean-up, keeps what was measured and any earlier failure."""
    if isinstance(error, KeyboardInterrupt):
        changes = {"status": "interrupted", "reason": "interrupted"}
    elif subject.status == "complete":
        changes = {"status": "failed", "reason": describe_error(error)}
    else:
        changes = {"reason": f"{subject.reason}; then {describe_error(error)}"}
    ended: T = replace(subject, **changes)
    return ended


def exception_for(subject: Any) -> Interrupted | RunFailed:
    """For one that is not complete."""
    if subject.status == "failed":
        return RunFailed(subject.reason, subject)
    interrupted = Interrupted(subject.reason, subject)
    if number := signals.requested():
        interrupted.add_note(f"The process got signal {number} ({signal.strsignal(number)}).")
    return interrupted


def raise_unless_complete(subject: T) -> T:
    if subject.status != "complete":
        raise exception_for(subject) from None
    return subject
