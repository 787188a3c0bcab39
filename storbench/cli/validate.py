from functools import partial
from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.outputs import check_writable
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import SAVE_FLAG, RunFlags, measure_and_report, show
from storbench.cli.status import exit_status
from storbench.results.inputs import check_workload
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
@SAVE_FLAG
def command(
    url: str, speed: bool, require: tuple[str, ...], save: str | None, **options: Any
) -> int:
    """Check that a store gives storbench and boto3 the same, right answers.

    URL is s3://BUCKET[/PREFIX], an mc alias such as local/BUCKET, or a server such as
    http://localhost:9000. It writes under a new prefix, and removes that afterwards. If URL names
    no bucket, it makes a temporary one.
    """
    from storbench.runner.expected import check_limits
    from storbench.validation.run import validate

    if require and not speed:
        raise Refused("--require is for the timed loads; add --speed")
    if require:  # the timed loads are gets and puts
        check_limits(
            require, S3("s3://bucket", op="get=1,put=1", endpoint_url=options["endpoint_url"])
        )
    if save not in (None, "-"):
        check_workload(str(save), {"ca_bundle": options["ca_bundle"]})
        check_writable(str(save))
    # Its timed loads are no result of their own, so they go unwatched.
    measure = partial(validate, url, speed=speed, progress=True, **given(options))
    validation = measure_and_report(lambda progress: measure(), RunFlags(save=save))
    if save == "-":
        show(validation, stderr=True)
    return exit_status(validation, require)
