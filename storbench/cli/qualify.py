from importlib.util import find_spec
from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.units import plural
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import (
    RunFlags,
    measure_and_report,
    reserve_outputs,
    save_and_watch_flags,
    show,
)
from storbench.cli.status import exit_status, status_of
from storbench.workloads.block import Block
from storbench.workloads.s3 import ACCESS_OPTIONS, S3


@click.command()
@click.argument("target", required=False)
@click.option(
    "--suite",
    "suites",
    metavar="NAME|FILE",
    multiple=True,
    help="A suite to run. Default: volume for a path, store for a bucket.",
)
@click.option("--iops", metavar="N", help="The promised operations per second.")
@click.option("--throughput", metavar="RATE", help="The promised throughput, such as 200MB/s.")
@click.option(
    "--tolerance", metavar="SHARE", help="How far below a promise still passes. Default: 5%."
)
@click.option(
    "--size",
    metavar="SIZE",
    help="How much of the volume to use. Default: the suite's, or 8G; all of a file or device. "
    "For a store, the size of the dataset.",
)
@click.option(
    "--duration", metavar="TIME", help="How long to measure each job. Default: the suite's."
)
@workload_flags(Block, only={"destroy_data", "accept"})
@workload_flags(S3, only=ACCESS_OPTIONS)
@click.option("--report", "page", metavar="PAGE", help="Write a report, as .html or .md.")
@click.option("--list", "lists", is_flag=True, help="Describe the suites, and run nothing.")
@save_and_watch_flags
def command(
    target: str | None, page: str | None, flags: RunFlags, lists: bool, **options: Any
) -> int:
    """Say whether a volume or a store meets its promise and its workloads' published limits.

    TARGET is a directory on the volume, a file, a device or s3://BUCKET. A directory gets scratch
    files, removed afterwards. A device is only read, unless you give --destroy-data.
    """
    from storbench.qualification.run import Qualification

    if lists:
        return _list_suites()
    if target is None:
        raise click.UsageError("Missing argument 'TARGET'.")
    if page:
        _check_page(page)
    qualification = Qualification(target, **given(options))
    reserve_outputs([*flags.outputs, *([("--report", page)] if page else [])], qualification.plan)
    jobs, minutes = plural(qualification.job_count, "job"), round(qualification.seconds / 60)
    length = f"about {plural(minutes, 'minute')}" if minutes else "under a minute"
    if not flags.quiet:
        click.echo(
            f"Running {jobs}. That takes {length}, plus the time to write their data.", err=True
        )
    result = measure_and_report(qualification.run, flags)
    if flags.save == "-":
        show(result, stderr=True)
    if page and not result.is_empty:
        from storbench.views.report import report

        report({"Details": result}, page, title=f"Qualification of {target}")
    return exit_status(result)


def _check_page(page: str) -> None:
    """Now, and not after minutes of measuring."""
    if not page.lower().endswith((".html", ".htm", ".md")):
        raise Refused(f"{page} is not a valid name for a report; end it in .html or .md")
    if not page.lower().endswith(".md") and not find_spec("matplotlib"):
        raise Refused(
            "an HTML report needs matplotlib; run `pip install matplotlib`, or end its name in .md"
        )


def _list_suites() -> int:
    from storbench.qualification.suite import load_suite, shipped_suites

    for suite in map(load_suite, shipped_suites()):
        limits = [f"{name}.{text}" for name, job in suite.jobs.items() for text in job.limits]
        facts = {"Jobs": ", ".join(suite.jobs), "Limits": ", ".join(limits), "Source": suite.source}
        click.echo(f"{suite.name}: {suite.description}")
        for label, text in facts.items():
            if text:
                click.echo(f"    {label}: {text}")
    return 0


@click.command()
@click.argument("path")
def inspect_command(path: str) -> int:
    """Describe the storage under PATH, and check an Azure Elastic SAN client's set-up.

    It runs no load, changes nothing and needs no root. Each difference from Microsoft's advice is
    listed with its fix, and gives exit status 1.
    """
    from storbench.qualification.inspection import inspect
    from storbench.results.verdict import Verdict

    show(inspection := inspect(path))
    return status_of(Verdict(failures=tuple(each.name for each in inspection.differences)))
