"""Documents for a terminal, or as plain text."""

import io

import rich.table
from rich.console import Console, Group, RenderableType
from rich.text import Text

from storbench.base.text import printable
from storbench.views.document import VERDICT_TONES, Block, Document, Notice, Table, Tone

_COLOURS: dict[Tone, str] = {"": "", "good": "green", "doubtful": "yellow", "bad": "bold red"}
_UNLIMITED = 1000  # columns, so that lines stay whole in a pipe


def print_document(document: Document, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    console.print(Group(*map(_render, document)))


def plain_text(document: Document) -> str:
    text = io.StringIO()
    console = Console(file=text, width=_UNLIMITED, force_jupyter=False, color_system=None)
    console.print(Group(*map(_render, document)))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _render(block: Block) -> RenderableType:
    if isinstance(block, Table):
        return _table(block) if block.rows else Group()
    if isinstance(block, Notice):
        label = printable(block.label), _COLOURS["bad" if block.grave else "doubtful"]
        return Text.assemble(label, " ", printable(block.message))
    weight = "dim" if block.role == "note" else "bold"
    return Text(printable(block.text), f"{weight} {_COLOURS[block.tone]}")


def _table(table: Table) -> rich.table.Table:
    shown = rich.table.Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    shown.show_header = any(table.headings)
    for column, heading in enumerate(table.headings):
        if table.is_number(column):
            shown.add_column(Text(printable(heading)), justify="right", no_wrap=True)
        else:
            shown.add_column(Text(printable(heading)), overflow="fold")
    for row in table.rows:
        shown.add_row(*(_cell(table, column, text) for column, text in enumerate(row)))
    return shown


def _cell(table: Table, column: int, text: str) -> Text:
    style = "bold" if table.is_rate(column) else _COLOURS[VERDICT_TONES.get(text, "")]
    return Text(printable(text), style)
