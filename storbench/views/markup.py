"""Documents as HTML, for notebooks and reports, and as GitHub's Markdown. It escapes all text."""

import re
from collections.abc import Iterable
from html import escape

from storbench.base.text import printable
from storbench.views.document import (
    Document,
    DocumentBlock,
    Fold,
    Notice,
    Paragraph,
    Table,
    tone_of,
)

# Translucent colours over the inherited ones suit light and dark notebook themes alike.
STYLE = """
.sb{font-variant-numeric:tabular-nums;line-height:1.45;overflow-wrap:anywhere}
div.sb p{margin:.4em 0}
div.sb .sb-notice{border-left:4px solid #e69f00;background:#e69f001c;padding:.3em .7em}
div.sb .sb-grave{border-left-color:#d0341c;background:#d0341c1c}
.sb .sb-title,.sb .sb-verdict,.sb .sb-answer,.sb .sb-rate{font-weight:600}
.sb .sb-bad{color:#d0341c;font-weight:600}
.sb .sb-good{color:#00875a;font-weight:600}
.sb .sb-note{opacity:.7;font-size:.9em}
.sb .sb-command{font:.88em ui-monospace,monospace;background:#8881;padding:.4em .7em;
white-space:pre-wrap}
.sb summary{cursor:pointer;color:#0072b2;margin:.4em 0}
.sb .sb-scroll{overflow-x:auto}
div.sb table{border-collapse:collapse;margin:.5em 0;table-layout:auto;font-size:inherit}
div.sb table th,div.sb table td{padding:.25em .7em;text-align:left;vertical-align:top;
border-bottom:1px solid #8884;overflow-wrap:break-word}
div.sb table th{font-weight:400;opacity:.7}
div.sb table .sb-figure{text-align:right;white-space:nowrap}
"""


def element(tag: str, text: str, classes: str = "") -> str:
    return wrap(tag, escape(printable(text)), classes)


def wrap(tag: str, html: str, classes: str = "") -> str:
    return f'<{tag} class="{classes}">{html}</{tag}>' if classes else f"<{tag}>{html}</{tag}>"


def notebook_html(document: Document) -> str:
    """Notices come first, unless a verdict does."""
    if not any(isinstance(block, Paragraph) and block.role == "verdict" for block in document):
        document = sorted(document, key=lambda block: not isinstance(block, Notice))
    # Jupyter would typeset whatever stands between two dollar signs in a path.
    return wrap("style", STYLE) + wrap("div", to_html(document), "sb tex2jax_ignore mathjax_ignore")


def to_html(blocks: Iterable[DocumentBlock]) -> str:
    return "".join(map(_html_block, blocks))


def _html_block(block: DocumentBlock) -> str:
    if isinstance(block, Fold):
        return wrap("details", element("summary", block.summary) + to_html(block.blocks))
    if isinstance(block, Table):
        return _html_table(block) if block.rows else ""
    if isinstance(block, Notice):
        text = f"{element('b', block.label)} {_with_code(element('span', block.message))}"
        return wrap("p", text, "sb-notice sb-grave" if block.grave else "sb-notice")
    paragraph = element("p", block.text, f"sb-{block.role}")
    return _with_code(paragraph) if block.role in ("text", "note") else paragraph


def _with_code(html: str) -> str:
    """Prose puts options and commands between backticks."""
    return re.sub(r"`([\w =.-]+)`", r"<code>\1</code>", html)


def _html_table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        shown = (
            element(tag, text, _classes(table, column, text)) for column, text in enumerate(cells)
        )
        return wrap("tr", "".join(shown))

    head = wrap("thead", row("th", table.headings)) if any(table.headings) else ""
    body = wrap("tbody", "".join(row("td", cells) for cells in table.rows))
    return wrap("div", wrap("table", head + body), "sb-scroll")


def _classes(table: Table, column: int, text: str) -> str:
    classes = ["sb-figure"] if table.is_number(column) else []
    if table.is_rate(column):
        classes.append("sb-rate")
    if column >= table.labels and (tone := tone_of(text)) in ("good", "bad"):
        classes.append(f"sb-{tone}")
    return " ".join(classes)


def to_markdown(document: Document) -> str:
    return "\n\n".join(filter(None, map(_markdown_block, document))) + "\n"


def _markdown_block(block: DocumentBlock) -> str:
    if isinstance(block, Fold):
        summary = element("summary", block.summary)
        return f"<details>{summary}\n\n{to_markdown(block.blocks)}\n</details>"
    if isinstance(block, Table):
        return _markdown_table(block) if block.rows else ""
    if isinstance(block, Notice):
        return f"> **{_escape_markdown(block.label)}** {_escape_markdown(block.message)}"
    if block.role == "command":
        fence = "```" + "`" * block.text.count("`")  # longer than any within it
        return f"{fence}sh\n{printable(block.text)}\n{fence}"
    forms = {
        "heading": "## {}",
        "title": "### {}",
        "verdict": "**{}**",
        "answer": "**{}**",
        "note": "- {}",
        "text": "{}",
    }
    # Leading spaces would start a block of code, and a leading "-" or "1." a list.
    text = _escape_markdown(block.text).strip()
    return forms[block.role].format(re.sub(r"^(\d*)([-+.)])(?=[\s-]|$)", r"\1\\\2", text))


def _markdown_table(table: Table) -> str:
    rule = ["--:" if table.is_number(column) else "---" for column in range(len(table.headings))]
    rows = [
        list(map(_escape_markdown, table.headings)),
        rule,
        *(map(_markdown_cell, row) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_cell(text: str) -> str:
    is_marked = tone_of(text) == "bad" or text.endswith(" (best)")
    return f"**{_escape_markdown(text)}**" if is_marked else _escape_markdown(text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", printable(text))
