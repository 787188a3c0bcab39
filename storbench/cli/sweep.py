from functools import partial
from typing import TYPE_CHECKING, Any

import click

from storbench.cli import BREACHED, FAILED, complain
from storbench.cli.exploring import explore_and_report, for_each_kind, sweep_verdict
from storbench.cli.flags import given
from storbench.cli.running import RunFlags, verdict
from storbench.errors import Refused
from storbench.options import choice, flag
from storbench.workload import Workload

if TYPE_CHECKING:
    from storbench.explore.series import Sweep


@click.group()
def command() -> None:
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
    from storbench.explore.sweep import sweep, swept_work
    from storbench.gates.expected import check_limits, check_metrics
    from storbench.gates.metrics import parse_metric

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
        return _judge_best(done, metric, where, flags)
    return sweep_verdict(done, flags.require)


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


def _judge_best(sweep: "Sweep", metric: str, where: tuple[str, ...], flags: RunFlags) -> int:
    from storbench.views.sweeps import reading

    try:
        best = sweep.best(metric, where)
    except AssertionError as none:
        believable = any(not run.objections() for run in sweep)
        return complain(str(none).partition("\n")[0], BREACHED if believable else FAILED)
    point = next(point for point in sweep.points if point.result is best)
    click.echo(f"Best {metric} at {point.label}: {reading(best)}.", err=flags.save == "-")
    return verdict(best, flags.require)


for_each_kind(
    command,
    _sweep,
    click.option(
        "--both", metavar="SWITCH", multiple=True, help="Run with, say, direct on and off."
    ),
    click.option("--best", metavar="METRIC", help="Name the valid run with the best iops, say."),
    click.option("--where", metavar="EXPR", multiple=True, help="A limit that the best must meet."),
)
