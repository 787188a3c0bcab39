"""From what each client met to a row of the table."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from storbench.s3.boto_faults import Fault
from storbench.s3.redaction import redact
from storbench.validation.checks import Check, Renamed, Wrong

Verdict: TypeAlias = Literal["ok", "unsupported", "setting", "failed"]

# Unlike a 404, a 412 or a 500, these say that the store won't do such a thing.
_REFUSALS = ("400", "403", "405", "411", "414", "501")
_SILENCES = ("connect", "timeout")


class Row(NamedTuple):
    """`setting` means that boto3 works there once it is set as the note says."""

    check: str
    verdict: Verdict
    storbench: str
    boto3: str
    note: str = ""


class Outcome(NamedTuple):
    state: Literal["ok", "refused", "error", "wrong"]
    cell: str
    why: str = ""
    silent: bool = False  # the store did not answer


def attempt(check: Callable[[], str]) -> Outcome:
    """A check may quote anything that the store sent: an error, an ETag or a key."""
    outcome = _attempt(check)
    return outcome._replace(cell=redact(outcome.cell), why=redact(outcome.why[:1000]))


def _attempt(check: Callable[[], str]) -> Outcome:
    try:
        return Outcome("ok", check())
    except Renamed as renamed:
        return Outcome("refused", "renamed", str(renamed))
    except Wrong as wrong:
        kind = getattr(wrong.__cause__, "kind", "wrong data")
        return Outcome("wrong", kind, str(wrong), kind in _SILENCES)
    except Fault as fault:
        if fault.kind[:3] in _REFUSALS:
            return Outcome("refused", fault.kind, str(fault))
        return Outcome("error", fault.kind, str(fault), fault.kind in _SILENCES)


def judge(check: Check, ours: Outcome, theirs: Outcome) -> Row:
    cells = ours.cell, theirs.cell
    alike = ours.state == theirs.state == "error" and ours.cell == theirs.cell
    if alike and ours.cell[0] == "5" and check.may_be_refused_with_5xx:
        return Row(check.name, "unsupported", *cells)
    for outcome in (ours, theirs):
        if outcome.state in ("wrong", "error"):
            return Row(check.name, "failed", *cells, outcome.why)
    if (ours.state, ours.cell) != (theirs.state, theirs.cell):
        why = ours.why or theirs.why
        return Row(check.name, "failed", *cells, "the clients differ" + (why and f": {why}"))
    if ours.state == "refused":
        return Row(check.name, "unsupported", *cells, ours.why * (ours.cell == "renamed"))
    unusual = check.usual not in ("", ours.cell)
    return Row(check.name, "ok", *cells, f"AWS gives {check.usual}" * unusual)
