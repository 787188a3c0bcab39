"""Documents for a terminal, or as plain text, fitted to its width with no figure cut or lost."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from storbench.base.text import columns, printable, wrap
from storbench.views.document import (
    Document,
    DocumentBlock,
    Fold,
    Notice,
    Table,
    Tone,
    tone_of,
)

_COLOURS: dict[Tone, str] = {"": "", "good": "green", "doubtful": "yellow", "bad": "bold red"}
_UNWRAPPED = 18  # a cell that is no wider stays on one line
_INDENT = "  "


def print_document(document: Document, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    lines = _lines(document, columns(console.file))
    if lines:
        console.print(Text("\n").join(lines), soft_wrap=True)


def plain_text(document: Document) -> str:
    return "\n".join(line.plain for line in _lines(document, columns()))


def _lines(document: Document, width: int) -> list[Text]:
    return [line for block in document for line in _render(block, width)]


def _render(block: DocumentBlock, width: int) -> list[Text]:
    if isinstance(block, Fold):
        return []
    if isinstance(block, Table):
        return list(_fitted(_columns_of(block), width)) if block.rows else []
    if isinstance(block, Notice):
        label = printable(block.label)
        lines = [Text(line) for line in wrap(f"{label} {block.message}", width, _INDENT)]
        lines[0].stylize(_COLOURS["bad" if block.grave else "doubtful"], 0, len(label))
        return lines
    if block.role == "command":  # it can be pasted as it is shown
        *earlier, last = wrap(block.text, width - 2, _INDENT)
        return [*(Text(f"{line} \\") for line in earlier), Text(last)]
    weight = {"note": "dim", "text": "none"}.get(block.role, "bold")
    style = f"{weight} {_COLOURS[block.tone]}"
    return [Text(line, style) for line in wrap(block.text, width, _INDENT)]


class _Column(NamedTuple):
    cells: Sequence[str]  # the heading, and then one for each row
    is_label: bool
    is_number: bool
    is_rate: bool

    @property
    def width(self) -> int:
        return max(map(cell_len, self.cells))

    @property
    def least_width(self) -> int:
        if self.width <= _UNWRAPPED:
            return self.width
        lines = (line for cell in self.cells for line in wrap(cell, _UNWRAPPED, _INDENT))
        return max(map(cell_len, lines), default=0)

    def aligned(self, text: str, width: int, is_heading: bool) -> Text:
        style = "bold" if self.is_rate else _COLOURS[tone_of(text)]
        cell = text, "dim" if is_heading else style
        padding = " " * (width - cell_len(text))
        return Text.assemble(padding, cell) if self.is_number else Text.assemble(cell, padding)


def _columns_of(table: Table) -> list[_Column]:
    """Without those that no row fills."""
    found = []
    for place, heading in enumerate(table.headings):
        cells = [printable(row[place]) for row in table.rows]
        if any(cells):
            kind = place < table.labels, table.is_number(place), table.is_rate(place)
            found.append(_Column([printable(heading), *cells], *kind))
    return found


def _fitted(table: list[_Column], width: int) -> Iterator[Text]:
    """In one grid if it can be. Else long labels get lines of their own, or it goes on below."""
    labels = [column for column in table if column.is_label]
    if _least_width(table) <= width or len(table) == 1:
        yield from _grid(table, width)
    elif _least_width(labels) > width // 3:
        yield from _under_labels(table, width)
    else:
        part: list[_Column] = []
        for column in table[len(labels) :]:
            if part and _least_width([*labels, *part, column], gap=2) > width:
                yield from _grid([*labels, *part], width, filled_in=part)
                part = []
            part.append(column)
        yield from _grid([*labels, *part], width, filled_in=part)


def _least_width(table: list[_Column], gap: int = 1) -> int:
    return sum(column.least_width + gap for column in table) - gap


def _under_labels(table: list[_Column], width: int) -> Iterator[Text]:
    """The first column's cells head the rows that they label."""
    first, *others = table
    for label, group in groupby(range(1, len(first.cells)), key=first.cells.__getitem__):
        rows = [0, *group]
        part = [column._replace(cells=[column.cells[row] for row in rows]) for column in others]
        yield from map(Text, wrap(f"{first.cells[0]} {label}".strip(), width, _INDENT))
        yield from (Text(_INDENT) + line for line in _fitted(part, width - len(_INDENT)))


def _grid(table: list[_Column], width: int, filled_in: Sequence[_Column] = ()) -> Iterator[Text]:
    """The widest cells wrap until it fits. A row with nothing `filled_in` is left out."""
    gap = 2 if _least_width(table, gap=2) <= width else 1
    widths = [column.width for column in table]
    least = [column.least_width for column in table]
    while sum(widths) + gap * (len(table) - 1) > width and widths != least:
        widest = max(range(len(table)), key=lambda place: widths[place] - least[place])
        widths[widest] -= 1
    for row in range(len(table[0].cells)):
        if not any(column.cells[row] for column in filled_in or table):
            continue
        rooms = zip(table, widths, strict=True)
        cells = [wrap(column.cells[row], room, _INDENT) for column, room in rooms]
        for texts in zip_longest(*cells, fillvalue=""):
            placed = zip(table, texts, widths, strict=True)
            line = Text(" " * gap).join(c.aligned(text, room, row == 0) for c, text, room in placed)
            line.rstrip()
            yield line
