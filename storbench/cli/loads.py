"""The commands that run one workload, and the demo, which runs a few."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from storbench.base.text import printable
from storbench.cli.command import Command, flag, path_argument
from storbench.cli.flags import RunFlags, given, run_flags, workload_flags
from storbench.cli.running import run_and_report, show
from storbench.cli.status import INTERRUPTED
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3
from storbench.workloads.workload import Workload

if TYPE_CHECKING:
    from storbench.results.result import Result


@click.command(cls=Command)
@path_argument("path", nargs=-1, required=True)
@workload_flags(Block)
@run_flags
def block_command(path: tuple[str, ...], flags: RunFlags, **options: Any) -> int:
    """Load a file or a block device.

    A directory gets a scratch file, removed afterwards. A missing file is created, and kept for the
    next run. Anything else is only read, unless you give --destroy-data.

    Examples:
    storbench block /mnt/data --queue-depth 64 --require 'iops >= 75k'
    storbench block /mnt/data --pattern write --block-size 1M --size 8G
    storbench block /mnt/data --pattern randrw --read-percent 70 --rate 2k
    """
    return run_and_report(Block(path, **given(options)), flags)


@click.command(cls=Command)
@path_argument("directory", "dir", metavar="DIR")
@workload_flags(Files)
@run_flags
def files_command(directory: str, flags: RunFlags, **options: Any) -> int:
    """Load a file system with whole-file and metadata operations on many small files.

    The files are made in a new directory under DIR, and removed afterwards. With --existing, it
    only reads the files that DIR holds.

    Examples:
    storbench files /mnt/data --op create --files 1000 --threads 16
    storbench files /mnt/data --op read=90,stat=10 --require 'p99 <= 5ms'
    storbench files /mnt/data/images --existing --threads 8
    """
    return run_and_report(Files(directory, **given(options)), flags)


@click.command(cls=Command)
@click.argument("url")
@workload_flags(S3)
@run_flags
def s3_command(url: str, flags: RunFlags, **options: Any) -> int:
    """Load an S3 store. URL is s3://BUCKET[/PREFIX], or ALIAS/BUCKET[/PREFIX] with an mc alias.

    Objects are made under a new prefix and removed afterwards; nothing else in the bucket is
    changed. Credentials are found as boto3 finds them.

    Examples:
    storbench s3 s3://my-bucket --op put --object-size 1M --concurrency 64
    storbench s3 local/my-bucket --op get=70,put=30 --require 'p99 <= 50ms'
    storbench s3 s3://my-bucket --endpoint-url http://localhost:9000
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
    found = set(result.details.get("prefixes", {}).values())
    for part in parts:
        if part is not result:
            found |= _prefixes(part)
    return found


@click.command(cls=Command)
@flag(
    "--duration",
    metavar="TIME",
    default="3s",
    help="How long to run each of the four jobs. Default: 3s.",
)
def demo_command(duration: str) -> int:
    """Measure the disk under the current directory, then a throwaway MinIO on loopback.

    It writes under 1 GiB there, and removes it all.

    Examples:
    storbench demo
    storbench demo --duration 10s
    """
    import storbench as sb
    from storbench.minio import MinioServer

    disk = sb.Block(".", size="256M", duration=duration)
    with ExitStack() as stack:
        # No journal: `storbench clean` could never finish one that outlived this server.
        os.environ["XDG_STATE_HOME"] = os.devnull
        server = stack.enter_context(MinioServer(parent="."))
        store = sb.S3(
            server.url,
            object_size="1M",
            objects=64,
            concurrency=8,
            duration=duration,
            endpoint_url=server.endpoint_url,
            region=server.region,
            credentials=sb.Credentials(server.access_key, server.secret_key),
        )
        disk = stack.enter_context(sb.prepare(disk, progress=True))
        return _run_each(
            {
                "This disk: small random reads": disk.replace(threads=2),
                "This disk: large sequential reads": disk.replace(pattern="read", block_size="1M"),
                "MinIO on loopback: PUT": store.replace(op="put"),
                "MinIO on loopback: GET": store.replace(op="get"),
            }
        )


def _run_each(jobs: dict[str, Workload]) -> int:
    worst = 0
    for title, workload in jobs.items():
        click.secho(f"\n{title}", bold=True, underline=True)
        worst = max(worst, run_and_report(workload, RunFlags()))
        if worst == INTERRUPTED:
            return worst
    click.echo("\nNext: `storbench block --help` for a volume, `storbench s3 --help` for a store.")
    return worst
