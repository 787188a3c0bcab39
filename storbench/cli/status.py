"""The one place that chooses an exit status. The reason for a bad one goes to standard error."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import click

from storbench.base.text import columns, printable, wrap

if TYPE_CHECKING:
    from storbench.base.findings import Finding
    from storbench.results.result import Result
    from storbench.results.verdict import Verdict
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


def say(text: str, stderr: bool = True) -> None:
    """Part of a summary, so it is wrapped. An error is not, since a log keeps one line for it."""
    width = columns(sys.stderr if stderr else sys.stdout)
    for line in with_flags(text).split("\n"):
        indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
        click.echo("\n".join(wrap(line, width, indent)), err=stderr)


def actionable(found: "Finding") -> "Finding":
    """Without advice on options that this command does not have."""

    def applies(sentence: str) -> bool:
        names = {match["quoted"] or match["bare"] for match in _KEYWORD.finditer(sentence)}
        lacking = _workload_options() - _flags.keys()
        return names.isdisjoint(lacking)

    evidence, *advice = found.sentences
    return replace(found, message=" ".join([evidence, *filter(applies, advice)]))


@cache
def _workload_options() -> set[str]:
    from storbench.workloads.registry import KINDS

    return {name for kind in KINDS.values() for name in kind.workload.options()}


def status_of(verdict: "Verdict", strict: bool = False) -> int:
    if verdict.outcome == "invalid":
        return FAILED
    return BREACHED if verdict.stops(strict) else 0


def exit_status(subject: "Result | Sweep | Validation", limits: Sequence[str] = ()) -> int:
    """Of what a command measured and has shown, held to these limits and its own."""
    if subject.status == "interrupted":
        return complain(subject.reason, INTERRUPTED)
    verdict = subject.judge(*limits, is_gate=bool(limits))
    parts = list(verdict.with_parts())
    if verdict.outcome == "invalid":
        has_findings = any(part.result and part.summary for part in parts)
        can_accept = subject.status == "complete" and has_findings
        reason = verdict.summary or verdict.objections[0]
        if can_accept:
            say(f"storbench: {reason}; {_REMEDY}")
        else:
            complain(reason)
    elif verdict.stops() and (limits or not verdict.checks):
        say(str(verdict))
    elif limits:
        for part in parts:
            for doubt in part.doubts:
                say(f"storbench: {doubt}")
    return status_of(verdict)
