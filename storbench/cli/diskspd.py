import os
from functools import partial
from typing import TYPE_CHECKING

import click

from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.base.units import format_size
from storbench.cli.flags import RunFlags, block_dialect
from storbench.cli.running import run_and_report
from storbench.dialects.diskspd.command import DiskSpdCommand, parse
from storbench.dialects.diskspd.jobs import to_plan
from storbench.local.target import probe_path
from storbench.runner.timeouts import probe_with_timeout
from storbench.workloads.plan import Plan

if TYPE_CHECKING:
    from storbench.results.result import Result


@block_dialect("SWITCH... TARGET...")
def command(
    words: tuple[str, ...], destroy_data: bool | None, accept: tuple[str, ...], flags: RunFlags
) -> int:
    """Run a DiskSpd command. Only a Windows path needs changing.

    \b
    -c SIZE       Create the file at this size.
    -b SIZE       The block size. Default: 64K.
    -d N          Seconds to measure. Default: 10.
    -W N, -C N    Seconds of warm-up and cool-down. Default: 5 and 0.
    -t N, -F N    Threads per target, or in total. Default: -t1.
    -o N, -O N    Queue depth per target, or per thread. Default: -o2.
    -r            Random offsets.
    -s, -si       Sequential offsets: per thread, or shared by all.
    -w N          The percentage of writes. Default: 0.
    -g N, -g Ni   Limit the rate, in bytes per millisecond or in IOPS.
    -Su, -Sw, -Sh Bypass the page cache, write through, or both.
    -L, -D        Report latency, and the deviation of IOPS.
    -Rxml         Report as XML.

    A value joins its switch, as in -b4K. docs/diskspd.md has every switch.

    Examples:
    storbench diskspd -c100G -b4K -r -o64 -t8 -d120 -Sh -L /mnt/data/test.dat
    storbench diskspd -c1G -b1M -w100 -d30 -Sh -Rxml /mnt/data/test.dat
    """
    parsed = parse(["diskspd", *words])
    if "help" in parsed:
        click.echo(click.get_current_context().get_help())
        return 0
    plan = probe_with_timeout(partial(to_plan, parsed)).replace(
        destroy_data=bool(destroy_data), accept=accept
    )
    only_shown = parsed.text("report").startswith("p")
    if (only_shown or not parsed.duration) and flags != RunFlags():
        raise Refused("-d0 and -Rp measure nothing; leave out --require, --save and the like")
    if only_shown:
        return _show(parsed, plan)
    if not parsed.duration:
        return _create(parsed, plan)
    if not ("create" in parsed or flags.cluster):
        probe_with_timeout(partial(_check_present, parsed.targets))
    return run_and_report(plan, flags, partial(_report, parsed), is_dialect=True)


def _check_present(targets: list[str]) -> None:
    for target in targets:
        if not os.path.exists(target):
            raise Refused(f"{target} does not exist; check the path, or create it with -c, as -c1G")


def _show(parsed: DiskSpdCommand, plan: Plan) -> int:
    from storbench.dialects.diskspd.report import text_profile, xml_profile

    profile = xml_profile if parsed.text("report").endswith("xml") else text_profile
    click.echo(profile(parsed, {name: job.describe() for name, job in plan.jobs.items()}))
    return 0


def _create(parsed: DiskSpdCommand, plan: Plan) -> int:
    from storbench.runner.run import prepare

    for target in parsed.targets:
        kind, _ = probe_with_timeout(partial(probe_path, target))
        if kind in ("directory", "device"):
            raise Refused(f"{target} is a {kind}; name the file that -d0 should create")
    with prepare(plan, progress=True):
        for target in parsed.targets:
            click.echo(f"{printable(target)} holds {format_size(parsed.size('create'))} of data")
    return 0


def _report(parsed: DiskSpdCommand, result: "Result") -> None:
    from storbench.dialects.diskspd.report import text_report, xml_report

    report = xml_report if parsed.text("report") == "xml" else text_report
    click.echo(report(parsed, result))
