"""Text for a terminal: names and messages from outside made safe to show, wrapped and aligned."""

import operator
import os
import re
import textwrap
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import IO

USUAL_COLUMNS = 80
# The space between a figure and its unit, and after the comparison of a limit.
_UNBROKEN = re.compile(r"(?<=\d) (?=([kKMGTP]i?)?B\b|[num]?s\b|min\b|ops/s|IOPS)|(?<=[<>=]) (?=\d)")


def printable(text: str) -> str:
    """Names and servers' messages can't move a cursor, or break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def columns(stream: IO[str] | None = None) -> int:
    """The width to fit text to: that in COLUMNS, or the stream's terminal's, or 80."""
    asked = os.environ.get("COLUMNS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    if stream and stream.isatty():
        with suppress(OSError):
            return os.get_terminal_size(stream.fileno()).columns or USUAL_COLUMNS
    return USUAL_COLUMNS


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Printable lines. No word, path or figure is broken, so a long one may stick out."""
    text = printable(text)
    if len(text) <= width:
        return [text.rstrip()] if text else []
    lines = textwrap.wrap(
        _UNBROKEN.sub("\0", text),
        max(width, 1),
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows of cells as lines; `right` says which columns hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return ["  ".join(map(operator.call, pads, row, widths)).rstrip() for row in rows]
