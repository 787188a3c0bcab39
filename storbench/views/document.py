"""What every view shows, as plain text in blocks. Renderers turn these into their own markup."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

Tone: TypeAlias = Literal["", "good", "doubtful", "bad"]

# A table's cell that holds one of these words is shown in its tone.
VERDICT_TONES: dict[str, Tone] = {
    **dict.fromkeys(("pass", "ok", "holds"), "good"),
    **dict.fromkeys(("inconclusive", "unsupported", "setting", "smoke"), "doubtful"),
    **dict.fromkeys(("not tested", "refused as unsupported"), "doubtful"),
    "IGNORED OR VIOLATED": "bad",
    **dict.fromkeys(("fail", "FAILED", "invalid", "INVALID", "error", "differs"), "bad"),
}
_MARK_TONES: dict[str, Tone] = {"best": "good", "tied": "good", "fails": "bad", "invalid": "bad"}


def tone_of(cell: str) -> Tone:
    """That of a verdict, or of the first mark after a figure, as in `900 (fails, best)`."""
    mark = re.search(r" \((\w+)[\w, ]*\)$", cell)
    return _MARK_TONES.get(mark[1], "") if mark else VERDICT_TONES.get(cell, "")


class Paragraph(NamedTuple):
    text: str
    role: Literal["heading", "title", "verdict", "answer", "text", "note", "command"]
    tone: Tone = ""


class Notice(NamedTuple):
    """What a reader must know before the numbers."""

    label: str
    message: str
    grave: bool  # the numbers can't be believed
    brief: str = ""  # for a plot, which shows only the notices that have one


class Table(NamedTuple):
    """Columns of labels, then of numbers, then perhaps one of remarks."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    remarks: bool = False

    def is_number(self, column: int) -> bool:
        return self.labels <= column < len(self.headings) - self.remarks

    def is_rate(self, column: int) -> bool:
        return self.is_number(column) and self.headings[column] in ("ops/s", "throughput")


class Fold(NamedTuple):
    """Detail that a page shows on request, and that a terminal leaves out."""

    summary: str
    blocks: Sequence[Paragraph | Table]


DocumentBlock: TypeAlias = Paragraph | Notice | Table | Fold
Document: TypeAlias = Sequence[DocumentBlock]


def notices_in(document: Document) -> list[Notice]:
    return [block for block in document if isinstance(block, Notice)]
