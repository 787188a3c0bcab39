"""A workload's options as flags, and the flags of the commands that take another tool's jobs."""

from collections.abc import Callable, Container
from dataclasses import MISSING
from typing import Any, TypeVar

import click

from storbench.base.options import Option, flag
from storbench.cli.running import run_flags
from storbench.workloads.workload import Workload

F = TypeVar("F", bound=Callable[..., Any])


def workload_flags(kind: type[Workload], only: Container[str] | None = None) -> Callable[[F], F]:
    """Adds a flag for each option that has a default. Pass what they yield through `given`."""

    def decorate(function: F) -> F:
        for option in reversed(kind.options().values()):
            wanted = only is None or option.name in only
            if wanted and option.default is not MISSING and not option.secret:
                function = _flag_for(option)(function)
        return function

    return decorate


def _flag_for(option: Option[Any]) -> Callable[[F], F]:
    name = option.name.replace("_", "-")
    if option.parse is flag:
        switch = f"--{name}/--no-{name}" if option.default is not False else f"--{name}"
        default = " Default: on." if option.default else ""
        return click.option(switch, is_flag=True, default=None, help=option.help + default)
    shown = f"{option.default:g}" if isinstance(option.default, float) else option.default
    return click.option(
        f"--{name}",
        metavar=option.metavar,
        multiple=option.default == (),
        help=option.help + (f" Default: {shown}." if option.default else ""),
    )


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, as keyword arguments for the workload."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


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
        help="Codes of findings that should not invalidate the run.",
    )

    def decorate(function: Callable[..., int]) -> click.Command:
        flagged = words(destroy_data(accept(run_flags(function))))
        return click.command(context_settings=_SETTINGS)(flagged)

    return decorate
