from functools import partial
from typing import Any

import click

from storbench.cli.exploring import explore_and_report, for_each_kind, sweep_verdict
from storbench.cli.flags import given
from storbench.cli.running import RunFlags
from storbench.errors import Refused
from storbench.workload import Workload


@click.group()
def command() -> None:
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
    from storbench.explore.limit import find_limit
    from storbench.gates.expected import check_limits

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
    return sweep_verdict(search, flags.require)


for_each_kind(
    command,
    _find_limit,
    click.option(
        "--limit",
        metavar="EXPR",
        multiple=True,
        required=True,
        help="A ceiling on latency or errors, such as 'p99 <= 2ms'.",
    ),
    click.option(
        "--precision", metavar="SHARE", default="5%", help="How closely to search. Default: 5%."
    ),
)
