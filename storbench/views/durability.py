"""A check after a power cut at a glance: the verdict, what was not kept, and what it rests on."""

from collections.abc import Iterator

from storbench.base.units import plural
from storbench.durability.check import Durability
from storbench.durability.witness import STOPPED
from storbench.views.document import Document, DocumentBlock, Paragraph, Table

_MEANINGS = {
    "lost": "the block holds nothing of the run",
    "stale": "it holds an earlier write",
    "torn": "a part of it is wrong",
    "misplaced": "it holds another block's write",
}
_MOST_LAG = 200  # writes, which is a fifth of a second at the writer's pace


def document(found: Durability) -> Document:
    return [*_answer(found), *(Paragraph(note, "note") for note in (*_basis(found), *found.notes))]


def _answer(found: Durability) -> Iterator[DocumentBlock]:
    verdict = found.judge()
    if verdict.stops():
        yield Paragraph(f"{found.verdict.upper()}: {verdict.summary}.", "answer", "bad")
    else:
        kept = f"PASS: {found.path} kept every write that it acknowledged."
        yield Paragraph(kept, "answer", "good")
        assumption = "This assumes that a cut happened, which storbench can't see."
        if not found.restarted:
            assumption += " This host has not restarted since the writer began."
        yield Paragraph(assumption, "text")
    if any(found.damage.values()):
        rows = [[kind, f"{count:,}", _MEANINGS[kind]] for kind, count in found.damage.items()]
        yield Table(["", "writes", ""], rows, remarks=True)


def _basis(found: Durability) -> Iterator[str]:
    if found.acknowledged:
        yield (
            f"Checked {plural(found.checked, 'block')}, each for the last of its writes, of "
            f"{found.acknowledged:,} that were acknowledged."
        )
    if found.unwitnessed > _MOST_LAG:
        yield (
            f"The witness ends {found.unwitnessed:,} writes early. Those are known only from the "
            "storage, so a loss of just the newest could not show, and the cut came later than "
            "the witness says."
        )
    elif found.verdict == "pass" and not found.end:
        yield (
            "The writer's last moments have no witness, so a disk that loses only its last few "
            "writes can pass: cut several times."
        )
    if found.end not in ("", STOPPED):
        yield f"The writer ended with: {found.end}"
