"""Documents as GitHub's Markdown. All text is escaped here."""

import re

from storbench.base.text import printable
from storbench.views.document import VERDICT_TONES, Block, Document, Notice, Table


def to_markdown(document: Document) -> str:
    return "\n\n".join(filter(None, map(_render, document))) + "\n"


def _render(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block) if block.rows else ""
    if isinstance(block, Notice):
        return f"> **{_escaped(block.label)}** {_escaped(block.message)}"
    forms = {
        "heading": "## {}",
        "title": "### {}",
        "verdict": "**{}**",
        "answer": "**{}**",
        "note": "- {}",
        "command": "- {}",
    }
    return forms[block.role].format(_escaped(block.text))


def _table(table: Table) -> str:
    rule = ["--:" if table.is_number(column) else "---" for column in range(len(table.headings))]
    rows = [list(map(_escaped, table.headings)), rule, *(map(_cell, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(text: str) -> str:
    return f"**{text}**" if VERDICT_TONES.get(text) == "bad" else _escaped(text)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", printable(text))
