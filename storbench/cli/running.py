"""What every command that runs a load shares: measuring, saving and reporting."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.inputs import check_reserved, reserve
from storbench.base.outputs import check_distinct, check_writable
from storbench.base.progress import Callback
from storbench.base.units import throughput_in, throughput_unit_of
from storbench.cli.flags import RunFlags
from storbench.cli.status import actionable, exit_status, say, with_flags
from storbench.cli.watching import watching

if TYPE_CHECKING:
    from storbench.results.display import Displayed
    from storbench.results.result import Result
    from storbench.workloads.plan import Work


def show(subject: "Displayed", stderr: bool = False) -> None:
    from storbench.views.display import document_of
    from storbench.views.document import Notice
    from storbench.views.terminal import print_document

    document = [
        block._replace(message=with_flags(block.message)) if isinstance(block, Notice) else block
        for block in document_of(subject)
    ]
    print_document(document, stderr)


def keep_to_unit_of(figures: Sequence[str]) -> None:
    """For the rest of the command, throughput is in the unit of these limits or promises."""
    click.get_current_context().with_resource(throughput_in(throughput_unit_of(figures)))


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
    reports: Sequence[Callback] = (),
) -> int:
    """Returns the exit status. `reports` get the result so far, in place of status lines."""
    from storbench.runner.run import run

    if flags.require:
        from storbench.runner.driver import check_limits

        check_limits(flags.require, work)
    reserve_outputs(flags.outputs, work)
    measure = functools.partial(run, work, repeat=flags.repeat, cluster=flags.cluster)
    result = measure_and_report(measure, flags, report, is_dialect, reports)
    has_own_table = not is_dialect and flags.save != "-"  # which shows the limits
    if result.verdict == "pass" and not has_own_table and not flags.quiet:
        from storbench.results.verdict import Verdict

        for check in result.limits:
            say(str(check))
        for code, why in result.unknown.items():
            say(f"{Verdict.unknown_whether(code)}: {why}")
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
    reports: Sequence[Callback] = (),
) -> Any:
    """`measure` takes `progress`. What ends early is saved and reported like what is whole."""
    keep_to_unit_of(flags.require)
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
    # Each output is attempted, even if an earlier one can't be written.
    with ExitStack() as later:
        if flags.page and not subject.is_empty:
            later.callback(_write_page, subject, flags.page)
        if save == "-":
            from storbench.stored import dumps

            click.echo(dumps(subject), nl=False)
            return subject
        if not subject.is_empty:
            later.callback(report, subject)
        if save:
            subject.save(save)
    return subject


def _write_page(subject: Any, page: str) -> None:
    from storbench.views.report import report, report_validation

    write = report_validation if subject.view == "validation" else report
    write(subject, page)
