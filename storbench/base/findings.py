"""A finding: a reason to doubt a number, or a help in reading it."""

import math
from dataclasses import dataclass

from storbench.base.errors import Refused, suggest
from storbench.base.options import items
from storbench.base.units import plural

TAIL_SAMPLES = 10  # beyond a percentile, for it to be more than a few operations' luck
# Each with a few words for where its message has no room.
INVALIDATING = {
    "cached": "the I/O did not reach a device",
    "unwritten": "the data was never written",
    "zeros": "the reads gave only zeros",
    "errors": "too many operations failed",
    "corrupt": "data read back wrong",
    "rate-missed": "the load fell behind its schedule",
    "client-stalled": "the client was held up",
    "not-steady": "no steady state was reached",
    "unmeasured": "nothing was measured",
}
ADVISORY = (
    "client-bound",
    "depth-not-reached",
    "unsteady",
    "capped",
    "other-io",
    "too-short",
    "stopped",
    "reread",
    "retrimmed",
    "not-polled",
    "buffered",
    "dentry-cached",
    "inodes",
    "merged",
    "paths-idle",
    "stall",
    "log-dropped",
    "log-on-target",
    "unchecked",
    "slow-host",
    "null-engine",
    "imported",
)
CODES = (*INVALIDATING, *ADVISORY)


@dataclass(frozen=True)
class Finding:
    code: str
    invalidates: bool
    message: str  # the evidence, and a remedy
    accepted: bool = False  # the workload's `accept` named it

    @property
    def label(self) -> str:
        """What stands before the message, such as "INVALID cached:"."""
        if not self.invalidates:
            return f"note {self.code}:"
        return f"accepted {self.code}:" if self.accepted else f"INVALID {self.code}:"


def finding(code: str, message: str) -> Finding:
    parse_codes(code)
    return Finding(code, code in INVALIDATING, message)


def parse_codes(value: object) -> tuple[str, ...]:
    """Finding codes, from a sequence or comma-separated text."""
    codes = items(value)
    for code in codes:
        if code not in CODES:
            raise Refused(f"{code!r} is no finding; {suggest(str(code), CODES)}")
    return tuple(dict.fromkeys(codes))


def too_short(samples: int, percent: float, series: str = "") -> Finding | None:
    """The finding, if that many latencies are too few to give this percentile."""
    tail = min(percent, 100 - percent) / 100
    needed = math.ceil(round(TAIL_SAMPLES / tail, 3)) if tail else 0
    if samples >= needed:
        return None
    name = f"{series}.p{percent:g}".lstrip(".")
    return finding(
        "too-short",
        f"{name} rests on {plural(samples, 'operation')}, and needs {needed:,} to be reliable. "
        "Run longer, or read a percentile nearer the median.",
    )
