"""The failures of requests outside a load, and a server's text made safe to show.

The remedies for a store's failures, and the redaction, are the C engine's.
"""

from collections.abc import Mapping

from storbench import _engine
from storbench.base.errors import Refused
from storbench.workloads.address import SECRETS


class StoreError(Exception):
    status = 0  # this and the rest are set for a Refusal
    code = ""
    headers: Mapping[str, str] = {}  # by lower-case name
    region: str | None = None  # that the store asks for

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


class Refusal(StoreError):
    """The store answered with an error."""


class Throttled(Refused):
    """A step before the load was still throttled after its retries."""


class TooLarge(StoreError):
    """A reply is over the engine's limit."""


class NotS3(StoreError):
    def __init__(self) -> None:
        super().__init__("the answer is not S3's", "check the endpoint's port")


class EndlessListing(StoreError):
    def __init__(self, why: str) -> None:
        super().__init__(f"the listing never ends ({why})", "check the store")


def redact(text: str, is_name: bool = True) -> str:
    """Its first 2 KiB, without signatures or pieces of remembered secrets, however encoded.

    A name keeps hex digits that are too few for a signature, such as those of an ETag.
    """
    raw = text.replace("\0", " ").encode(errors="replace")
    secrets = "\0".join(SECRETS).encode(errors="replace")
    return _engine.redact(raw, secrets, is_name).decode(errors="ignore")


def excerpt(text: object, length: int = 200) -> str:
    """The start of a server's text, redacted and on one line."""
    return redact(" ".join(str(text).split()), is_name=False)[:length]
