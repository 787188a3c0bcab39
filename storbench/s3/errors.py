"""The failures of requests outside a load. Those of the store get their remedy from the engine."""

from collections.abc import Mapping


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


class TooLarge(StoreError):
    """A reply is over the engine's limit."""


class NotS3(StoreError):
    def __init__(self) -> None:
        super().__init__("the answer is not S3's", "check the endpoint's port")


class EndlessListing(StoreError):
    def __init__(self, why: str) -> None:
        super().__init__(f"the listing never ends ({why})", "check the store")
