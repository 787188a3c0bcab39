"""Writes docs/reference.md from what the commands and the workloads declare."""

import textwrap
from collections import Counter
from pathlib import Path

import click

import storbench as sb
from storbench.base.options import Group
from storbench.cli import group
from storbench.cli.flags import help_of
from storbench.workloads.block_options import BlockOptions
from storbench.workloads.s3 import StoreWorkload, TransferWorkload

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
INTRODUCTION = """\
<!-- Written by scripts/reference_pages.py. -->
# Commands and options

`storbench COMMAND --help` has examples and the usual flags, and `--help-all` has every flag.

| exit status | meaning |
|---|---|
| 0 | The run completed, is valid, and met every limit. |
| 1 | A limit, a comparison or a validation failed. |
| 2 | Bad input, or an unsafe job. Nothing was touched. |
| 3 | The run failed, or a [finding](findings.md) makes it invalid. |
| 130 | Ctrl-C or SIGTERM interrupted it. |

## Shell completion

Tab completes commands, flags, choices, suites and paths once your shell's start-up file has:

| shell | line |
|---|---|
| bash | `eval "$(_STORBENCH_COMPLETE=bash_source storbench)"` |
| zsh | `eval "$(_STORBENCH_COMPLETE=zsh_source storbench)"` |
| fish | `_STORBENCH_COMPLETE=fish_source storbench \\| source` |
"""
OPTIONS_INTRODUCTION = """\
## Options

Each option is a keyword in Python and a flag on the command line: `block_size="4k"` is
`--block-size 4k`, and `direct=False` is `--no-direct`. A switch, which is True or False,
has no value below. `credentials` is for Python only.

| value | written as |
|---|---|
| SIZE | `4k`, `4K` and `4 KiB` are 4,096 bytes. `MB` is 10^6 and `MiB` 2^20. |
| N | `75k` is 75,000. |
| TIME | `5ms`, `10s`, `2m`, `1h`. A bare number is seconds. |
| SHARE | `0.1%` or `0.001` |

What does not parse whole is an error. The dialects keep their own tools' units.
"""
# Each class has a section for the options that it declares itself.
CLASSES = {
    "Every workload": sb.Workload,
    "`sb.Block`": BlockOptions,
    "`sb.Files`": sb.Files,
    "Every workload on a store": StoreWorkload,
    "`sb.S3`": sb.S3,
    "`sb.Upload` and `sb.Download`": TransferWorkload,
}


def table(heading, rows):
    if not rows:
        return ""
    lines = [f"| {heading} | meaning |", "|---|---|"]
    for row in rows:
        term, meaning = (cell.replace("|", r"\|") for cell in row)
        lines.append(f"| {term} | {meaning} |")
    return "\n".join(lines) + "\n"


def wrapped(text):
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False) + "\n"


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def options_section(title, kind):
    own = [option for name, option in kind.options().items() if name in vars(kind)]
    rows = []
    for heading in Group:
        grouped = [option for option in own if option.group is heading]
        if grouped and len(own) > 12:
            rows.append((f"**{heading.value}**", ""))
        rows += [(f"`{each.name}` {each.metavar}".rstrip(), help_of(each)) for each in grouped]
    parts = [f"### {title}\n"]
    if kind is TransferWorkload:
        parts.append(
            f"Both take a `path` and a `url`, and have no {listed(sorted(kind.inapplicable))}. "
            f"A download has no {listed(sorted(sb.Download.inapplicable - kind.inapplicable))}.\n"
        )
    return [*parts, table("option", rows)]


def flags_of(command):
    """Subcommands differ only in their workload's flags."""
    return command.commands["block"].flags if isinstance(command, click.Group) else command.flags


def record(flag):
    return f"`{flag.spelling}`", flag.help


def command_section(name, command, shared):
    usage = " ".join(command.collect_usage_pieces(click.Context(command))[1:])
    if isinstance(command, click.Group):
        usage = f"{'|'.join(command.commands)} TARGET"
    # click marks a paragraph that keeps its line breaks, here a list of flags, with a backspace.
    paragraphs = [text for text in command.help.split("\n\n") if not text.startswith("\b")]
    description = " ".join(text for text in paragraphs if not text.endswith(":"))
    flags = flags_of(command)
    own = [record(flag) for flag in flags if not flag.option and record(flag) not in shared]
    borrowed = [flag.opts[0] for flag in flags if flag.option]
    taken = [flag.opts[0] for flag in flags if record(flag) in shared]
    also = [listed(borrowed)] if borrowed else []
    if "--warmup" in borrowed:
        also = ["its workload's [options](#options)"]
    if len(taken) == len(shared):
        also.append("the [flags of a run](#flags-of-a-run)")
    elif taken:
        also = [listed([*borrowed, *taken])]
    if also:
        description += f" It takes {' and '.join(also)}."
    synopsis = f"storbench {name} {usage}".rstrip()
    return [f"### {name}\n", f"`{synopsis}`\n", wrapped(description), table("flag", own)]


def page():
    context = click.Context(group)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    uses = Counter(record(f) for each in commands.values() for f in flags_of(each) if not f.option)
    shared = [flag for flag, count in uses.items() if count > 2]
    parts = [INTRODUCTION, "## Commands\n"]
    for name, command in commands.items():
        parts += command_section(name, command, shared)
    parts += ["### Flags of a run\n", table("flag", shared), OPTIONS_INTRODUCTION]
    for title, kind in CLASSES.items():
        parts += options_section(title, kind)
    return "\n".join(filter(None, parts))


if __name__ == "__main__":
    PAGE.write_text(page())
