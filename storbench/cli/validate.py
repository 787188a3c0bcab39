from dataclasses import replace
from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.progress import Progress, Watched
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import (
    RunFlags,
    measure_and_report,
    reserve_outputs,
    save_and_watch_flags,
    show,
)
from storbench.cli.status import exit_status
from storbench.validation import OPTIONS
from storbench.workloads.s3 import S3


@click.command()
@click.argument("url")
@click.option("--speed", is_flag=True, help="Also time both clients on small and large objects.")
@click.option(
    "--duration", metavar="TIME", help="With --speed: how long to run each load. Default: 2s."
)
@click.option("--concurrency", metavar="N", help="With --speed: requests in flight. Default: 16.")
@workload_flags(S3, only={*OPTIONS} - {"duration", "concurrency"})
@click.option(
    "--require", metavar="EXPR", multiple=True, help="With --speed: a limit on storbench's loads."
)
@save_and_watch_flags
def command(url: str, speed: bool, flags: RunFlags, **options: Any) -> int:
    """Check that a store gives storbench and boto3 the same, right answers.

    URL is s3://BUCKET[/PREFIX], an mc alias such as local/BUCKET, or a server such as
    http://localhost:9000. It writes under a new prefix, and removes that afterwards. If URL names
    no bucket, it makes a temporary one.
    """
    from storbench.runner.expected import check_limits
    from storbench.validation.run import validate

    require = flags.require
    timed = {"--require": require, "--status-interval": flags.status_interval, "--live": flags.live}
    if not speed and (flag := next(filter(timed.get, timed), None)):
        raise Refused(f"{flag} is for the timed loads; add --speed")
    # It stands for the timed loads, which are gets and puts.
    load = S3(
        "s3://bucket",
        op="get=1,put=1",
        endpoint_url=options["endpoint_url"],
        ca_bundle=options["ca_bundle"],
    )
    if require:
        check_limits(require, load)
    reserve_outputs(flags.outputs, load)

    def measure(progress: Progress) -> Any:
        # A timed load is no validation, so it is not saved as a checkpoint.
        watched = Watched(progress, replace(progress.watchers, results=()))
        return validate(url, speed=speed, progress=watched, **given(options))

    validation = measure_and_report(measure, flags)
    if flags.save == "-":
        show(validation, stderr=True)
    return exit_status(validation, require)
