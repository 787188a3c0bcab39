"""What every command that runs a load shares: its flags and its output."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.outputs import check_distinct, check_writable, is_stdout
from storbench.base.text import printable
from storbench.cli.status import exit_status, with_flags

if TYPE_CHECKING:
    from storbench.results.display import Displayed
    from storbench.results.result import Result
    from storbench.workloads.plan import Work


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
        "--require",
        metavar="EXPR",
        multiple=True,
        help="Fail unless this limit holds, such as 'p99 <= 10ms'.",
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


def show(subject: "Displayed", stderr: bool = False) -> None:
    from storbench.views.display import document_of
    from storbench.views.document import Notice
    from storbench.views.terminal import print_document

    document = [
        block._replace(message=with_flags(block.message)) if isinstance(block, Notice) else block
        for block in document_of(subject)
    ]
    print_document(document, stderr)


def reserve_outputs(outputs: Sequence[tuple[str, str]], work: "Work") -> None:
    """Refuse outputs that can't be written, or that the work uses at any time in this command."""
    from storbench.results.inputs import check_reserved, reserve
    from storbench.runner.driver import probe
    from storbench.workloads.plan import as_plan

    if not outputs:
        return
    click.get_current_context().with_resource(reserve(path for _, path in outputs))
    plan = as_plan(work)

    def check() -> None:
        check_reserved(plan.describe())
        for _, path in outputs:
            check_writable(path)
        check_distinct(outputs)

    probe(next(iter(plan.jobs.values())), check)


def run_and_report(
    work: "Work",
    flags: RunFlags,
    report: Callable[["Result"], None] = show,
    progress: bool = True,
    is_dialect: bool = False,
) -> int:
    """Returns the exit status."""
    from storbench.runner.run import run

    if flags.require:
        from storbench.runner.expected import check_limits

        check_limits(flags.require, work)
    reserve_outputs(flags.outputs, work)
    measure = functools.partial(run, work, repeat=flags.repeat, cluster=flags.cluster)
    result = measure_and_report(
        lambda: measure(progress=progress), flags.save, report, flags.require
    )
    if result.verdict == "pass" and (is_dialect or flags.save == "-"):  # no table has said so
        for check in result.limits:
            click.echo(printable(str(check)), err=True)
    return exit_status(result, flags.require)


def holding_limits(subject: Any, limits: Sequence[str]) -> Any:
    """A limit that a result can't answer is refused later, once the result is saved and shown."""
    with suppress(Refused):
        return subject.with_limits(*limits) if subject.view == "result" else subject
    return subject


def measure_and_report(
    measure: Callable[[], Any],
    save: str | None,
    report: Callable[[Any], None] = show,
    limits: Sequence[str] = (),
) -> Any:
    """A partial result, sweep or validation is saved and reported like a whole one."""
    from storbench.stored import dumps

    try:
        subject = measure()
    except (RunFailed, Interrupted) as error:
        subject = error.result
    subject = holding_limits(subject, limits)
    if save == "-":
        click.echo(dumps(subject), nl=False)
        return subject
    try:
        if save:
            subject.save(save)
    finally:
        if not subject.is_empty:
            report(subject)
    return subject
