"""Text for a terminal: names and messages from outside made safe to show, and aligned rows."""

import operator
from collections.abc import Container, Sequence


def printable(text: str) -> str:
    """Names and servers' messages can't move a cursor, or break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows of cells as lines; `right` says which columns hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return ["  ".join(map(operator.call, pads, row, widths)).rstrip() for row in rows]
