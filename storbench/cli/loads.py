"""The commands that run one workload."""

from typing import TYPE_CHECKING, Any

import click

from storbench.base.text import printable
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import RunFlags, run_and_report, run_flags, show
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3

if TYPE_CHECKING:
    from storbench.results.result import Result


@click.command()
@click.argument("path", nargs=-1, required=True)
@workload_flags(Block)
@run_flags
def block_command(path: tuple[str, ...], flags: RunFlags, **options: Any) -> int:
    """Load a file or a block device.

    A directory gets a scratch file, removed afterwards. A missing file is created, and kept for the
    next run. Anything else is only read, unless you give --destroy-data.
    """
    return run_and_report(Block(path, **given(options)), flags)


@click.command()
@click.argument("directory", metavar="DIR")
@workload_flags(Files)
@run_flags
def files_command(directory: str, flags: RunFlags, **options: Any) -> int:
    """Load a file system with whole-file and metadata operations on many small files.

    The files are made in a new directory under DIR, and removed afterwards. With --existing, it
    only reads the files that DIR holds.
    """
    return run_and_report(Files(directory, **given(options)), flags)


@click.command()
@click.argument("url")
@workload_flags(S3)
@run_flags
def s3_command(url: str, flags: RunFlags, **options: Any) -> int:
    """Load an S3 store. URL is s3://BUCKET[/PREFIX], or ALIAS/BUCKET[/PREFIX] with an mc alias.

    Objects are made under a new prefix and removed afterwards; nothing else in the bucket is
    changed. Credentials are found as boto3 finds them.
    """
    workload = S3(url, **given(options))

    def report(result: "Result") -> None:
        show(result)
        name_kept(workload, result)

    return run_and_report(workload, flags, report)


def name_kept(workload: S3, result: "Result") -> None:
    if workload.keep and not workload.existing:
        for prefix in sorted(_prefixes(result)):
            click.echo(printable(f"kept s3://{workload.location.bucket}/{prefix}"))


def _prefixes(result: "Result") -> set[str]:
    parts = (*result.runs, *result.hosts.values())
    own = set(result.details.get("prefixes", {}).values())
    return own.union(*(_prefixes(part) for part in parts if part is not result))
