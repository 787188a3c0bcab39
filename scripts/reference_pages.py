"""Writes docs/options.md and docs/commands.md from what the workloads and commands declare."""

import inspect
from dataclasses import MISSING
from pathlib import Path

import click

import storbench as sb
from storbench.base.options import flag
from storbench.base.units import format_duration, format_size
from storbench.cli import COMMANDS, group
from storbench.workloads.registry import KINDS

DOCS = Path(__file__).parent.parent / "docs"
INTRODUCTION = """\
<!-- Written by scripts/reference_pages.py. -->
# Options

Each option is a keyword in Python and a flag on the command line: `block_size="4k"` is
`--block-size 4k`, and `direct=False` is `--no-direct`.

| value | written as |
|---|---|
| SIZE | `4k`, `4K` and `4 KiB` are 4,096 bytes. `MB` is 10^6 and `MiB` 2^20. |
| N | `75k` is 75,000. |
| TIME | `5ms`, `10s`, `2m`, `1h`. A bare number is seconds. |
| SHARE | `0.1%` or `0.001` |

What does not parse whole is an error. The dialects keep their own tools' units.
"""
COMMANDS_INTRODUCTION = """\
<!-- Written by scripts/reference_pages.py. -->
# Commands

`storbench COMMAND --help` prints the same. A workload's own flags are in [options](options.md).

| exit status | meaning |
|---|---|
| 0 | The run completed, is valid, and met every limit. |
| 1 | A limit, a comparison or a validation failed. |
| 2 | Bad input, or an unsafe job. Nothing was touched. |
| 3 | The run failed, or a [finding](findings.md) makes it invalid. |
| 130 | Ctrl-C or SIGTERM interrupted it. |
"""


def shown_default(option):
    default = option.default
    if default is MISSING:
        return "required"
    if default in (None, ()):
        return ""
    if option.metavar == "SIZE":
        return format_size(default)
    if option.metavar == "TIME":
        return format_duration(default)
    return f"{default:g}" if isinstance(default, float) else str(default)


def row(option):
    value = "True or False" if option.parse is flag else option.metavar or "Python only"
    cells = (f"`{option.name}`", value, shown_default(option), option.help)
    return "| " + " | ".join(map(escaped, cells)) + " |"


def section(title, options, note=""):
    table = ["| option | value | default | meaning |", "|---|---|---|---|", *map(row, options)]
    return f"\n## {title}\n\n{note}" + "\n".join(table) + "\n"


def options_page():
    common = sb.Workload.options()
    sections = [INTRODUCTION, section("Every workload", common.values())]
    for kind in (sb.Block, sb.Files, sb.S3, sb.Upload, sb.Download):
        own = [option for name, option in kind.options().items() if option is not common.get(name)]
        lacks = ", ".join(f"`{name}`" for name in common if name in kind.inapplicable)
        sections.append(section(f"`sb.{kind.__name__}`", own, lacks and f"It has no {lacks}.\n\n"))
    return "".join(sections)


def escaped(cell):
    return cell.replace("|", r"\|")


def description(command):
    """Click marks a paragraph that keeps its line breaks with a backspace."""
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if not paragraph.startswith("\b"):
            yield paragraph + "\n"


def command_section(name, command):
    context = click.Context(command)
    options = {
        option.help for kind in KINDS.values() for option in kind.workload.options().values()
    }
    usage = " ".join(command.collect_usage_pieces(context))
    if isinstance(command, click.Group):  # its subcommands differ only in the workload's flags
        usage = f"{'|'.join(command.commands)} [OPTIONS] TARGET"
    flags = next(iter(command.commands.values())) if isinstance(command, click.Group) else command
    records = [
        flag.get_help_record(context) for flag in flags.params if isinstance(flag, click.Option)
    ]
    has_workload = any(parameter.name == "warmup" for parameter in flags.params)
    rows = [
        f"| `{escaped(spelling)}` | {escaped(meaning)} |"
        for spelling, meaning in filter(None, records)
        if not (has_workload and meaning.startswith(tuple(options)))
    ]
    table = ["| flag | meaning |", "|---|---|", *rows, ""] if rows else []
    if has_workload:
        table.append("It also takes the [options of its workload](options.md) as flags.")
    heading = [f"\n## {name}\n", f"Usage: `storbench {name} {usage}`\n"]
    return "\n".join([*heading, *description(command), *table]).rstrip("\n") + "\n"


def commands_page():
    context = click.Context(group)
    listed = sorted(name for name, (_, summary) in COMMANDS.items() if summary)
    sections = (command_section(name, group.get_command(context, name)) for name in listed)
    return COMMANDS_INTRODUCTION + "".join(sections)


PAGES = {DOCS / "options.md": options_page, DOCS / "commands.md": commands_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page())
