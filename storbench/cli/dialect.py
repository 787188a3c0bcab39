"""What the commands that take another tool's block jobs share."""

from collections.abc import Callable

import click

from storbench.cli.running import run_flags

# Help has no -h: it is a switch of DiskSpd's, and click would find it in fio's -thread.
_SETTINGS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


def dialect_command(usage: str) -> Callable[[Callable[..., int]], click.Command]:
    """The function gets the tool's own `words`, `destroy_data`, `accept` and `flags`."""
    words = click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar=usage)
    destroy_data = click.option(
        "--destroy-data",
        is_flag=True,
        help="Allow changes to a device, or to a file that storbench did not create.",
    )
    accept = click.option(
        "--accept",
        metavar="CODE",
        multiple=True,
        help="Findings that shall not invalidate the run.",
    )

    def decorate(function: Callable[..., int]) -> click.Command:
        flagged = words(destroy_data(accept(run_flags(function))))
        return click.command(context_settings=_SETTINGS)(flagged)

    return decorate
