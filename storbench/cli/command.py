"""What click is taught: help in groups, answers to mistyped names, and shell completion."""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import click

from storbench.base.errors import suggest
from storbench.base.options import Group, Option, ours_for_fio

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])

_TERM_WIDTH = 22  # columns for a flag, so that the text of every group starts in the same one
_PATH_METAVARS = {"FILE": "file", "PAGE": "file", "NAME|FILE": "file", "DIR": "dir"}


class Flag(click.Option):
    """`group`, `common` and `choices` are as for a workload's `option`, which it may stand for."""

    def __init__(
        self,
        *args: Any,
        group: Group = Group.COMMAND,
        common: bool = True,
        choices: Callable[[], Iterable[str]] = tuple,
        option: Option[Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*args, **settings)
        self.group = group
        self.common = common
        self.choices = choices
        self.option = option

    @property
    def spelling(self) -> str:
        """Without the forms that only Go's programs have, such as -recursive."""
        names = [name for name in self.opts if name.startswith("--") or len(name) == 2]
        if self.secondary_opts:
            return f"--[no-]{names[0].removeprefix('--')}"
        return f"{', '.join(sorted(names, key=len))} {self.metavar or ''}".rstrip()

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        earlier, comma, last = incomplete.rpartition(",")  # of a mix, or a sweep's values
        names = [name for name in self.choices() if name.startswith(last)]
        if not names and self.metavar in _PATH_METAVARS:
            return [CompletionItem(incomplete, _PATH_METAVARS[self.metavar])]
        return [CompletionItem(earlier + comma + name) for name in names]


def flag(*names: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, cls=Flag, **settings)


def path_argument(name: str, kind: str = "file", **settings: Any) -> Callable[[F], F]:
    """The shell completes it as a "file" or a "dir". Nothing is checked, as click.Path would."""

    def complete(context: click.Context, _: object, typed: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(typed, kind)]

    return click.argument(name, shell_complete=complete, **settings)


def usual_metrics() -> list[str]:
    """To complete. Any percentile is a metric too, and so is any of these for one operation."""
    return ["iops", "throughput", "mean", "p50", "p99", "p99.9", "max"]


def _print_all_help(context: click.Context, _: object, is_wanted: bool) -> None:
    if is_wanted and not context.resilient_parsing:
        context.meta["help_all"] = True
        click.echo(context.get_help())
        context.exit()


_HELP_ALL = click.Option(
    ["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=_print_all_help
)


class Command(click.Command):
    """Its help is its description, and then its examples, which follow a line of "Examples:"."""

    def __init__(self, name: str, help: str | None, **settings: Any) -> None:
        description, _, examples = inspect.cleandoc(help or "").partition("\n\nExamples:\n")
        super().__init__(name, help=description, **settings)
        self.examples = examples.splitlines()

    @property
    def flags(self) -> list[Flag]:
        return [param for param in self.params if isinstance(param, Flag) and not param.hidden]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), _HELP_ALL]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self.examples))
        shown = [flag for flag in self.flags if flag.common or ctx.meta.get("help_all")]
        for group in Group:
            rows = [(flag.spelling, flag.help or "") for flag in shown if flag.group is group]
            write_section(formatter, group.value, rows)
        if more := len(self.flags) - len(shown):
            formatter.write(f"\n--help-all lists {more} more.\n")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)  # click empties the list
        if not ctx.resilient_parsing:
            self._check_switches(ctx, words)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption:
            if answers := self._answers_to_fio(words):
                message = f"fio's flags are for `storbench fio`. Here, {'; '.join(answers)}."
                raise click.UsageError(message, ctx) from None
            raise

    def _check_switches(self, context: click.Context, words: list[str]) -> None:
        """In fio a switch takes 0 or 1. Here that would be a second target, and be created."""
        switches = {flag.opts[0]: flag for flag in self.flags if flag.option and flag.is_flag}
        parts = [part for word in words for part in word.split("=", 1)]
        for name, following in pairwise(parts):
            if name in switches and following in ("0", "1"):
                off = " ".join(switches[name].secondary_opts) or "leave it out"
                raise click.UsageError(f"{name} takes no value; give it alone, or {off}.", context)

    def _answers_to_fio(self, words: list[str]) -> list[str]:
        spellings = {
            param.name or "": param.opts[-1] if isinstance(param, Flag) else "the argument"
            for param in self.params
        }
        answers = []
        for typed in dict.fromkeys(word.partition("=")[0] for word in words):
            name = typed.lstrip("-").replace("-", "_")
            ours = ours_for_fio(name, spellings)
            if typed.startswith("-") and name not in spellings and ours is not None:
                answers.append(f"for {typed} use {ours}" if ours else f"leave out {typed}")
        return answers


class Commands(Command, click.Group):
    """A command with subcommands. Each one's summary is its `short_help`."""

    def summaries(self) -> dict[str, dict[str, str]]:
        """Under each heading, the subcommands' names and what they do."""
        return {"Commands": {name: each.short_help or "" for name, each in self.commands.items()}}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        for heading, commands in self.summaries().items():
            write_section(formatter, heading, list(commands.items()), width=10)
        formatter.write(f"\n`{ctx.command_path} COMMAND --help` lists a command's flags.\n")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            remedy = suggest(name, self.list_commands(ctx))
            ending = "" if remedy.endswith("?") else "."
            raise click.UsageError(f"No such command {name!r}; {remedy}{ending}", ctx)
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """click would load every subcommand for its summary."""
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=summary)
            for commands in self.summaries().values()
            for name, summary in commands.items()
            if name.startswith(incomplete)
        ]
        return names or click.Command.shell_complete(self, ctx, incomplete)


def write_section(
    formatter: click.HelpFormatter,
    heading: str,
    rows: Sequence[tuple[str, str]],
    width: int = _TERM_WIDTH,
) -> None:
    if rows:
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)


def prepare_completion() -> None:
    """bash splits --flag=value into three words, and click would take the = for the value."""
    if os.environ.get("_STORBENCH_COMPLETE") != "bash_complete":
        return
    from click.shell_completion import BashComplete, add_completion_class

    @add_completion_class
    class WithoutEquals(BashComplete):
        def get_completion_args(self) -> tuple[list[str], str]:
            words, incomplete = super().get_completion_args()
            return [word for word in words if word != "="], incomplete.removeprefix("=")
