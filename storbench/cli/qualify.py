"""The commands that judge a volume, a store or a client's set-up as a whole."""

import os
import shlex
from collections.abc import Callable
from typing import Any

import click

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.options import Group
from storbench.base.progress import Progress
from storbench.base.text import printable
from storbench.base.units import plural
from storbench.cli.command import Command, F, flag, path_argument
from storbench.cli.flags import RunFlags, given, output_flags, workload_flags
from storbench.cli.running import keep_to_unit_of, measure_and_report, reserve_outputs, show
from storbench.cli.status import FAILED, INTERRUPTED, complain, exit_status, say, status_of
from storbench.validation import OPTIONS
from storbench.workloads.block import Block
from storbench.workloads.s3 import ACCESS_OPTIONS, S3


def _suite_names() -> list[str]:
    from storbench.qualification.suite import shipped_suites

    return shipped_suites()


def _check_flag(name: str, metavar: str, text: str, multiple: bool = False) -> Callable[[F], F]:
    return flag(name, metavar=metavar, group=Group.CHECKS, help=text, multiple=multiple)


@click.command(cls=Command)
@path_argument("target", required=False)
@flag(
    "--suite",
    "suites",
    metavar="NAME|FILE",
    multiple=True,
    choices=_suite_names,
    help="A suite to run. Default: volume for a path, store for a bucket.",
)
@flag("--list", "lists", is_flag=True, help="Describe the suites, and run nothing.")
@flag(
    "--script",
    metavar="fio|diskspd",
    choices=lambda: ("fio", "diskspd"),
    help="Print the suites as a script for that tool.",
)
@flag("--from", "from_", metavar="DIR", help="Judge the reports that such a script left.")
@_check_flag("--iops", "N", "The promised operations per second.")
@_check_flag("--read-iops", "N", "The same, for reads alone.")
@_check_flag("--write-iops", "N", "The same, for writes alone.")
@_check_flag("--throughput", "RATE", "The promised throughput, such as 200MB/s.")
@_check_flag("--read-throughput", "RATE", "The same, for reads alone.")
@_check_flag("--write-throughput", "RATE", "The same, for writes alone.")
@_check_flag(
    "--latency", "TIME", "The promised mean of reads at depth 1, or an application's limit."
)
@_check_flag("--load", "N", "The units of an application's load that must be carried.")
@_check_flag("--tolerance", "SHARE", "How far short of a promise still passes. Default: 5%.")
@_check_flag("--require", "EXPR", "A limit, such as 'read-latency.p99 < 5ms'.", multiple=True)
@_check_flag("--sustain", "TIME", "Run one job this long, to outlast a burst.")
@flag(
    "--size",
    metavar="SIZE",
    group=Group.LOAD,
    help="How much of the volume to use. Default: the suite's, or 8G; all of a file or device. "
    "For a store, the size of the dataset.",
)
@flag(
    "--duration",
    metavar="TIME",
    group=Group.LOAD,
    help="How long to measure each job. Default: the suite's.",
)
@flag(
    "--cluster",
    metavar="ADDRESS",
    group=Group.LOAD,
    common=False,
    help="Run a training suite or checkpoint on all of a Dask scheduler's workers.",
)
@workload_flags(Block, only={"destroy_data", "accept"})
@workload_flags(S3, only=ACCESS_OPTIONS)
@flag("--title", metavar="TEXT", group=Group.OUTPUT, help="What to call the storage.")
@output_flags
def qualify_command(
    target: str | None,
    flags: RunFlags,
    lists: bool,
    script: str | None,
    from_: str | None,
    **options: Any,
) -> int:
    """Say whether a volume or a store meets its promise and its workloads' published limits.

    TARGET is a directory on the volume, a file, a device or s3://BUCKET. A directory gets scratch
    files, removed afterwards. A device is only read, unless you give --destroy-data.

    Examples:
    storbench qualify /mnt/data --iops 5000 --throughput 200MB/s
    storbench qualify /mnt/data --suite postgres --load 500 --report postgres.html
    storbench qualify s3://my-bucket --size 1G
    """
    from storbench.qualification.run import Qualification

    if lists:
        return _list_suites()
    keep_to_unit_of([options[name] or "" for name in options if name.endswith("throughput")])
    options = {"require": flags.require, "cluster": flags.cluster, **given(options)}
    if from_ is not None:
        from storbench.qualifying import qualify

        result = qualify(target, script=script, from_=from_, **options)
        reserve_outputs(flags.outputs, Block(from_))
        return _judge(lambda progress: result, flags)
    if target is None:
        raise click.UsageError("Missing argument 'TARGET'.")
    if script is not None:
        return _print_script(target, script, flags, options)
    qualification = Qualification(target, **options)
    reserve_outputs(flags.outputs, qualification.plan)
    jobs, minutes = plural(qualification.job_count, "job"), round(qualification.seconds / 60)
    length = f"about {plural(minutes, 'minute')}" if minutes else "under a minute"
    if not flags.quiet:
        search = " and a search for the capacity" if qualification.finds_capacity else ""
        say(f"Running {jobs}{search}. That takes {length}, plus the time to write their data.")
    return _judge(qualification.run, flags)


def _judge(measure: Callable[..., Any], flags: RunFlags) -> int:
    result = measure_and_report(measure, flags)
    if flags.save == "-":
        show(result, stderr=True)
    return exit_status(result)


def _print_script(directory: str, tool: str, flags: RunFlags, options: dict[str, Any]) -> int:
    from storbench.qualifying import ScriptedQualification

    if flags.save or flags.page or flags.live:
        raise Refused("--script measures nothing; give --save or --report later, with --from")
    qualification = ScriptedQualification(directory, **options)
    click.echo(os.fsencode(qualification.script(tool)), nl=False)
    for note in qualification.notes_on_left_out():
        say(note)
    return 0


def _list_suites() -> int:
    from storbench.qualification.suite import load_suite, shipped_suites

    for suite in map(load_suite, shipped_suites()):
        limits = [f"{name}.{text}" for name, job in suite.jobs.items() for text in job.limits]
        facts = {"Jobs": ", ".join(suite.jobs), "Limits": ", ".join(limits)}
        facts |= {"Load": suite.unit, "Source": suite.source}
        say(f"{suite.name}: {suite.description}", stderr=False)
        for label, text in facts.items():
            if text:
                say(f"    {label}: {text}", stderr=False)
    return 0


@click.command(cls=Command)
@path_argument("path")
def inspect_command(path: str) -> int:
    """Describe the storage under PATH, and check an Azure Elastic SAN client's set-up.

    It runs no load, changes nothing and needs no root. Each difference from Microsoft's advice is
    listed with its fix, and gives exit status 1.

    Examples:
    storbench inspect /mnt/data
    storbench inspect /mnt/data/testfile
    """
    from storbench.qualification.inspection import inspect
    from storbench.results.verdict import Verdict

    inspection = inspect(path)
    show(inspection)
    return status_of(Verdict(failures=tuple(each.name for each in inspection.differences)))


@click.command(cls=Command)
@path_argument("path")
@flag("--duration", metavar="TIME", required=True, help="How long to watch, such as 1h or 7d.")
@flag("-o", "--output", metavar="FILE", required=True, help="The suite to write, a new TOML file.")
def record_command(path: str, duration: str, output: str) -> int:
    """Watch the device under PATH while an application runs, and write its load as a suite.

    One unit of the suite's load is the busiest sustained period, and `qualify` holds another volume
    to it. Recording needs no root and adds no I/O: it reads the kernel's counters once a second,
    and writes the suite at the end. Ctrl-C keeps what was recorded.

    Examples:
    storbench record /var/lib/postgresql --duration 1h -o app.toml
    storbench record /dev/nvme1n1 --duration 7d -o week.toml
    """
    from storbench.base.outputs import is_stdout
    from storbench.qualification.recorder import record

    stopped = ""
    try:
        recording = record(path, duration, output)
    except Interrupted as interruption:
        recording, stopped = interruption.result, str(interruption)
    except RunFailed as failure:
        click.echo(failure.result.text, nl=False)
        return complain(f"{failure}. The suite is on standard output instead", FAILED)
    if recording:
        lines = [recording.heading, *(f"  {job}" for job in recording.jobs.values())]
        lines += recording.notes
        if not is_stdout(output):
            lines += [
                f"Wrote {printable(output)}, which also says what counters can't show. Next:",
                f"  storbench qualify DIRECTORY --suite {shlex.quote(printable(output))}",
            ]
        say("\n".join(lines), stderr=is_stdout(output))
    return complain(stopped, INTERRUPTED) if stopped else 0


@click.command(cls=Command)
@click.argument("url")
@flag("--consistency", is_flag=True, help="Also race writers: is it safe for locks and commits?")
@flag("--speed", is_flag=True, help="Also time both clients on small and large objects.")
@flag(
    "--duration",
    metavar="TIME",
    help="How long to run each load of --speed. Default: 2s. "
    "Under 1.5s, it also shortens the races of --consistency.",
)
@flag("--concurrency", metavar="N", help="With --speed: requests in flight. Default: 16.")
@workload_flags(S3, only={*OPTIONS} - {"duration", "concurrency"})
@flag(
    "--require", metavar="EXPR", multiple=True, help="With --speed: a limit on storbench's loads."
)
@output_flags
def validate_command(
    url: str, speed: bool, consistency: bool, flags: RunFlags, **options: Any
) -> int:
    """Check that a store gives storbench and boto3 the same, right answers.

    URL is s3://BUCKET[/PREFIX], an mc alias such as local/BUCKET, or a server such as
    http://localhost:9000. It writes under a new prefix, and removes that afterwards. If URL names
    no bucket, it makes a temporary one.

    Examples:
    storbench validate s3://my-bucket
    storbench validate http://localhost:9000 --consistency
    storbench validate local/my-bucket --speed --save store.json
    """
    from storbench.runner.driver import check_limits
    from storbench.validation.run import validate

    require = flags.require
    timed = {"--require": require, "--status-interval": flags.status_interval, "--live": flags.live}
    for name, value in timed.items():
        if value and not speed:
            raise Refused(f"{name} is for the timed loads; add --speed")
    # It stands for the timed loads, which are gets and puts.
    load = S3(
        "s3://bucket",
        op="get=1,put=1",
        endpoint_url=options["endpoint_url"] or None,
        ca_bundle=options["ca_bundle"],
    )
    if require:
        check_limits(require, load)
    reserve_outputs(flags.outputs, load)

    def measure(progress: Progress) -> Any:
        # A timed load is no validation, so it is not saved as a checkpoint.
        progress = progress.with_callbacks(c for c in progress.callbacks if not c.gets_result)
        return validate(
            url, speed=speed, consistency=consistency, progress=progress, **given(options)
        )

    validation = measure_and_report(measure, flags)
    if flags.save == "-":
        show(validation, stderr=True)
    return exit_status(validation, require)
