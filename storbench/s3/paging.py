"""The rule that ends a listing which a store would continue for ever."""

import time
from collections.abc import Sequence

from botocore.exceptions import BotoCoreError

MAX_PAGES = 100_000
MAX_IDLE_PAGES = 1000  # S3 sends empty pages while it passes over delete markers
_TIMEOUTS_WHILE_IDLE = 5


class EndlessListing(BotoCoreError):
    fmt = "the listing never ends ({why}); check the store, or use a narrower prefix"


class PageLimit:
    """Follows one listing. A page is idle if it is empty, or ends as an earlier one did."""

    def __init__(self, timeout: float) -> None:
        self._idle_seconds = _TIMEOUTS_WHILE_IDLE * timeout
        self._tokens: set[int] = set()
        self._last_entries: set[int] = set()
        self._idle_pages = 0
        self._idle_since = 0.0

    def check(self, entries: Sequence[object], token: object) -> None:
        """Call for each page but the last, with the token that asks for the next."""
        if not token or hash(token) in self._tokens:
            raise EndlessListing(why="a page has no new continuation token")
        self._tokens.add(hash(token))
        if len(self._tokens) >= MAX_PAGES:
            raise EndlessListing(why=f"it has over {MAX_PAGES:,} pages")
        if entries and hash(entries[-1]) not in self._last_entries:
            self._last_entries.add(hash(entries[-1]))
            self._idle_pages = 0
            return
        if not self._idle_pages:
            self._idle_since = time.monotonic()
        self._idle_pages += 1
        too_long = time.monotonic() - self._idle_since > self._idle_seconds
        if too_long or self._idle_pages > MAX_IDLE_PAGES:
            raise EndlessListing(why=f"{self._idle_pages:,} pages in a row held nothing new")
