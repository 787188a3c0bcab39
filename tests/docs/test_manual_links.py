import re
from urllib.parse import unquote

import pytest
from manual import FENCED, PAGES, name_of

LINK = re.compile(r"\]\(([^)\s]+)|^\[[^]]+\]: +(\S+)|\b(?:src|href)=\"([^\"]+)", re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ +(.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_somewhere(page):
    links = map("".join, LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))))
    relative = [link for link in links if not re.match(r"[a-z]+:", link)]
    assert [link for link in relative if not leads_somewhere(page, link)] == []
