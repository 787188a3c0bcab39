"""A finding: a reason to doubt a number, or a help in reading it."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from storbench.base.errors import Refused, suggest
from storbench.base.options import items
from storbench.base.units import format_duration, listed, plural

TAIL_SAMPLES = 10  # beyond a percentile, for it to be more than a few operations' luck
REREAD_PASSES = 3  # over the same data, for a cache in the storage to matter
MOST_JOBS_QUOTED = 12  # in a plan's finding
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
    "under-loaded": "the client asked for too little",
    "unmeasured": "nothing was measured",
    "left-out": "a job that it needs was not run",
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
# `client-bound` on weaker evidence than a thread that was saturated in the run itself.
SUSPECTED_CLIENT_BOUND = "suspected client-bound"
# A finding that explains a run's figures rules out those that would explain them otherwise.
OVERRULES = {
    "cached": {"buffered"},
    "unwritten": {"zeros"},
    "client-stalled": {"stall", "capped", "unsteady", "depth-not-reached"},
    "client-bound": {"capped", SUSPECTED_CLIENT_BOUND},
    "unsteady": {"capped"},
    "capped": {"depth-not-reached", SUSPECTED_CLIENT_BOUND},
}
# Advice for a client that is short of CPU.
USE_IDLE_CORES = "Run it on a machine with idle cores."
USE_FASTER_CORES = "A client with more or faster cores could ask for more."


@dataclass(frozen=True)
class Finding:
    code: str
    invalidates: bool
    message: str  # a sentence of evidence, then any that explain it or advise
    accepted: bool = False  # the workload's `accept` named it

    @property
    def sentences(self) -> list[str]:
        return re.split(r"(?<=\.) (?=[A-Z])", self.message)

    @property
    def label(self) -> str:
        """What stands before the message, such as "INVALID cached:"."""
        if not self.invalidates:
            return f"note {self.code}:"
        return f"accepted {self.code}:" if self.accepted else f"INVALID {self.code}:"


def finding(code: str, message: str) -> Finding:
    parse_codes(code)
    return Finding(code, code in INVALIDATING, message)


def is_overruled(code: str, beside: Iterable[Finding]) -> bool:
    return any(code in OVERRULES.get(other.code, ()) for other in beside)


def without_overruled(found: Iterable[Finding], beside: Iterable[Finding] = ()) -> list[Finding]:
    found = list(found)
    everything = [*found, *beside]
    return [each for each in found if not is_overruled(each.code, everything)]


def merged(parts: Mapping[str, Iterable[Finding]], most: int) -> list[Finding]:
    """Each code once, with the evidence of each part up to `most`, and the advice said once."""
    if len(parts) == 1:
        return list(*parts.values())
    kinds: dict[tuple[str, str], dict[str, Finding]] = {}
    for name, findings in parts.items():
        for found in findings:
            kinds.setdefault((found.code, found.label), {}).setdefault(name, found)
    return [_merged(by_name, most) for by_name in kinds.values()]


def _merged(by_name: Mapping[str, Finding], most: int) -> Finding:
    evidence: dict[str, list[str]] = {}
    for name, found in by_name.items():
        evidence.setdefault(found.sentences[0], []).append(name)
    quoted = list(evidence.items())[:most]
    sentences = [f"{listed(names, most)}: {text}" for text, names in quoted]
    if others := len(by_name) - sum(len(names) for _, names in quoted):
        sentences.append(f"It was also found in {plural(others, 'other')}.")
    advice = (text for _, names in quoted for text in by_name[names[0]].sentences[1:])
    message = " ".join([*sentences, *dict.fromkeys(advice)])
    return replace(next(iter(by_name.values())), message=message)


def parse_codes(value: object) -> tuple[str, ...]:
    """Finding codes, from a sequence or comma-separated text."""
    codes = items(value)
    for code in codes:
        if code not in CODES:
            raise Refused(f"{code!r} is no finding; {suggest(str(code), CODES)}")
    return tuple(dict.fromkeys(codes))


# The findings that several engines or checks report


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


def reread(data: str, passes: float, unit: str, remedy: str) -> list[Finding]:
    """The finding, if `data`, which is made of units such as blocks, was read often enough."""
    if passes < REREAD_PASSES:
        return []
    message = (
        f"The same {data} was read {passes:,.0f} times, so a cache in the storage may have served "
        f"it. {remedy} Use `passes=1` to read each {unit} once."
    )
    return [finding("reread", message)]


def zero_reads(share: float, consequence: str = "") -> Finding:
    consequence = f", and {consequence}" if consequence else ""
    return finding(
        "zeros",
        f"About {share:.0%} of the reads returned only zeros, as unwritten blocks do{consequence}. "
        "SSDs and thin volumes serve those without reading their media. Write the target in full "
        "first.",
    )


def short_of_cpu(evidence: str, remedy: str) -> Finding:
    return finding("client-bound", f"{evidence}, so the storage may be faster. {remedy}")


def stopped_early(how: str, seconds: float, duration: float | None, remedy: str = "") -> Finding:
    """`how` follows "The job". One with no `duration` was to end at an I/O limit."""
    asked = format_duration(duration) if duration else "amount"
    message = (
        f"The job {how} {format_duration(seconds)}, short of the {asked} asked for, so the metrics "
        f"cover only that time. {remedy}"
    )
    return finding("stopped", message.rstrip())


def null_engine() -> Finding:
    message = "The null engine does no I/O: these metrics show only the tool's own speed."
    return finding("null-engine", message)


def no_io() -> Finding:
    return finding("unmeasured", "The job did no I/O.")
