from typing import Any

import click

from storbench.cli.flags import given, workload_flags
from storbench.cli.running import RunFlags, run_and_report, run_flags
from storbench.s3.workload import S3


@click.command()
@click.argument("url")
@workload_flags(S3)
@run_flags
def command(url: str, flags: RunFlags, **options: Any) -> int:
    """Load an S3 store. URL is s3://BUCKET or s3://BUCKET/PREFIX.

    Objects are made under a new prefix and removed afterwards; nothing else in the bucket is
    changed. Credentials are found as boto3 finds them.
    """
    return run_and_report(S3(url, **given(options)), flags)
