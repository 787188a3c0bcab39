"""The flags that commands share: a workload's options, and those that say how to run it."""

import functools
import os
from collections.abc import Callable, Container
from dataclasses import MISSING, dataclass, fields
from importlib.util import find_spec
from typing import Any

import click

from storbench.base.errors import Refused, refusals_about
from storbench.base.options import Group, Option, within
from storbench.base.outputs import is_fifo_or_null, is_stdout, temporary_directory
from storbench.base.units import format_duration, format_size, parse_duration
from storbench.cli.command import Command, F, flag, path_argument
from storbench.workloads.block import Block
from storbench.workloads.workload import Workload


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
    declare = functools.partial(
        flag, help=help_of(option), group=option.group, common=option.common, option=option
    )
    if not option.is_switch:
        return declare(
            f"--{name}",
            metavar=option.metavar,
            multiple=option.default == () or option.name == "endpoint_url",
            choices=lambda: option.choices,
        )
    switch = f"--{name}/--no-{name}" if option.default else f"--{name}"
    return declare(switch, is_flag=True, default=None)


def help_of(option: Option[Any]) -> str:
    """With its default, unless that is nothing or the help gives it."""
    default = option.default
    if default is MISSING or not default:
        return option.help
    if default is True:
        shown = "on"
    elif option.metavar == "SIZE":
        shown = format_size(default)
    elif option.metavar == "TIME":
        shown = format_duration(default)
    else:
        shown = default
    return f"{option.help} Default: {shown}."


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, as keyword arguments for the workload."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


def output_name(path: str) -> str:
    """Standard output is `-`, whatever it was called."""
    return "-" if is_stdout(path) else path


@dataclass(frozen=True)
class RunFlags:
    require: tuple[str, ...] = ()
    save: str | None = None
    page: str | None = None
    repeat: int = 1
    cluster: str | None = None
    status_interval: str | None = None
    live: str | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.save == self.live == "-":
            raise Refused("--save and --live can't both be standard output; give one a file")
        if self.page is not None:
            _check_page(self.page)

    @property
    def status_period(self) -> float | None:
        if self.status_interval is None:
            return None
        with refusals_about("--status-interval"):
            return within(parse_duration, 0.1, 3600.0)(self.status_interval)

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """The files to write, each with its flag."""
        files = []
        if self.save is not None and self.save != "-":
            files.append(("--save", self.save))
        if self.page is not None:
            files.append(("--report", self.page))
        if self.live is not None and self.live != "-" and not is_fifo_or_null(self.live):
            files.append(("--live", self.live))
        return files


def _check_page(page: str) -> None:
    """Now, and not after minutes of measuring."""
    if not page.lower().endswith((".html", ".htm", ".md")):
        raise Refused(f"{page} is not a valid name for a report; end it in .html or .md")
    if page.lower().endswith(".md"):
        return
    if not find_spec("matplotlib"):
        raise Refused(
            "an HTML report needs matplotlib; run `pip install matplotlib`, or end its name in .md"
        )
    if not os.access(os.environ.get("MPLCONFIGDIR") or os.path.expanduser("~"), os.W_OK):
        temporary_directory()  # for matplotlib's cache


_LOAD_FLAGS: list[Callable[[Any], Any]] = [
    flag(
        "--require",
        metavar="EXPR",
        multiple=True,
        group=Group.CHECKS,
        help="Fail unless this limit holds, such as 'p99 <= 10ms' or 'iops >= 75k'.",
    ),
    flag(
        "--repeat",
        metavar="N",
        default=1,
        group=Group.LENGTH,
        help="Run N times, and pool the runs.",
    ),
    flag(
        "--cluster",
        metavar="ADDRESS",
        group=Group.LOAD,
        common=False,
        help="Run on all of a Dask scheduler's workers.",
    ),
]
_OUTPUT_FLAGS: list[Callable[[Any], Any]] = [
    flag(
        "--save",
        metavar="FILE",
        type=output_name,
        group=Group.OUTPUT,
        help="Write the result as JSON; - is standard output.",
    ),
    flag(
        "--report",
        "page",
        metavar="PAGE",
        group=Group.OUTPUT,
        help="Write a report, as .html or .md.",
    ),
    flag(
        "--status-interval",
        metavar="TIME",
        group=Group.OUTPUT,
        common=False,
        help="Print a line of figures this often. Default: every 10s if no terminal shows a bar.",
    ),
    flag(
        "--live",
        metavar="FILE",
        type=output_name,
        group=Group.OUTPUT,
        common=False,
        help="Write the figures of each second, or each status interval, as a line of JSON.",
    ),
    flag(
        "--quiet",
        is_flag=True,
        group=Group.OUTPUT,
        common=False,
        help="Show no progress and no status lines.",
    ),
]


def output_flags(function: Callable[..., int]) -> Callable[..., int]:
    """Adds --save, --report and the flags for watching. The command gets a RunFlags as `flags`."""

    @functools.wraps(function)
    def command(**options: Any) -> int:
        names = [field.name for field in fields(RunFlags) if field.name in options]
        flags = RunFlags(**{name: options.pop(name) for name in names})
        return function(flags=flags, **options)

    for add_flag in reversed(_OUTPUT_FLAGS):
        add_flag(command)
    return command


def run_flags(function: Callable[..., int]) -> Callable[..., int]:
    """Adds every flag of RunFlags."""
    command = output_flags(function)
    for add_flag in reversed(_LOAD_FLAGS):
        add_flag(command)
    return command


# The other tool's flags pass through. There is no -h: it is a switch of DiskSpd's, and click would
# find it in fio's -thread and warp's -host.
DIALECT_SETTINGS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


def block_dialect(usage: str) -> Callable[[Callable[..., int]], Command]:
    """The function gets the tool's own `words`, `destroy_data`, `accept` and `flags`."""

    def decorate(function: Callable[..., int]) -> Command:
        function = run_flags(function)
        function = workload_flags(Block, only={"destroy_data", "accept"})(function)
        function = path_argument("words", nargs=-1, type=click.UNPROCESSED, metavar=usage)(function)
        return click.command(cls=Command, context_settings=DIALECT_SETTINGS)(function)

    return decorate
