from typing import Any

import click

from storbench.cli import BREACHED
from storbench.cli.flags import given, workload_flags
from storbench.s3.workload import S3
from storbench.saving import check_writable
from storbench.validation import OPTIONS


@click.command()
@click.argument("url")
@click.option("--speed", is_flag=True, help="Also time both clients on small and large objects.")
@click.option("--duration", metavar="TIME", help="With --speed: of each load. Default: 2s.")
@click.option("--concurrency", metavar="N", help="With --speed: requests in flight. Default: 16.")
@workload_flags(S3, only={*OPTIONS} - {"duration", "concurrency"})
@click.option("--save", metavar="FILE", help="Write the findings as JSON; - is standard output.")
def command(url: str, speed: bool, save: str | None, **options: Any) -> int:
    """Check that a store gives storbench and boto3 the same, right answers.

    URL is s3://BUCKET[/PREFIX], an mc alias such as local/BUCKET, or a server such as
    http://localhost:9000. It writes under a new prefix, and removes that afterwards. If URL names
    no bucket, it makes a temporary one.
    """
    from storbench.validation.run import validate
    from storbench.views.terminal import console
    from storbench.views.validation import validation_summary

    if save not in (None, "-"):
        check_writable(str(save))
    validation = validate(url, speed=speed, progress=True, **given(options))
    console(stderr=save == "-").print(validation_summary(validation))
    if save == "-":
        click.echo(validation.to_json(), nl=False)
    elif save:
        validation.save(save)
    return 0 if validation.passed else BREACHED
