from typing import Any

import click

from storbench.block.workload import Block
from storbench.cli.flags import given, workload_flags
from storbench.cli.running import RunFlags, run_and_report, run_flags


@click.command()
@click.argument("path", nargs=-1, required=True)
@workload_flags(Block)
@run_flags
def command(path: tuple[str, ...], flags: RunFlags, **options: Any) -> int:
    """Load a file or a block device.

    A folder gets a scratch file, removed afterwards. A missing file is created, and kept for the
    next run. Anything else is only read, unless you give --destroy-data.
    """
    return run_and_report(Block(path, **given(options)), flags)
