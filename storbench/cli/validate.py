from typing import TYPE_CHECKING, Any, cast

import click

from storbench.cli import BREACHED, FAILED, INTERRUPTED, complain
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import SAVE_FLAG, gate
from storbench.errors import Interrupted, Refused
from storbench.inputs import check_workload
from storbench.s3.workload import S3
from storbench.saving import check_writable
from storbench.validation import OPTIONS

if TYPE_CHECKING:
    from storbench.validation.report import Validation


@click.command()
@click.argument("url")
@click.option("--speed", is_flag=True, help="Also time both clients on small and large objects.")
@click.option("--duration", metavar="TIME", help="With --speed: of each load. Default: 2s.")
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
    from storbench.gates.expected import check_limits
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
    status = 0
    try:
        validation = validate(url, speed=speed, progress=True, **given(options))
    except Interrupted as error:
        validation, status = cast("Validation", error.result), INTERRUPTED
    print_validation(validation, stderr=save == "-")
    if save == "-":
        click.echo(validation.to_json(), nl=False)
    elif save:
        validation.save(save)
    return complain("interrupted", status) if status else validation_verdict(validation, require)


def print_validation(validation: "Validation", stderr: bool = False) -> None:
    from storbench.views.terminal import console
    from storbench.views.validation import validation_summary

    console(stderr=stderr).print(validation_summary(validation))


def validation_verdict(validation: "Validation", limits: tuple[str, ...]) -> int:
    """The exit status. The summary has said why a validation failed."""
    if not all(race.storbench.valid and race.boto3.valid for race in validation.speed):
        return FAILED
    if not validation.passed:
        return BREACHED
    return gate(lambda: validation.require(*limits))
