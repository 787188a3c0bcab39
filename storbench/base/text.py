"""Text from outside, made safe to show: no control characters, and no credentials.

A server may echo a key or a signature in its answer.
"""

import html
import operator
import re
from collections import deque
from collections.abc import Container, Sequence
from urllib.parse import unquote


def printable(text: str) -> str:
    """Names and servers' messages can't move a cursor, or break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows of cells as lines; `right` says which columns hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return ["  ".join(map(operator.call, pads, row, widths)).rstrip() for row in rows]


REDACTED = "[redacted]"
_FRAGMENT = 8  # this many characters of a secret identify it, however the rest was cut or wrapped
_SHORTEST = 4  # a shorter secret is a placeholder, and would match ordinary text
_WORD = re.compile(r"""[^\s'"<>(),]+""")
_SIGNATURE = re.compile(r"(?i)signature\w*[=:][0-9a-f]{6}|[0-9a-f]{41}")

# For the whole process, since a reply can echo credentials that have since been renewed.
_secrets: deque[str] = deque(maxlen=256)


def remember(*secrets: str | None) -> None:
    for secret in secrets:
        if secret and len(secret) >= _SHORTEST and secret not in tuple(_secrets):
            _secrets.append(secret)


def redact(text: str) -> str:
    """Replace each word that holds a signature or part of a remembered secret, however encoded."""
    secrets = tuple(_secrets)
    for secret in secrets:
        if len(secret) < _FRAGMENT:
            text = re.sub(rf"\b{re.escape(secret)}\b", REDACTED, text)
        else:
            text = text.replace(secret, REDACTED)
    known = "\n".join(secrets)
    return _WORD.sub(lambda word: REDACTED if _reveals(word[0], known) else word[0], text)


def excerpt(text: object, length: int = 200) -> str:
    """The start of a server's text, redacted and on one line."""
    return redact(" ".join(str(text).split())[: 5 * length])[:length]


def _reveals(word: str, known: str) -> bool:
    decoded = html.unescape(unquote(unquote(word)))
    decoded = re.sub(r"\\u00(\w\w)", r"%\1", decoded).replace("\\/", "/")  # JSON's escapes
    decoded = unquote(decoded)
    starts = range(len(decoded) - _FRAGMENT + 1)
    has_fragment = any(decoded[start : start + _FRAGMENT] in known for start in starts)
    return has_fragment or _SIGNATURE.search(decoded) is not None
