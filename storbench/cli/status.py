"""The one place that chooses an exit status. The reason for a bad one goes to standard error."""

import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import GateWarning
from storbench.base.text import printable

if TYPE_CHECKING:
    from storbench.gates.comparison import Comparison
    from storbench.results.result import Result
    from storbench.sweeps.sweep import Sweep
    from storbench.validation.report import Validation


BREACHED = 1
REFUSED = 2
FAILED = 3
INTERRUPTED = 130
_REMEDY = "fix the cause, or give --accept"
# A message names an option as its Python keyword: in backquotes, as its subject before a colon, or
# bare if it has an underscore.
_KEYWORD = re.compile(
    r"`(?P<quoted>\w+)(=(?P<value>[\w-]+))?`"
    r"|^(?P<subject>\w+)(?=: )"
    r"|(?<!\S)(?P<bare>[a-z]+(_[a-z]+)+)(?=[,;.]?(\s|$))"
)
_flags: dict[str, str] = {}


def name_flags_of(command: click.Command) -> None:
    """From now on, messages spell this command's options as flags."""
    for parameter in command.params:
        if isinstance(parameter, click.Option) and parameter.name:
            _flags[parameter.name] = max(parameter.opts, key=len)
    for subcommand in getattr(command, "commands", {}).values():
        name_flags_of(subcommand)


def name_flags(**flags: str) -> None:
    """For a dialect, whose tool has its own names for these options."""
    _flags.update(flags)


def with_flags(message: str) -> str:
    """What the user typed as a path or a value is left alone, even if it reads as a keyword."""
    typed = [word.partition("=")[2] if word.startswith("-") else word for word in sys.argv[1:]]

    def as_flag(match: re.Match[str]) -> str:
        name = match["quoted"] or match["subject"] or match["bare"]
        if name not in _flags or any(match[0] in word for word in typed):
            return match[0]
        return f"{_flags[name]} {match['value']}" if match["value"] else _flags[name]

    return _KEYWORD.sub(as_flag, message)


def complain(message: str, status: int = 0) -> int:
    click.echo(f"storbench: {printable(with_flags(message))}", err=True)
    return status


def exit_status(subject: Any, limits: Sequence[str] = ()) -> int:
    """Of a result, a sweep, a validation or an inspection, held to these limits."""
    choices: dict[str, Callable[[Any, Sequence[str]], int]] = {
        "result": _of_result,
        "sweep": _of_sweep,
        "validation": _of_validation,
        "inspection": lambda inspection, _: BREACHED if inspection.differences else 0,
    }
    return choices[subject.view](subject, limits)


def verdict_status(result: "Result") -> int:
    """Of a result whose verdict has been shown with its limits."""
    if result.verdict == "fail":
        return BREACHED
    return exit_status(result) or (FAILED if result.verdict == "invalid" else 0)


def comparison_status(comparison: "Comparison", strict: bool) -> int:
    if comparison.objections:
        return FAILED
    passing = ("pass",) if strict else ("pass", "inconclusive")
    return 0 if comparison.verdict in passing else BREACHED


def _of_incomplete(subject: "Result | Sweep") -> int:
    return complain(subject.reason, INTERRUPTED if subject.status == "interrupted" else FAILED)


def _of_result(result: "Result", limits: Sequence[str]) -> int:
    if result.status != "complete":
        return _of_incomplete(result)
    if codes := ", ".join(dict.fromkeys(finding.code for finding in result.invalidating())):
        return complain(f"the run is invalid ({codes}); {_REMEDY}", FAILED)
    return _of_limits(result, limits)


def _of_sweep(sweep: "Sweep", limits: Sequence[str]) -> int:
    """Limits apply to every run of a sweep, and to the answer of a search."""
    from storbench.sweeps.search import LimitSearch

    if sweep.status != "complete":
        return _of_incomplete(sweep)
    if isinstance(sweep, LimitSearch):
        if sweep.result:
            return _of_result(sweep.result, limits)
        return complain(sweep.conclusion, BREACHED if sweep.trials else FAILED)
    if invalid := sum(not run.valid for run in sweep):
        return complain(f"{invalid} of {len(sweep)} runs are invalid; {_REMEDY}", FAILED)
    return _of_limits(sweep, limits)


def _of_validation(validation: "Validation", limits: Sequence[str]) -> int:
    """Its summary has said why it failed."""
    if validation.was_interrupted:
        return complain("interrupted", INTERRUPTED)
    if not all(load.storbench.valid and load.boto3.valid for load in validation.speed):
        return FAILED
    return _of_limits(validation, limits) if validation.passed else BREACHED


def _of_limits(subject: "Result | Sweep | Validation", limits: Sequence[str]) -> int:
    if not limits:
        return 0
    try:
        with warnings.catch_warnings(record=True, action="always", category=GateWarning) as doubts:
            subject.require(*limits)
    except AssertionError as breach:
        click.echo(with_flags(str(breach)), err=True)
        return BREACHED
    for doubt in doubts:
        complain(str(doubt.message))
    return 0
