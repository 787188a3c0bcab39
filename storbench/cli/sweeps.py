"""The commands that run one workload many times."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused
from storbench.base.options import choice, flag
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import RunFlags, measure_and_report, reserve_outputs, run_flags
from storbench.cli.status import BREACHED, FAILED, complain, exit_status
from storbench.workloads.registry import KINDS
from storbench.workloads.workload import Workload

if TYPE_CHECKING:
    from storbench.sweeps.sweep import Sweep


def for_each_kind(group: click.Group, body: Callable[..., int], *flags: Callable[..., Any]) -> None:
    """Adds `block` and `s3`, which call `body(kind, target, flags, **options)`."""
    for name, kind in KINDS.items():
        if not kind.target_metavar:
            continue

        def command(kind: type[Workload] = kind.workload, **options: Any) -> int:
            return body(kind, **options)

        function = workload_flags(kind.workload)(run_flags(command))
        for add_flag in reversed(flags):
            function = add_flag(function)
        count = -1 if kind.has_many_targets else 1
        target = click.argument("target", metavar=kind.target_metavar, nargs=count, required=True)
        group.command(name, help=group.help, short_help=kind.target_help)(target(function))


def explore_and_report(explore: Callable[..., "Sweep"], work: Workload, flags: RunFlags) -> "Sweep":
    reserve_outputs(flags.outputs, work)
    measure = partial(explore, repeat=flags.repeat, cluster=flags.cluster)
    sweep: Sweep = measure_and_report(measure, flags)
    return sweep


@click.group()
def sweep_command() -> None:
    """Run a workload over several values of its options.

    Give the values with commas between them, as in --queue-depth 1,4,16,64. Weights, as in
    4k=70,64k=30, are still one mix. --require holds for every run, or for the --best one.
    """


def _sweep(
    kind: type[Workload],
    target: object,
    flags: RunFlags,
    both: tuple[str, ...],
    best: str | None,
    where: tuple[str, ...],
    **options: Any,
) -> int:
    from storbench.results.metrics import parse_metric
    from storbench.runner.expected import check_limits, check_metrics
    from storbench.sweeps.run import sweep, swept_work

    metric = best or ("iops" if where else None)
    fixed = given(options)
    swept: dict[str, Any] = _switches(kind, both) | _lists(kind, fixed)
    if not swept:
        raise Refused("nothing to sweep; give an option several values, as in --threads 1,2,4")
    firsts = {name: values[0] for name, values in swept.items()}
    workload = kind(target, **fixed | firsts)  # type: ignore[call-arg]
    works = swept_work(workload, swept)
    if metric:
        check_metrics([parse_metric(metric)], *works)
        check_limits([*where, *flags.require], *works)
    else:
        for work in works:
            check_limits(flags.require, work)
    done = explore_and_report(partial(sweep, workload, **swept), workload, flags)
    if metric and done.status == "complete":
        return _compare_best(done, metric, where, flags)
    return exit_status(done, flags.require)


def _switches(kind: type[Workload], names: tuple[str, ...]) -> dict[str, list[Any]]:
    known = [name for name, one in kind.options().items() if one.parse is flag and one.identity]
    try:
        return {choice(*known)(name.replace("-", "_")): [True, False] for name in names}
    except Refused as error:
        raise Refused(f"--both: {error}") from None


def _lists(kind: type[Workload], options: dict[str, Any]) -> dict[str, list[Any]]:
    """Where and as whom to run is never split: several endpoints still share one load."""
    return {
        name: [part.strip() for part in value.split(",")]
        for name, value in options.items()
        if isinstance(value, str)
        and "," in value
        and "=" not in value
        and kind.options()[name].identity
    }


def _compare_best(sweep: "Sweep", metric: str, where: tuple[str, ...], flags: RunFlags) -> int:
    from storbench.views.sweep import reading

    try:
        best = sweep.best(metric, where)
    except AssertionError as none:
        believable = any(not run.objections() for run in sweep)
        return complain(str(none).partition("\n")[0], BREACHED if believable else FAILED)
    point = next(point for point in sweep.points if point.result is best)
    click.echo(f"Best {metric} at {point.label}: {reading(best)}.", err=flags.save == "-")
    return exit_status(best, flags.require)


for_each_kind(
    sweep_command,
    _sweep,
    click.option(
        "--both",
        metavar="SWITCH",
        multiple=True,
        help="Run with this switch both on and off, such as direct.",
    ),
    click.option(
        "--best",
        metavar="METRIC",
        help="Report the valid run that is best in this metric, such as iops.",
    ),
    click.option(
        "--where", metavar="EXPR", multiple=True, help="A limit that the best run must meet."
    ),
)


@click.group()
def find_limit_command() -> None:
    """Find the highest rate that meets a limit, such as --limit 'p99 <= 2ms'.

    Each trial is open-loop and lasts --duration; --max-rate bounds the search. --require holds for
    the run that confirms the answer.
    """


def _find_limit(
    kind: type[Workload],
    target: object,
    flags: RunFlags,
    limit: tuple[str, ...],
    precision: str,
    **options: Any,
) -> int:
    from storbench.runner.expected import check_limits
    from storbench.sweeps.find_limit import find_limit

    fixed = given(options)
    if "rate" in fixed:
        raise Refused("the search sets the rate; leave --rate out, or bound it with --max-rate")
    if "arrivals" in fixed and "max_rate" not in fixed:
        fixed["rate"] = 1  # arrivals need one, and each trial has its own
    workload = kind(target, **fixed)  # type: ignore[call-arg]
    check_limits(flags.require, workload.replace(rate=1, max_rate=None))
    search = explore_and_report(
        partial(find_limit, workload, *limit, precision=precision), workload, flags
    )
    return exit_status(search, flags.require)


for_each_kind(
    find_limit_command,
    _find_limit,
    click.option(
        "--limit",
        metavar="EXPR",
        multiple=True,
        required=True,
        help="An upper limit on latency or errors, such as 'p99 <= 2ms'.",
    ),
    click.option(
        "--precision",
        metavar="SHARE",
        default="5%",
        help="Stop when the answer is known to within this share. Default: 5%.",
    ),
)
