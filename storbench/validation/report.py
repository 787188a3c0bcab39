"""What a validation found."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from storbench.results.file import dumps
from storbench.saving import write_atomically
from storbench.validation.outcomes import Row
from storbench.validation.speed import Race
from storbench.validation.target import Bucket
from storbench.views.text import printable


@dataclass(repr=False, eq=False)
class Validation:
    """`validation["ranges"]` is one row of the table."""

    url: str = ""
    endpoint_url: str = ""
    region: str = ""
    buckets: list[Bucket] | None = None  # None if this key may not list them
    rows: list[Row] = field(default_factory=list)
    speed: list[Race] = field(default_factory=list)

    def __getitem__(self, check: str) -> Row:
        return {row.check: row for row in self.rows}[check]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Validation {self.conclusion()}>"

    def __str__(self) -> str:
        from storbench.views.terminal import plain_text
        from storbench.views.validation import validation_summary

        return plain_text(validation_summary(self))

    def _repr_html_(self) -> str:
        from storbench.views.validation import validation_html

        return validation_html(self)

    @property
    def failures(self) -> list[str]:
        reasons = [f"{row.check}: {row.note}" for row in self.rows if row.verdict == "failed"]
        return reasons + [
            f"{race.load} through {client}: {objection}"
            for race in self.speed
            for client, result in (("storbench", race.storbench), ("boto3", race.boto3))
            for objection in result.objections()[:1]
        ]

    @property
    def passed(self) -> bool:
        return not self.failures

    def conclusion(self) -> str:
        counts = Counter[str](row.verdict for row in self.rows)
        counts["failed"] = len(self.failures)
        words = {"failed": "failed", "ok": "ok", "unsupported": "unsupported"}
        words["setting"] = "with a boto3 setting"
        parts = (f"{counts[verdict]} {word}" for verdict, word in words.items() if counts[verdict])
        return f"{'passed' if self.passed else 'FAILED'}: {', '.join(parts)}"

    def require(self) -> Self:
        """Raise AssertionError if the clients differed or any data was wrong."""
        __tracebackhide__ = True
        if not self.passed:
            lines = [f"{self.url} at {self.endpoint_url} {self.conclusion()}", *self.failures]
            raise AssertionError("\n  ".join(map(printable, lines)))
        return self

    def to_json(self) -> str:
        buckets = [
            {"name": name, "created": created and created.isoformat()}
            for name, created in self.buckets or ()
        ]
        speed = [
            {"load": load, "storbench": json.loads(dumps(ours)), "boto3": json.loads(dumps(theirs))}
            for load, ours, theirs in self.speed
        ]
        where = {"url": self.url, "endpoint_url": self.endpoint_url, "region": self.region}
        found = {"buckets": buckets, "checks": [row._asdict() for row in self.rows], "speed": speed}
        return json.dumps({"format": 1, "passed": self.passed, **where, **found}) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, atomically."""
        write_atomically(path, self.to_json())
