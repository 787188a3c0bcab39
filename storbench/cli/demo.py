import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from storbench.cli.running import RunFlags, run_and_report
from storbench.cli.status import INTERRUPTED

if TYPE_CHECKING:
    from storbench.workloads.workload import Workload


@click.command()
@click.option(
    "--duration", metavar="TIME", default="3s", help="How long to run each of the four jobs."
)
def command(duration: str) -> int:
    """Measure the disk under the current directory, then a throwaway MinIO on loopback.

    It writes under 1 GiB there, and removes it all.
    """
    from tempfile import TemporaryDirectory

    import storbench as sb
    from storbench.minio import MinioServer

    disk = sb.Block(".", size="256M", duration=duration)
    with ExitStack() as stack:
        # A journal that outlived this server would be one that `storbench clean` can never finish.
        os.environ["XDG_STATE_HOME"] = stack.enter_context(TemporaryDirectory())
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


def _run_each(jobs: dict[str, "Workload"]) -> int:
    worst = 0
    for title, workload in jobs.items():
        click.secho(f"\n{title}", bold=True, underline=True)
        worst = max(worst, run_and_report(workload, RunFlags()))
        if worst == INTERRUPTED:
            return worst
    click.echo("\nNext: `storbench block --help` for a volume, `storbench s3 --help` for a store.")
    return worst
