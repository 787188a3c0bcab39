"""What every command that runs a load shares: its flags and its output."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.inputs import check_reserved, reserve
from storbench.base.options import within
from storbench.base.outputs import check_distinct, check_writable, is_fifo_or_null, is_stdout
from storbench.base.progress import Watcher
from storbench.base.text import printable
from storbench.base.units import parse_duration
from storbench.cli.status import actionable, exit_status, with_flags
from storbench.cli.watching import watching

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
_WATCH_FLAGS = (
    click.option(
        "--status-interval",
        metavar="TIME",
        help="Print a line of figures this often. Default: every 10s if no terminal shows a bar.",
    ),
    click.option(
        "--live",
        metavar="FILE",
        type=output_name,
        help="Write the figures of each second, or each status interval, as a line of JSON.",
    ),
    click.option("--quiet", is_flag=True, help="Show no progress and no status lines."),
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
    *_WATCH_FLAGS,
)


@dataclass(frozen=True)
class RunFlags:
    require: tuple[str, ...] = ()
    save: str | None = None
    repeat: int = 1
    cluster: str | None = None
    status_interval: str | None = None
    live: str | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.save == self.live == "-":
            raise Refused("--save and --live can't both be standard output; give one a file")

    @property
    def status_period(self) -> float | None:
        if self.status_interval is None:
            return None
        try:
            return within(parse_duration, 0.1, 3600.0)(self.status_interval)
        except Refused as error:
            raise Refused(f"--status-interval: {error}") from None

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """The files to write, each with its flag."""
        live = None if self.live and is_fifo_or_null(self.live) else self.live
        named = (("--save", self.save), ("--live", live))
        return [(flag, path) for flag, path in named if path is not None and path != "-"]


def _adding(declared: Sequence[Callable[..., Any]]) -> Callable[..., Callable[..., int]]:
    """A decorator that adds these flags to a command, which gets them together as `flags`."""

    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(function)
        def command(**options: Any) -> int:
            names = [field.name for field in fields(RunFlags) if field.name in options]
            return function(flags=RunFlags(**{n: options.pop(n) for n in names}), **options)

        return functools.reduce(lambda inner, flag: flag(inner), reversed(declared), command)

    return decorate


run_flags = _adding(_FLAGS)
save_and_watch_flags = _adding((SAVE_FLAG, *_WATCH_FLAGS))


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
    from storbench.runner.driver import probe
    from storbench.workloads.plan import as_plan

    if not outputs:
        return
    click.get_current_context().with_resource(reserve(path for _, path in outputs))
    plan = as_plan(work)

    def check() -> None:
        check_reserved(plan.inputs)
        for _, path in outputs:
            check_writable(path)
        check_distinct(outputs)

    probe(next(iter(plan.jobs.values())), check)


def run_and_report(
    work: "Work",
    flags: RunFlags,
    report: Callable[["Result"], None] = show,
    is_dialect: bool = False,
    reports: Sequence[Watcher] = (),
) -> int:
    """Returns the exit status. `reports` get the result so far, in place of status lines."""
    from storbench.runner.run import run

    if flags.require:
        from storbench.runner.expected import check_limits

        check_limits(flags.require, work)
    reserve_outputs(flags.outputs, work)
    measure = functools.partial(run, work, repeat=flags.repeat, cluster=flags.cluster)
    result = measure_and_report(measure, flags, report, is_dialect, reports)
    is_unsaid = (is_dialect or flags.save == "-") and not flags.quiet  # by any table
    if result.verdict == "pass" and is_unsaid:
        for check in result.limits:
            click.echo(printable(str(check)), err=True)
        for code, why in result.unknown.items():
            click.echo(printable(with_flags(f"unknown whether {code}: {why}")), err=True)
    return exit_status(result, flags.require)


def holding_limits(subject: Any, limits: Sequence[str]) -> Any:
    """A limit that a result can't answer is refused later, once the result is saved and shown."""
    if subject.view == "result":
        with suppress(Refused):
            return subject.with_limits(*limits)
    return subject


def measure_and_report(
    measure: Callable[..., Any],
    flags: RunFlags,
    report: Callable[[Any], None] = show,
    is_dialect: bool = False,
    reports: Sequence[Watcher] = (),
) -> Any:
    """`measure` takes `progress`. What ends early is saved and reported like what is whole."""
    from storbench.stored import dumps

    save = flags.save

    def checkpoint(subject: Any) -> None:
        holding_limits(subject, flags.require).save(save)

    saves = checkpoint if save and save != "-" else None
    with watching(
        flags.status_period, flags.live, flags.quiet, is_dialect, saves, reports
    ) as shown:
        try:
            subject = measure(progress=shown)
        except (RunFailed, Interrupted) as error:
            subject = error.result
    subject = holding_limits(subject, flags.require)
    if subject.view == "result":
        subject = subject.reworded(actionable)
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
