"""Writes docs/options.md from the options that the workloads declare."""

from dataclasses import MISSING
from pathlib import Path

import storbench as sb
from storbench.options import flag
from storbench.units import format_duration, format_size

PAGE = Path(__file__).parent.parent / "docs" / "options.md"
INTRODUCTION = """\
<!-- Written by scripts/options_page.py. -->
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
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(title, options, note=""):
    table = ["| option | value | default | meaning |", "|---|---|---|---|", *map(row, options)]
    return f"\n## {title}\n\n{note}" + "\n".join(table) + "\n"


def page():
    common = sb.Workload.options()
    sections = [INTRODUCTION, section("Every workload", common.values())]
    for kind in (sb.Block, sb.S3, sb.Upload, sb.Download):
        own = [option for name, option in kind.options().items() if option is not common.get(name)]
        lacks = ", ".join(f"`{name}`" for name in common if name in kind.inapplicable)
        sections.append(section(f"`sb.{kind.__name__}`", own, lacks and f"It has no {lacks}.\n\n"))
    return "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
