from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from storbench.cli.flags import given, workload_flags
from storbench.cli.loads import name_kept
from storbench.cli.running import RunFlags, run_and_report, run_flags, show
from storbench.cli.status import name_flags
from storbench.dialects.warp.command import parse
from storbench.dialects.warp.jobs import to_job
from storbench.workloads.s3 import S3

if TYPE_CHECKING:
    from storbench.results.result import Result


# Help has no -h, which click would find in -host.
@click.command(
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
    no_args_is_help=True,
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="COMMAND [FLAG]...")
@workload_flags(S3, only={"accept", "ca_bundle", "max_error_rate", "threads", "timeout"})
@run_flags
def command(words: tuple[str, ...], flags: RunFlags, **options: Any) -> int:
    """Run a warp command: get, put, mixed, stat, list or delete.

    \b
    storbench warp get --host minio{1...4}:9000 --access-key KEY --secret-key SECRET --autoterm

    \b
    --host --tls --insecure --region   --bucket --prefix --noprefix --noclear
    --concurrent --duration --autoterm --objects --obj.size --obj.randsize
    --checksum --md5 --sse-s3-encrypt  --list-existing --range-size --batch

    Unlike warp it never empties the bucket, and errors fail the run. docs/warp.md has every flag.
    """
    name_flags(sse="--sse-s3-encrypt", existing="--list-existing", steady="--autoterm.pct")
    name_flags(duration="--duration", concurrency="--concurrent", objects="--objects")
    parsed = parse(words)
    job = to_job(parsed).replace(**given(options))
    return run_and_report(
        job, replace(flags, quiet=flags.quiet or parsed["quiet"]), partial(_report, job)
    )


def _report(job: S3, result: "Result") -> None:
    from storbench.dialects.warp.report import text_report

    show(result)
    name_kept(job, result)
    click.echo(text_report(result))
