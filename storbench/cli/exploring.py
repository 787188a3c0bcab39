"""What `sweep` and `find-limit` share: a subcommand for each kind of storage, and their ending."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from storbench.block.workload import Block
from storbench.cli import BREACHED, FAILED, INTERRUPTED, complain
from storbench.cli.flags import workload_flags
from storbench.cli.running import RunFlags, reserve_outputs, run_flags, verdict
from storbench.errors import Interrupted, RunFailed
from storbench.s3.workload import S3
from storbench.workload import Workload

if TYPE_CHECKING:
    from storbench.explore.series import Sweep

# Each kind of workload, its argument, how many of that it takes, and its line in --help.
_KINDS: tuple[tuple[type[Workload], str, int, str], ...] = (
    (Block, "PATH", -1, "On a file, a folder or a block device."),
    (S3, "URL", 1, "On an S3 store: s3://BUCKET or s3://BUCKET/PREFIX."),
)


def for_each_kind(group: click.Group, body: Callable[..., int], *flags: Callable[..., Any]) -> None:
    """Adds `block` and `s3`, which call `body(kind, target, flags, **options)`."""
    for kind, metavar, count, line in _KINDS:

        def command(kind: type[Workload] = kind, **options: Any) -> int:
            return body(kind, **options)

        function = workload_flags(kind)(run_flags(command))
        for add_flag in reversed(flags):
            function = add_flag(function)
        function = click.argument("target", metavar=metavar, nargs=count, required=True)(function)
        group.command(kind.kind, help=group.help, short_help=line)(function)


def explore_and_report(explore: Callable[..., "Sweep"], work: Workload, flags: RunFlags) -> "Sweep":
    """A partial sweep is saved and shown like a whole one."""
    from storbench.explore.file import dumps

    reserve_outputs(flags.outputs, work)
    try:
        sweep = explore(repeat=flags.repeat, cluster=flags.cluster, progress=True)
    except (RunFailed, Interrupted) as error:
        sweep = cast("Sweep", error.result)
    if flags.save == "-":
        click.echo(dumps(sweep), nl=False)
        return sweep
    try:
        if flags.save:
            sweep.save(flags.save)
    finally:
        if sweep.points:
            print_sweep(sweep)
    return sweep


def print_sweep(sweep: "Sweep") -> None:
    from storbench.views.sweeps import sweep_summary
    from storbench.views.terminal import console

    console().print(sweep_summary(sweep))


def sweep_verdict(sweep: "Sweep", limits: Sequence[str]) -> int:
    """The exit status. Limits are on every run of a sweep, and on the answer of a search."""
    from storbench.explore.search import LimitSearch

    if sweep.status != "complete":
        return complain(sweep.reason, INTERRUPTED if sweep.status == "interrupted" else FAILED)
    if isinstance(sweep, LimitSearch):
        if sweep.result:
            return verdict(sweep.result, tuple(limits))
        return complain(sweep.conclusion, BREACHED if sweep.trials else FAILED)
    if invalid := sum(not run.valid for run in sweep):
        remedy = "mend the cause, or --accept it"
        return complain(f"{invalid} of {len(sweep)} runs are invalid; {remedy}", FAILED)
    try:
        if limits:
            sweep.require(*limits)
    except AssertionError as breach:
        click.echo(breach, err=True)
        return BREACHED
    return 0
