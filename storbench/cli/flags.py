"""A workload's options as flags."""

from collections.abc import Callable, Container
from dataclasses import MISSING
from typing import Any, TypeVar

import click

from storbench.options import Option, flag
from storbench.workload import Workload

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
