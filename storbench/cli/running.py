"""What every command that runs a load shares: its flags, its output and its exit status."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from storbench.cli import BREACHED, FAILED, INTERRUPTED, complain
from storbench.errors import GateWarning, Interrupted, RunFailed
from storbench.inputs import check_reserved, reserve
from storbench.saving import check_distinct, check_writable, is_stdout

if TYPE_CHECKING:
    from storbench.plan import Work
    from storbench.results.result import Result


def output_name(given: str) -> str:
    """Standard output is `-`, whatever it was called."""
    return "-" if is_stdout(given) else given


SAVE_FLAG = click.option(
    "--save",
    metavar="FILE",
    type=output_name,
    help="Write the result as JSON; - is standard output.",
)
_FLAGS = (
    click.option(
        "--require", metavar="EXPR", multiple=True, help="Fail unless, say, 'p99 <= 10ms' holds."
    ),
    SAVE_FLAG,
    click.option("--repeat", metavar="N", default=1, help="Run N times, and pool the runs."),
    click.option("--cluster", metavar="ADDRESS", help="Run on all of a Dask scheduler's workers."),
)


@dataclass(frozen=True)
class RunFlags:
    require: tuple[str, ...] = ()
    save: str | None = None
    repeat: int = 1
    cluster: str | None = None

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """The files to write, each with its flag."""
        return [] if self.save is None or self.save == "-" else [("--save", self.save)]


def run_flags(function: Callable[..., int]) -> Callable[..., int]:
    """Adds the common flags to a command, which gets them together as `flags`."""

    @functools.wraps(function)
    def command(**options: Any) -> int:
        flags = RunFlags(**{field.name: options.pop(field.name) for field in fields(RunFlags)})
        return function(flags=flags, **options)

    return functools.reduce(lambda inner, add_flag: add_flag(inner), reversed(_FLAGS), command)


def print_summary(result: "Result") -> None:
    from storbench.views.terminal import console, summary

    console().print(summary(result))


def reserve_outputs(outputs: Sequence[tuple[str, str]], work: "Work") -> None:
    """Refuse outputs that can't be written, or that the work uses at any time in this command."""
    from storbench.plan import as_plan
    from storbench.site import look

    if not outputs:
        return
    click.get_current_context().with_resource(reserve(path for _, path in outputs))
    plan = as_plan(work)

    def check() -> None:
        check_reserved(plan.describe())
        for _, path in outputs:
            check_writable(path)
        check_distinct(outputs)

    look(next(iter(plan.jobs.values())), check)


def run_and_report(
    work: "Work",
    flags: RunFlags,
    report: Callable[["Result"], None] = print_summary,
    progress: bool = True,
) -> int:
    """Returns the exit status. A partial result is saved and reported like a whole one."""
    from storbench.results.file import dumps
    from storbench.runner import run

    if flags.require:
        from storbench.gates.expected import check_limits

        check_limits(flags.require, work)
    reserve_outputs(flags.outputs, work)
    try:
        result = run(work, repeat=flags.repeat, cluster=flags.cluster, progress=progress)
    except (RunFailed, Interrupted) as error:
        result = error.result
    if flags.save == "-":
        click.echo(dumps(result), nl=False)
    else:
        try:
            if flags.save:
                result.save(flags.save)
        finally:
            if result.timeline.series or result.status == "complete":
                report(result)
    return verdict(result, flags.require)


def verdict(result: "Result", limits: tuple[str, ...]) -> int:
    """The exit status, with the reason for a bad one on standard error."""
    if not result.valid:
        codes = ", ".join(dict.fromkeys(finding.code for finding in result.invalidating()))
        reason = result.reason or f"the run is invalid ({codes}); mend the cause, or --accept it"
        return complain(reason, INTERRUPTED if result.status == "interrupted" else FAILED)
    return gate(lambda: result.require(*limits)) if limits else 0


def gate(require: Callable[[], object]) -> int:
    """The exit status, with any breach or doubt on standard error."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=GateWarning) as doubts:
            require()
    except AssertionError as breach:
        click.echo(breach, err=True)
        return BREACHED
    for doubt in doubts:
        complain(str(doubt.message))
    return 0
