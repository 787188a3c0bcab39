"""The command that tests storage with a power cut: the writer before it, and the check after."""

from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.outputs import check_writable
from storbench.cli.command import Command, flag, path_argument
from storbench.cli.flags import given, output_name, workload_flags
from storbench.cli.running import show
from storbench.cli.status import INTERRUPTED, complain, status_of
from storbench.workloads.block import Block


@click.command(cls=Command)
@path_argument("path", metavar="DIR")
@flag("--size", metavar="SIZE", help="How much to write over and over, 64k to 16G. Default: 64M.")
@flag(
    "--check",
    "witness",
    metavar="FILE",
    help="After the cut: check DIR against this witness; - is standard input.",
)
@flag(
    "--save",
    metavar="FILE",
    type=output_name,
    help="With --check: write the verdict as JSON; - is standard output.",
)
@workload_flags(Block, only={"destroy_data", "timeout"})
def command(path: str, witness: str | None, save: str | None, **options: Any) -> int:
    """Test whether storage keeps synced writes through a power cut.

    It writes and syncs blocks in DIR, or on a device, until it is stopped or dies. Standard output
    is the witness of what was acknowledged: keep it on another machine. Once it says that it is
    ready, cut the power or kill the virtual machine; storbench never does. Then run it again with
    --check. Only a check that passes removes the data.

    Examples:
    storbench durability /mnt/data > witness.jsonl
    storbench durability /mnt/data --check witness.jsonl
    storbench durability /dev/sdx --destroy-data --size 1G > witness.jsonl
    """
    options = given(options)
    if witness is not None:
        return _check(path, witness, save, options)
    if save is not None:
        raise Refused("--save is for the verdict; give it with --check, after the cut")
    from storbench.durability.writer import write_until_cut
    from storbench.runner.progress import progress_for

    write_until_cut(path, progress_for(None), complain, **options)
    return INTERRUPTED


def _check(path: str, witness: str, save: str | None, options: dict[str, Any]) -> int:
    from storbench.base.inputs import protect
    from storbench.durability.check import check_durability
    from storbench.stored import dumps

    if "size" in options:
        raise Refused("the witness gives the size; leave out --size")
    options.pop("destroy_data", None)  # it only reads, so the writer's command may be repeated
    if save not in (None, "-"):
        protect("/dev/stdin" if witness == "-" else witness, "the witness")
        check_writable(save)  # now, since a pass removes the data
    found = check_durability(path, witness, **options)
    show(found, stderr=save == "-")
    if save == "-":
        click.echo(dumps(found), nl=False)
    elif save is not None:
        found.save(save)
    return status_of(found.judge())
