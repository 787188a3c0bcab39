"""What a validation found."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, get_args

import botocore

from storbench.base.errors import Refused
from storbench.base.outputs import write_atomically
from storbench.base.text import printable
from storbench.results import file
from storbench.results.display import Displayed
from storbench.results.schema import check, list_of
from storbench.validation.checks import Row, Verdict
from storbench.validation.speed import ClientComparison
from storbench.validation.target import Bucket

INTERRUPTED_ROW = Row("the rest", "failed", "", "", "not tried: interrupted")
_TEXTS = ("url", "endpoint_url", "region", "boto3_version")
_SCHEMA = {
    **dict.fromkeys(_TEXTS, str),
    "passed": bool,
    "insecure": bool,
    "buckets": tuple[dict[str, Any], ...] | None,
    "checks": list_of(dict.fromkeys(Row._fields, str)),
    "speed": list_of({"load": str}),
}


@dataclass(repr=False, eq=False)
class Validation(Displayed):
    """`validation["ranges"]` is one row of the table."""

    view = "validation"

    url: str = ""
    endpoint_url: str = ""
    region: str = ""
    buckets: list[Bucket] | None = None  # None if this key may not list them
    rows: list[Row] = field(default_factory=list)
    speed: list[ClientComparison] = field(default_factory=list)
    boto3_version: str = botocore.__version__
    insecure: bool = False  # the server's certificate was not checked

    def __getitem__(self, check: str) -> Row:
        return {row.check: row for row in self.rows}[check]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Validation {self.conclusion()}>"

    @property
    def failures(self) -> list[str]:
        reasons = [f"{row.check}: {row.note}" for row in self.rows if row.verdict == "failed"]
        return reasons + [
            f"{comparison.load} through {client}: {objection}"
            for comparison in self.speed
            for client, result in (("storbench", comparison.storbench), ("boto3", comparison.boto3))
            for objection in result.objections()[:1]
        ]

    @property
    def was_interrupted(self) -> bool:
        return INTERRUPTED_ROW in self.rows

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

    def require(self, *limits: str) -> Self:
        """Raise AssertionError if the clients differed, or any data was wrong.

        A limit must hold on each of the engine's timed loads that has its figure.
        """
        __tracebackhide__ = True
        if not self.passed:
            lines = [f"{self.url} at {self.endpoint_url} {self.conclusion()}", *self.failures]
            raise AssertionError("\n  ".join(map(printable, lines)))
        if breaches := [breach for limit in limits for breach in self._breaches(limit)]:
            raise AssertionError("\n".join(breaches))
        return self

    def _breaches(self, limit: str) -> Iterator[str]:
        refusals = []
        for comparison in self.speed:
            try:
                comparison.storbench.require(limit)
            except AssertionError as breach:
                yield f"{printable(comparison.load)}: {breach}"
            except Refused as refusal:
                refusals.append(refusal)
        if len(refusals) == len(self.speed):
            raise next(iter(refusals), Refused("limits are for the timed loads; add `speed`"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, atomically."""
        write_atomically(path, dumps(self), updates=file.SAVED_RESULT)


def dumps(validation: Validation) -> str:
    listed = [
        {"name": name, "created": created and created.isoformat()}
        for name, created in validation.buckets or ()
    ]
    buckets = None if validation.buckets is None else listed
    speed = [
        {"load": load, "storbench": file.to_json(ours), "boto3": file.to_json(theirs)}
        for load, ours, theirs in validation.speed
    ]
    texts = {name: getattr(validation, name) for name in _TEXTS}
    found = {
        "insecure": validation.insecure,
        "buckets": buckets,
        "checks": [row._asdict() for row in validation.rows],
        "speed": speed,
    }
    return json.dumps({"format": file.FORMAT, "passed": validation.passed, **texts, **found}) + "\n"


def from_json(data: dict[str, Any]) -> Validation:
    file.check_format(data)
    check(data, _SCHEMA)
    rows = [Row._make(row[name] for name in Row._fields) for row in data["checks"]]
    if not rows or {row.verdict for row in rows} - {*get_args(Verdict)}:
        raise ValueError("its checks are missing, or a verdict is not known")
    check(data["buckets"] or [], list_of({"name": str, "created": str | None}), "buckets")
    buckets = data["buckets"] and [
        Bucket(b["name"], datetime.fromisoformat(b["created"]) if b["created"] else None)
        for b in data["buckets"]
    ]
    speed = [
        ClientComparison(r["load"], file.from_json(r["storbench"]), file.from_json(r["boto3"]))
        for r in data["speed"]
    ]
    texts = {name: data[name] for name in _TEXTS}
    insecure = data.get("insecure", False)
    return Validation(buckets=buckets, rows=rows, speed=speed, insecure=insecure, **texts)
