"""The commands that run one workload many times."""

from collections.abc import Callable
from functools import partial
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused, refusals_about
from storbench.base.options import choice
from storbench.cli.command import Command, Commands, flag, path_argument, usual_metrics
from storbench.cli.flags import RunFlags, given, run_flags, workload_flags
from storbench.cli.running import keep_to_unit_of, measure_and_report, reserve_outputs
from storbench.cli.status import BREACHED, FAILED, complain, exit_status, say
from storbench.workloads.registry import KINDS
from storbench.workloads.workload import Workload

if TYPE_CHECKING:
    from storbench.sweeps.sweep import Sweep


def for_each_kind(
    group: Commands,
    body: Callable[..., int],
    examples: dict[str, str],
    *flags: Callable[..., Any],
    sets_rate: bool = False,
) -> None:
    """Adds `block`, `files` and `s3`, which call `body(kind, target, flags, **options)`."""
    for name, own_examples in examples.items():
        kind = KINDS[name]

        def command(kind: type[Workload] = kind.workload, **options: Any) -> int:
            return body(kind, **options)

        function = workload_flags(kind.workload)(run_flags(command))
        for add_flag in reversed(flags):
            function = add_flag(function)
        argument = click.argument if kind.target_metavar == "URL" else path_argument
        count = -1 if kind.has_many_targets else 1
        target = argument("target", metavar=kind.target_metavar, nargs=count, required=True)
        text = f"{group.help}\n\nExamples:\n{cleandoc(own_examples)}"
        declare = click.command(name, cls=Command, help=text, short_help=kind.target_help)
        subcommand = declare(target(function))
        group.add_command(subcommand)
        if sets_rate:
            _offer_max_rate(subcommand)


def _offer_max_rate(command: Command) -> None:
    """In place of --rate, which is taken only to be refused with its reason."""
    flags = {each.name: each for each in command.flags}
    flags["rate"].hidden = True
    flags["max_rate"].common = True


def explore_and_report(explore: Callable[..., "Sweep"], work: Workload, flags: RunFlags) -> "Sweep":
    reserve_outputs(flags.outputs, work)
    measure = partial(explore, repeat=flags.repeat, cluster=flags.cluster)
    sweep: Sweep = measure_and_report(measure, flags)
    return sweep


@click.group(cls=Commands)
def sweep_command() -> None:
    """Run a workload over several values of its options.

    Give the values with commas between them, as in --threads 1,4,16. Weights, as in
    4k=70,64k=30, are still one mix. --require holds for every run, or for the --best one.

    Examples:
    storbench sweep block /mnt/data --queue-depth 1,4,16,64
    storbench sweep s3 s3://my-bucket --concurrency 1,8,64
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
    from storbench.runner.driver import check_limits, check_metrics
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
    keep_to_unit_of(where)
    done = explore_and_report(partial(sweep, workload, **swept), workload, flags)
    if metric and done.status == "complete":
        return _compare_best(done, metric, where, flags)
    return exit_status(done, flags.require)


def _switch_names(kind: type[Workload]) -> list[str]:
    return [name for name, option in kind.options().items() if option.is_switch and option.identity]


def _switches(kind: type[Workload], names: tuple[str, ...]) -> dict[str, list[Any]]:
    parse = choice(*_switch_names(kind))
    with refusals_about("--both"):
        return {parse(name.replace("-", "_")): [True, False] for name in names}


def _all_switches() -> list[str]:
    names = {name for kind in KINDS.values() for name in _switch_names(kind.workload)}
    return sorted(name.replace("_", "-") for name in names)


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
    say(f"Best {metric} at {point.label}: {reading(best)}.", stderr=flags.save == "-")
    return exit_status(best, flags.require)


for_each_kind(
    sweep_command,
    _sweep,
    {
        "block": """
            storbench sweep block /mnt/data --queue-depth 1,4,16,64
            storbench sweep block /mnt/data --block-size 4k,64k,1M --best throughput""",
        "files": """
            storbench sweep files /mnt/data --op create --threads 1,4,16
            storbench sweep files /mnt/data --file-size 4k,1M --both direct""",
        "s3": """
            storbench sweep s3 s3://my-bucket --concurrency 1,8,64
            storbench sweep s3 s3://my-bucket --op get,put --object-size 4k,1M""",
    },
    flag(
        "--both",
        metavar="SWITCH",
        choices=_all_switches,
        multiple=True,
        help="Run with this switch both on and off, such as direct or verify.",
    ),
    flag(
        "--best",
        metavar="METRIC",
        choices=usual_metrics,
        help="Report the valid run that is best in this metric, such as iops.",
    ),
    flag("--where", metavar="EXPR", multiple=True, help="A limit that the best run must meet."),
)


@click.group(cls=Commands)
def find_limit_command() -> None:
    """Find the highest rate that meets a limit, such as --limit 'p99 <= 2ms'.

    Each trial is open-loop and lasts --duration; --max-rate bounds the search. --require holds for
    the run that confirms the answer.

    Examples:
    storbench find-limit block /mnt/data --limit 'p99 <= 2ms'
    storbench find-limit s3 s3://my-bucket --limit 'p99 <= 50ms'
    """


def _find_limit(
    kind: type[Workload],
    target: object,
    flags: RunFlags,
    limit: tuple[str, ...],
    precision: str,
    **options: Any,
) -> int:
    from storbench.runner.driver import check_limits
    from storbench.sweeps.run import find_limit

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
    {
        "block": """
            storbench find-limit block /mnt/data --limit 'p99 <= 2ms'
            storbench find-limit block /mnt/data --limit 'mean <= 1ms' --max-rate 50k""",
        "files": """
            storbench find-limit files /mnt/data --limit 'p99 <= 5ms' --threads 16
            storbench find-limit files /mnt/data --limit 'mean <= 1ms' --op stat""",
        "s3": """
            storbench find-limit s3 s3://my-bucket --limit 'p99 <= 50ms'
            storbench find-limit s3 s3://my-bucket --limit 'mean <= 20ms' --op put""",
    },
    flag(
        "--limit",
        metavar="EXPR",
        multiple=True,
        required=True,
        help="An upper limit on latency or errors, such as 'p99 <= 2ms'.",
    ),
    flag(
        "--precision",
        metavar="SHARE",
        default="5%",
        help="Stop when the answer is known to within this share. Default: 5%.",
    ),
    sets_rate=True,
)
