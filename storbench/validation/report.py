"""What a validation found."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

import botocore
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import astuple

from storbench.base.errors import Refused
from storbench.base.units import plural
from storbench.results.display import Displayed
from storbench.results.file import FORMAT, Format, SavedResult
from storbench.results.measurement import Status
from storbench.results.result import Result
from storbench.results.verdict import Judged, Verdict
from storbench.validation.checks import Answer, CheckRow
from storbench.validation.consistency import ConsistencyRow

INTERRUPTED_ROW = CheckRow("the rest", "failed", "", "", "not tried: interrupted")
_ANSWERS = {
    "failed": "failed",
    "ok": "ok",
    "unsupported": "unsupported",
    "setting": "with a boto3 setting",
    "untested": "not tested",
}
_USES = "locks and table commits"
_FAULTS = {"violated": "is ignored or violated", "unsupported": "is refused as unsupported"}
_KEEPS_UP = 0.8  # of the engine's rate


class Bucket(NamedTuple):
    name: str
    created: datetime | None


class ClientComparison(NamedTuple):
    load: str
    storbench: Result
    boto3: Result

    @property
    def limit(self) -> str:
        """What holds boto3 back."""
        if not (self.storbench.valid and self.boto3.valid and self.boto3.iops):
            return "unknown"
        ratio = self.storbench.iops / self.boto3.iops
        return "the store" if ratio <= 1 / _KEEPS_UP else f"Python: the store does {ratio:.1f}x"


def judge_consistency(rows: Iterable[ConsistencyRow]) -> Verdict:
    """Its summary is the first line. A fault is a fail, whatever else went untested."""
    deciding = [row for row in rows if row.decides]
    faults = [row for verdict in _FAULTS for row in deciding if row.verdict == verdict]
    if faults:
        claims = [f"{row.check} {_FAULTS[row.verdict]}" for row in faults]
        failures = (f"{claim}: {row.seen}" for claim, row in zip(claims, faults, strict=True))
        return Verdict(failures=tuple(failures), summary=f"NOT SAFE for {_USES}: {claims[0]}")
    if untested := [f"{row.check}: {row.seen}" for row in deciding if row.verdict == "untested"]:
        summary = f"NOT TESTED for {_USES}: {untested[0]}"
        return Verdict(objections=tuple(untested), summary=summary)
    return Verdict(summary=f"SAFE for {_USES}, such as Iceberg's, Delta's or Terraform's")


@dataclass(repr=False, eq=False)
class Validation(Displayed, Judged):
    """`validation["ranges"]` is one row of the table."""

    view = "validation"

    url: str = ""
    endpoint_url: str = ""
    region: str = ""
    buckets: list[Bucket] | None = None  # None if this key may not list them
    rows: list[CheckRow] = field(default_factory=list)
    speed: list[ClientComparison] = field(default_factory=list)
    boto3_version: str = botocore.__version__
    insecure: bool = False  # the server's certificate was not checked
    consistency: list[ConsistencyRow] = field(default_factory=list)  # empty unless asked for

    def __getitem__(self, check: str) -> Any:
        rows: list[CheckRow | ConsistencyRow] = [*self.rows, *self.consistency]
        return {row.check: row for row in rows}[check]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Validation {self.conclusion()}>"

    @property
    def failures(self) -> list[str]:
        verdict = self.judge()
        return [*verdict.failures, *verdict.objections]

    @property
    def status(self) -> Status:
        return "interrupted" if INTERRUPTED_ROW in self.rows else "complete"

    @property
    def reason(self) -> str:
        """Why it is not complete."""
        return "" if self.status == "complete" else self.status

    @property
    def passed(self) -> bool:
        return not self.judge().stops()

    def first_line(self) -> Verdict:
        """Whether it is safe for locks. Races that held must not hide a check that failed."""
        verdict = judge_consistency(self.consistency)
        failed = [row.check for row in self.rows if row.verdict == "failed"]
        if failed and not verdict.stops() and self.status == "complete":
            summary = f"SAFE for {_USES}, but another check FAILED: {failed[0]}"
            return Verdict(failures=tuple(failed), summary=summary)
        return verdict

    def conclusion(self) -> str:
        verdict = self.judge()
        if self.untested and not verdict.failures:
            return f"INVALID: {plural(len(self.untested), 'check')} could not be tested"
        return self._conclusion(len(self.failures))

    @property
    def untested(self) -> list[str]:
        """The checks that had to hold but got no usable answer, each with the reason."""
        throttled = [f"{row.check}: {row.note}" for row in self.rows if row.verdict == "untested"]
        return [*judge_consistency(self.consistency).objections, *throttled]

    def _conclusion(self, failed: int) -> str:
        counts = Counter[str](row.verdict for row in self.rows)
        counts["ok"] += sum(row.verdict == "holds" for row in self.consistency)
        counts["failed"] = failed
        parts = (f"{counts[answer]} {word}" for answer, word in _ANSWERS.items() if counts[answer])
        return f"{'FAILED' if failed else 'passed'}: {', '.join(parts)}"

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        """It fails if the clients differed, any data was wrong, or the store is not safe for locks.

        A limit must hold on each of the engine's timed loads that has its figure.
        """
        failures = [f"{row.check}: {row.note}" for row in self.rows if row.verdict == "failed"]
        objections = [
            f"{comparison.load} through {client}: {objection}"
            for comparison in self.speed
            for client, result in (("storbench", comparison.storbench), ("boto3", comparison.boto3))
            for objection in result.objections(accept)[:1]
        ]
        consistency = judge_consistency(self.consistency)
        failures += consistency.failures
        if not failures and (untested := self.untested):
            summary = consistency.summary if consistency.stops() else f"not tested: {untested[0]}"
            return Verdict(objections=tuple(untested), summary=summary)
        failed = len(failures) + len(objections)
        if failed:
            summary = f"{self.url} at {self.endpoint_url} {self._conclusion(failed)}"
            return Verdict(failures=tuple(failures), objections=tuple(objections), summary=summary)
        parts = [part for limit in limits for part in self._held_to(limit, accept)]
        return Verdict(parts=tuple(parts), summary="a timed load is invalid")

    def _held_to(self, limit: str, accept: str | Iterable[str]) -> Iterator[tuple[str, Verdict]]:
        if not self.speed:
            raise Refused("limits are for the timed loads; add `speed`")
        refusals = []
        for comparison in self.speed:
            try:
                yield comparison.load, comparison.storbench.judge(limit, accept=accept)
            except Refused as refusal:
                refusals.append(refusal)
        if len(refusals) == len(self.speed):
            raise refusals[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, atomically."""
        self._save(path)


class SavedBucket(Struct):
    name: str
    created: str | None

    @classmethod
    def of(cls, bucket: Bucket) -> Self:
        return cls(bucket.name, bucket.created.isoformat() if bucket.created else None)

    def restore(self) -> Bucket:
        return Bucket(self.name, datetime.fromisoformat(self.created) if self.created else None)


class SavedRow(Struct):
    check: str
    verdict: Answer
    storbench: str
    boto3: str
    note: str


class SavedSpeed(Struct):
    load: str
    storbench: SavedResult
    boto3: SavedResult


class SavedValidation(Struct, kw_only=True):
    format: Format
    passed: bool
    url: str
    endpoint_url: str
    region: str
    boto3_version: str
    insecure: bool = False
    buckets: list[SavedBucket] | None
    checks: Annotated[list[SavedRow], Meta(min_length=1)]
    speed: list[SavedSpeed]
    consistency: list[ConsistencyRow] | UnsetType = UNSET

    @classmethod
    def of(cls, validation: Validation) -> Self:
        buckets = validation.buckets
        return cls(
            format=FORMAT,
            passed=validation.passed,
            url=validation.url,
            endpoint_url=validation.endpoint_url,
            region=validation.region,
            boto3_version=validation.boto3_version,
            insecure=validation.insecure,
            buckets=None if buckets is None else list(map(SavedBucket.of, buckets)),
            checks=[SavedRow(*row) for row in validation.rows],
            speed=[
                SavedSpeed(load, SavedResult.of(ours), SavedResult.of(theirs))
                for load, ours, theirs in validation.speed
            ],
            consistency=validation.consistency or UNSET,
        )

    def restore(self) -> Validation:
        return Validation(
            url=self.url,
            endpoint_url=self.endpoint_url,
            region=self.region,
            boto3_version=self.boto3_version,
            insecure=self.insecure,
            buckets=None if self.buckets is None else [each.restore() for each in self.buckets],
            rows=[CheckRow(*astuple(row)) for row in self.checks],
            speed=[
                ClientComparison(each.load, each.storbench.restore(), each.boto3.restore())
                for each in self.speed
            ],
            consistency=self.consistency or [],
        )
