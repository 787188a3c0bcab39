"""A finding: a reason to doubt a number, or a help in reading it."""

from dataclasses import dataclass

from storbench.errors import Refused, suggest
from storbench.options import items

INVALIDATING = ("cached", "unwritten", "errors", "corrupt", "rate-missed")
ADVISORY = (
    "client-bound",
    "depth-not-reached",
    "unsteady",
    "capped",
    "other-io",
    "too-short",
    "reread",
    "buffered",
    "merged",
    "zeros",
    "slow-host",
    "null-engine",
)


@dataclass(frozen=True)
class Finding:
    code: str
    invalidates: bool
    message: str  # the evidence, and a remedy
    accepted: bool = False  # the workload's `accept` named it


def finding(code: str, message: str) -> Finding:
    parse_codes(code)
    return Finding(code, code in INVALIDATING, message)


def parse_codes(value: object) -> tuple[str, ...]:
    """Finding codes, from a sequence or comma-separated text."""
    codes = items(value)
    for code in codes:
        if code not in INVALIDATING + ADVISORY:
            raise Refused(f"{code!r} is no finding; {suggest(str(code), INVALIDATING + ADVISORY)}")
    return tuple(dict.fromkeys(codes))
